package plan

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nodeinit/nodeinit/internal/config"
)

func TestImagesInOrder(t *testing.T) {
	images := NodeImages{
		Listed:     []config.Image{{Image: "optional"}, {Image: "app"}, {Image: "docker.io/library/cni:latest"}, {Image: "required", Required: true}},
		StaticPods: []string{"static"}, Awaited: []string{"cni"}, Network: []string{"cni"}, OtherDaemonSets: []string{"logs"}, InUse: []string{"library/app", "cni", "unlisted"},
	}
	images.Pending, images.Starting = []string{"guess", "app"}, []string{"unlisted", "app"}
	want := []Pull{
		{"static", StaticPod, ForRelease, true}, {"cni", DaemonSet, ForRelease, true}, {"required", Configured, ForRelease, false},
		{"app", Configured, ForPod, false}, {"unlisted", BoundPod, ForPod, false},
		{"optional", Configured, ForLater, false}, {"logs", DaemonSet, ForLater, false}, {"guess", PendingPod, ForLater, false},
	}
	if diff := cmp.Diff(want, images.InOrder()); diff != "" {
		t.Error(diff)
	}
	images.Released = true
	if pulls := images.InOrder(); pulls[0] != (Pull{"cni", DaemonSet, ForPod, false}) {
		t.Errorf("after the release, the order is %v", pulls)
	}
}
