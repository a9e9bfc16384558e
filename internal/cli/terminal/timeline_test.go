package terminal

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodeinit/nodeinit/internal/api"
)

func TestTheTimelineEndsAtTheRelease(t *testing.T) {
	status := api.Status{Timeline: []api.Span{
		{Kind: "phase", Name: "Starting", Start: 3, End: 6}, {Kind: "pull", Name: "registry.example/a/very/long/name/of/cni:1", Start: 3, End: 0}, {Kind: "wait", Name: "Node", Start: 5, End: 5.01},
		{Kind: "phase", Name: "Holding", Start: 6, End: 30}, {Kind: "wait", Name: "DaemonSet ns/cni", Start: 6, End: 12}, {Kind: "wait", Name: "check \x1b[2Jdisk", Start: 6, End: 16}, {Kind: "wait", Name: "DaemonSet ns/cni", Start: 24, End: 30},
		{Kind: "phase", Name: "Released", Start: 30, End: 90}, {Kind: "wait", Name: "check later", Start: 90, End: 0},
	}}
	const want = `Timeline, from the kernel's start to the release at 30.0 s:
  Before nodeinit                        |===                           |   3.0 s
  Starting                               |   ===                        |   3.0 s
    pull ...le/a/very/long/name/of/cni:1 |   ---------------------------|  27.0 s
  Holding                                |      ========================|  24.0 s
    wait DaemonSet ns/cni                |      ------                  |   6.0 s
    wait check disk                      |      ----------              |  10.0 s
    wait DaemonSet ns/cni                |                        ------|   6.0 s
The longest wait was for DaemonSet ns/cni: 12.0 s.
`
	if diff := cmp.Diff(want, Timeline(status, time.Now())); diff != "" {
		t.Error(diff)
	}
}
