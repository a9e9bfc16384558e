package report

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

func (w *writer) windowWords(r waits.Reason) api.Problem {
	const needs = "does not tolerate the taint, and "
	switch windows, _ := strconv.Atoi(r.Have); {
	case r.Code == waits.WindowOpen:
		return say("is open, until the DaemonSets' pods are bound", "")
	case r.Code == waits.WindowClosing && r.Reason != "":
		return say("cannot be closed: "+r.Reason, cmp.Or(r.Fix, "nodeinit keeps trying"))
	case r.Code == waits.WindowClosing:
		return say("is being closed", "")
	case r.Code == waits.WindowBlocked:
		return say(needs+"no cordon window opens while someone else has the node cordoned", "when that is over, run: kubectl uncordon "+w.seen.Node.Name)
	case r.Reason != "":
		return say(needs+"its cordon window cannot be opened: "+r.Reason, r.Fix)
	case windows == 0:
		return say(needs+"waits for a cordon window", "that needs a free pod slot, no pod that is being evicted, and the pod of DaemonSet "+api.DaemonSet)
	}
	return say(needs+"no cordon window has given it a pod yet", "see "+describeDaemonSet(r.Subject)+", and its Pending pods")
}

// noWindow ends a sentence about a DaemonSet that does not tolerate the taint.
func (w *writer) noWindow() string {
	if why := w.d.Startup.NoWindow; why != "" {
		return "; there is no cordon window, since " + why
	}
	return ""
}

func (w *writer) tolerationFix() string {
	fix := fmt.Sprintf("give it the tolerations {key: %s, operator: Exists} and {key: %s, operator: Exists}, as nodeinit plan shows for Helm or Kustomize",
		w.cfg.Taint.Key, api.StatusTaintKey)
	if refused := w.seen.WindowRefused; refused.Fix != "" {
		return refused.Fix + "; or " + fix
	}
	return fix
}

func (w *writer) cordonEvents() {
	drain := w.d.Next.Startup.Hold.Window.Drain
	sign := map[waits.Code]string{
		waits.CordonedByOther: "%s has cordoned it too", waits.TaintedByOther: "it has got the taint %s", waits.PodEvicted: "pod %s has been evicted",
	}[drain.Code]
	if sign != "" {
		w.sendOnce(drain.Subject, warning(api.EventCordonKept, "The node stays cordoned, since a drain may have begun in the cordon window: "+sign+". If none has, run: kubectl uncordon %s",
			drain.Subject, w.seen.Node.Name))
	}
}
