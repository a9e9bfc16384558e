package prepull

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
)

func TestImagesInOrder(t *testing.T) {
	images := NodeImages{
		Listed:     []config.Image{{Image: "optional"}, {Image: "app"}, {Image: "docker.io/library/cni:latest"}, {Image: "required", Required: true}},
		StaticPods: []string{"static"}, Awaited: []string{"cni"}, Network: []string{"cni"}, OtherDaemonSets: []string{"logs"}, InUse: []string{"library/app", "cni", "unlisted"},
	}
	images.Pending, images.Starting = []string{"guess", "app"}, []string{"unlisted", "app"}
	want := []Pull{
		{"static", api.ForStaticPod, ForRelease, true}, {"cni", api.ForDaemonSet, ForRelease, true}, {"required", api.ForConfig, ForRelease, false},
		{"app", api.ForConfig, ForPod, false}, {"unlisted", api.ForBoundPod, ForPod, false},
		{"optional", api.ForConfig, ForLater, false}, {"logs", api.ForDaemonSet, ForLater, false}, {"guess", api.ForPendingPod, ForLater, false},
	}
	if diff := cmp.Diff(want, images.InOrder()); diff != "" {
		t.Error(diff)
	}
	images.Released = true
	if pulls := images.InOrder(); pulls[0] != (Pull{"cni", api.ForDaemonSet, ForPod, false}) {
		t.Errorf("after the release, the order is %v", pulls)
	}
}
