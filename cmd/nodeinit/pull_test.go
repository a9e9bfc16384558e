package main

import (
	"io"
	"slices"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/kubelet"
)

func TestAnInvalidReferenceIsLeftToFail(t *testing.T) {
	manifest := writeFile(t, "pods.yaml", `
{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: a, image: $POD}, {name: b, image: "good:1"}]}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: b}, spec: {template: {spec: {containers: [{name: a, image: $SET}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: c}, spec: {nodeSelector: {pool: gpu}, containers: [{name: a, image: $ELSEWHERE}]}}
`)
	var got []string
	app := newApp(io.Discard, io.Discard)
	app.Command("pull").Action = func(c *cli.Context) (err error) {
		got, _, err = imagesToPull(c, config.Default(), kubelet.Settings{})
		return err
	}
	must(t, app.RunContext(t.Context(), []string{"nodeinit", "pull", "-f", manifest}))
	if want := []string{"docker.io/library/good:1", "$SET", "$POD"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
