package plan

import (
	"slices"
	"strings"
	"testing"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
)

func TestAnInvalidReferenceIsLeftToFail(t *testing.T) {
	manifest := strings.NewReader(`
{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: a, image: $POD}, {name: b, image: "good:1"}]}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: b}, spec: {template: {spec: {containers: [{name: a, image: $SET}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: c}, spec: {nodeSelector: {pool: gpu}, containers: [{name: a, image: $ELSEWHERE}]}}
`)
	list, _, err := ImagesToPull(host.Machine{}, config.Default(), kubelet.Settings{}, nil, Hypothetical{Paths: []string{"-"}, Stdin: manifest})
	var got []string
	for _, image := range list.Images {
		got = append(got, image.Ref)
	}
	if want := []string{"docker.io/library/good:1", "$POD", "$SET"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}
