package pods

import (
	"slices"
	"strings"
	"testing"

	"github.com/nodeinit/nodeinit/test/fixture"
)

func TestNormalize(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("a", 64)
	for ref, want := range map[string]string{
		"busybox": "docker.io/library/busybox:latest", "localhost:5000/a:1": "localhost:5000/a:1",
		"a/b:1" + digest: "docker.io/a/b" + digest, "": "", "Bad\x1b": "", "${IMAGE}": "",
	} {
		if got, err := NormalizeImage(ref); got != want || (err != nil) != (want == "") || (err != nil && strings.Contains(err.Error(), "\x1b")) {
			t.Errorf("%q: got %q, %v; want %q", ref, got, err, want)
		}
	}
}

func TestImages(t *testing.T) {
	ds := fixture.DaemonSet(t, "a", `
containers: [{name: a, image: main}, {name: b, image: local, imagePullPolicy: Never}, {name: c, image: init}]
initContainers: [{name: d, image: init}]`)
	if got, want := Images(&ds.Spec.Template.Spec), []string{"init", "main"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAnImageVolumeIsPulled(t *testing.T) {
	ds := fixture.DaemonSet(t, "a", "{containers: [{image: main}], volumes: [{image: {reference: model}}, {image: {reference: local, pullPolicy: Never}}, {emptyDir: {}}]}")
	if got := Images(&ds.Spec.Template.Spec); !slices.Equal(got, []string{"model", "main"}) {
		t.Errorf("got %q", got)
	}
}
