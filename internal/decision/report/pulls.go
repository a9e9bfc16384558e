package report

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodeinit/nodeinit/internal/decision/plan"
	"github.com/nodeinit/nodeinit/internal/decision/prepull"
	"github.com/nodeinit/nodeinit/internal/text/plain"
)

const barWidth = 20

// PullsText has a line for each pull, with a bar for those under way.
func PullsText(pulls []prepull.Status) string {
	var b strings.Builder
	for _, p := range pulls {
		bar := ""
		if p.State == prepull.Pulling && p.Size > 0 {
			filled := int(barWidth * min(p.Downloaded, p.Size) / p.Size)
			bar = fmt.Sprintf("[%-*s] %3d%% of %s  ", barWidth, strings.Repeat("#", filled), 100*p.Downloaded/p.Size, megabytes(p.Size))
		}
		b.WriteString(plain.Text(fmt.Sprintf("%-8s %s%s%s", verb(p), bar, p.Image, purpose(p)+pullDetail(p))) + "\n")
	}
	return b.String()
}

// PullChanges has a line for each pull that has moved on since an earlier look.
func PullChanges(pulls, earlier []prepull.Status) (lines []string) {
	for _, p := range pulls {
		same := func(old prepull.Status) bool {
			return old.Image == p.Image && old.State == p.State && old.Error == p.Error
		}
		if (p.State != prepull.Queued || p.Error != "") && !slices.ContainsFunc(earlier, same) {
			lines = append(lines, plain.Text(verb(p)+" "+p.Image+pullDetail(p)))
		}
	}
	return lines
}

func verb(p prepull.Status) string {
	switch {
	case p.Archive && p.State == prepull.Pulling:
		return "reading"
	case p.Archive && p.State == prepull.Pulled:
		return "imported"
	}
	return string(p.State)
}

// purpose says why an image was pulled, and whether that was of use.
func purpose(p prepull.Status) string {
	why := map[plan.Reason]string{
		plan.Sandbox: "for every pod's sandbox", plan.StaticPod: "for a static pod", plan.DaemonSet: "for a DaemonSet", plan.Configured: "in images.pull",
		plan.BoundPod: "for a bound pod", plan.PendingPod: "for a pending pod",
	}[p.Reason]
	switch {
	case why == "":
		return ""
	case p.LayersOnly:
		why += ", layers only"
	case p.Reason == plan.Sandbox:
	case p.Used:
		why += ", used"
	default:
		why += ", not used yet"
	}
	return " (" + why + ")"
}

func pullDetail(p prepull.Status) string {
	switch {
	case p.Error != "":
		return ": " + p.Error
	case p.State == prepull.Pulled:
		return " in " + p.Finished.Sub(p.Started).Round(100*time.Millisecond).String() + engineText(p)
	}
	return ""
}

func engineText(p prepull.Status) string {
	switch p.Engine {
	case prepull.OwnEngine:
		return ", by nodeinit"
	case prepull.CRI:
		return ", by containerd: " + p.EngineReason
	}
	return ""
}

func megabytes(n int64) string { return fmt.Sprintf("%.1f MB", float64(n)/1e6) }
