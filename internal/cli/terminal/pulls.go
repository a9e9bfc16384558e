package terminal

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/input"
)

const barWidth = 20

// PullsText returns a line for each pull, with a progress bar for running pulls.
func PullsText(pulls []api.Pull) string {
	var b strings.Builder
	for _, p := range pulls {
		bar := ""
		if p.State == api.Pulling && p.Size > 0 {
			filled := int(barWidth * min(p.Downloaded, p.Size) / p.Size)
			bar = fmt.Sprintf("[%-*s] %3d%% of %s  ", barWidth, strings.Repeat("#", filled), 100*p.Downloaded/p.Size, megabytes(p.Size))
		}
		b.WriteString(input.Plain(fmt.Sprintf("%-8s %s%s%s", verb(p), bar, p.Image, purpose(p)+pullDetail(p))) + "\n")
	}
	return b.String()
}

// PullChanges returns a line for each pull whose state or error differs from earlier.
func PullChanges(pulls, earlier []api.Pull) (lines []string) {
	for _, p := range pulls {
		same := func(old api.Pull) bool {
			return old.Image == p.Image && old.State == p.State && old.Error == p.Error
		}
		if (p.State != api.PullQueued || p.Error != "") && !slices.ContainsFunc(earlier, same) {
			lines = append(lines, input.Plain(verb(p)+" "+p.Image+pullDetail(p)))
		}
	}
	return lines
}

func verb(p api.Pull) string {
	switch {
	case p.Archive && p.State == api.Pulling:
		return "reading"
	case p.Archive && p.State == api.Pulled:
		return "imported"
	}
	return string(p.State)
}

// purpose says why an image was pulled, and whether a pod has used it.
func purpose(p api.Pull) string {
	why := map[api.PullReason]string{
		api.ForSandbox: "for every pod's sandbox", api.ForStaticPod: "for a static pod", api.ForDaemonSet: "for a DaemonSet", api.ForConfig: "in images.pull",
		api.ForBoundPod: "for a bound pod", api.ForPendingPod: "for a pending pod",
	}[p.Reason]
	switch {
	case why == "":
		return ""
	case p.LayersOnly:
		why += ", layers only"
	case p.Reason == api.ForSandbox:
	case p.Used:
		why += ", used"
	default:
		why += ", not used yet"
	}
	return " (" + why + ")"
}

func pullDetail(p api.Pull) string {
	switch {
	case p.Error != "":
		return ": " + p.Error
	case p.State == api.Pulled:
		return " in " + p.Finished.Sub(p.Started).Round(100*time.Millisecond).String() + engineText(p)
	}
	return ""
}

func engineText(p api.Pull) string {
	switch p.Engine {
	case api.OwnEngine:
		return ", by nodeinit"
	case api.CRIEngine:
		return ", by containerd: " + p.EngineReason
	}
	return ""
}

func megabytes(n int64) string { return fmt.Sprintf("%.1f MB", float64(n)/1e6) }
