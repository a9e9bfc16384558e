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
	want := []Pull{{"static", ForRelease, true}, {"cni", ForRelease, true}, {"required", ForRelease, false}, {"app", ForPod, false}, {"optional", ForLater, false}, {"logs", ForLater, false}}
	if diff := cmp.Diff(want, images.InOrder()); diff != "" {
		t.Error(diff)
	}
	images.Released = true
	want = []Pull{{"cni", ForPod, false}, {"app", ForPod, false}, {"static", ForLater, false}, {"required", ForLater, false}, {"optional", ForLater, false}, {"logs", ForLater, false}}
	if diff := cmp.Diff(want, images.InOrder()); diff != "" {
		t.Error(diff)
	}
}
