package report

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestTheTimelineEndsAtTheRelease(t *testing.T) {
	status := Status{Timeline: []Span{
		{"phase", "Starting", 3, 6}, {"pull", "registry.example/a/very/long/name/of/cni:1", 3, 0}, {"wait", "Node", 5, 5.01},
		{"phase", "Holding", 6, 30}, {"wait", "DaemonSet ns/cni", 6, 12}, {"wait", "check \x1b[2Jdisk", 6, 16}, {"wait", "DaemonSet ns/cni", 24, 30},
		{"phase", "Released", 30, 90}, {"wait", "check later", 90, 0},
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
	if diff := cmp.Diff(want, status.TimelineText(time.Now())); diff != "" {
		t.Error(diff)
	}
}
