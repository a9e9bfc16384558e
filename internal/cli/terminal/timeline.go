package terminal

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/input"
)

const (
	timelineWidth, nameWidth = 30, 38
	// maxRows keeps a boot with hundreds of images on one screen.
	maxRows = 30
)

// Timeline draws the boot from the kernel's start to the release, or to now, and names its longest wait.
func Timeline(s api.Status, now time.Time) string {
	spans, end, until := s.BootSpans(now)
	if len(spans) == 0 || end <= 0 {
		return ""
	}
	var b strings.Builder
	fmt.Fprintf(&b, "Timeline, from the kernel's start to %s at %.1f s:\n", until, end)
	waited := map[string]float64{}
	longest := ""
	for _, span := range spans {
		if span.Kind == api.WaitSpan {
			if waited[span.Name] += span.Length(); waited[span.Name] >= waited[longest] {
				longest = span.Name
			}
		}
	}
	for _, span := range rows(spans) {
		from := min(int(timelineWidth*span.Start/end), timelineWidth-1)
		length := min(max(int(timelineWidth*span.Length()/end+0.5), 1), timelineWidth-from)
		label, mark := span.Name, "="
		if span.Kind != api.PhaseSpan {
			label, mark = "  "+span.Kind+" "+input.Tail(input.Plain(span.Name), nameWidth-7), "-"
		}
		bar := strings.Repeat(" ", from) + strings.Repeat(mark, length)
		b.WriteString(input.Plain(fmt.Sprintf("  %-*s |%-*s| %5.1f s", nameWidth, label, timelineWidth, bar, span.Length())) + "\n")
	}
	if longest != "" {
		b.WriteString(input.Plain(fmt.Sprintf("The longest wait was for %s: %.1f s.", longest, waited[longest])) + "\n")
	}
	return b.String()
}

// rows keeps the longest spans, in their order.
func rows(spans []api.Span) []api.Span {
	if len(spans) <= maxRows {
		return spans
	}
	kept := slices.SortedStableFunc(slices.Values(spans), func(a, b api.Span) int { return cmp.Compare(b.Length(), a.Length()) })[:maxRows]
	return slices.DeleteFunc(slices.Clone(spans), func(span api.Span) bool { return !slices.Contains(kept, span) })
}
