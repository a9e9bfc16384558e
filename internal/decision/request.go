package decision

import (
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
)

// A Request is the next thing to ask of the API server about the Node's taints and cordon.
type Request int

// The requests. Each is followed by a new decision.
const (
	NoRequest Request = iota
	// ReadNode replaces a version of the Node that is, or may be, outdated.
	ReadNode
	// ReadPods looks for an eviction that the watch may not have brought yet.
	ReadPods
	WriteTaints
)

const (
	// CloseWithin is how long the write that closes a cordon window is given, before the agent turns to other things or ends.
	CloseWithin = 2 * time.Second
	// watchLag is how long the watch has to bring a newer version of the Node, before that is asked for.
	watchLag = 100 * time.Millisecond
	// shortestCall is the least time that a call is given while a window is open.
	shortestCall = 100 * time.Millisecond
	// overdue is how long after it is due an open cordon window shows that nodeinit was held up.
	overdue = 400 * time.Millisecond
)

// planRequest goes by how fresh the views of the Node and its pods are, since a cordon must neither be left behind nor be taken from a drain.
func (d *Decision) planRequest(seen *observed.State) {
	t, last, due := &d.Taints, seen.LastWrite, d.Next.Startup.WindowDue()
	if seen.Node == nil {
		t.WindowMayBeOpen = due != 0
		return
	}
	// A write that opens a window may have taken effect without a reply. The Node would then look as if there were nothing to close.
	outdated := last.NodeVersion == seen.Node.ResourceVersion && (last.Result == observed.Conflict || last.Result == observed.InDoubt && last.Cordons)
	t.WindowMayBeOpen = due != 0 || outdated
	t.BlocksOthers = due != 0 && !d.Clock.Reached(due.Add(CloseWithin))
	if t.WindowMayBeOpen {
		// Another attempt may do better than one that hangs.
		t.Timeout = CloseWithin
	}

	want, differs := t.Applied(seen.Node)
	t.Settled = !differs && !outdated
	uncordons := seen.Node.Spec.Unschedulable && !want.Unschedulable
	switch opens := t.Cordon == scheduling.SetCordon; {
	case t.Settled:
	// A write needs the token's pod, which is not known to be missing before the pods have been listed.
	case pods.ForToken(seen.Pods) == nil && seen.PodSource == observed.Source{}:
	case outdated:
		if d.Clock.Reached(last.At.Add(watchLag)) {
			t.Request = ReadNode
		}
	// A window that is refused gets one attempt.
	case opens && last.Cordons && last.Result == observed.Denied && seen.WindowRefused != api.Problem{} && last.At >= d.Next.Startup.WindowOpened():
	// What has held nodeinit up may have held up its watch too. A drain leaves the Node as it is, so the write would meet no conflict.
	case uncordons && due != 0 && d.Clock.Now >= due.Add(overdue) && seen.PodsRead.At < due.Add(overdue):
		t.Request = ReadPods
	case opens:
		t.Request, t.Timeout = WriteTaints, d.Next.CallTimeout(d.Clock.Now)
	default:
		t.Request = WriteTaints
	}
}

// CallTimeout is how long the loop may wait for a call, and still close the cordon window in time. It is 0 if there is no window.
func (s State) CallTimeout(now observed.Instant) time.Duration {
	switch due := s.Startup.WindowDue(); {
	case due == 0:
		return 0
	// Closing may take a read and then a write, each in a turn of its own. A runtime that hangs must not come between them.
	case s.Startup.State == startup.ClosingWindow:
		return shortestCall
	case now > due.Add(overdue):
		return CloseWithin
	default:
		return max(due.Sub(now), shortestCall)
	}
}
