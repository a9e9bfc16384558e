package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/text/plain"
)

const (
	timelineWidth, nameWidth = 30, 38
	// mostRows keeps a boot with hundreds of images on one screen.
	mostRows = 30
	// briefest, in seconds, is below what a person would call a wait.
	briefest = 0.1
)

// TimelineText draws the boot from the kernel's start to the release, or to now, and names its longest wait.
func (s Status) TimelineText(now time.Time) string {
	spans, end, until := s.bootSpans(now)
	if len(spans) == 0 || end <= 0 {
		return ""
	}
	var b strings.Builder
	fmt.Fprintf(&b, "Timeline, from the kernel's start to %s at %.1f s:\n", until, end)
	waited := map[string]float64{}
	longest := ""
	for _, span := range spans {
		if span.Kind == WaitSpan {
			if waited[span.Name] += span.length(); waited[span.Name] >= waited[longest] {
				longest = span.Name
			}
		}
	}
	for _, span := range rows(spans) {
		from := min(int(timelineWidth*span.Start/end), timelineWidth-1)
		length := min(max(int(timelineWidth*span.length()/end+0.5), 1), timelineWidth-from)
		label, mark := span.Name, "="
		if span.Kind != PhaseSpan {
			label, mark = "  "+span.Kind+" "+shorten(plain.Text(span.Name), nameWidth-7), "-"
		}
		bar := strings.Repeat(" ", from) + strings.Repeat(mark, length)
		b.WriteString(plain.Text(fmt.Sprintf("  %-*s |%-*s| %5.1f s", nameWidth, label, timelineWidth, bar, span.length())) + "\n")
	}
	if longest != "" {
		b.WriteString(plain.Text(fmt.Sprintf("The longest wait was for %s: %.1f s.", longest, waited[longest])) + "\n")
	}
	return b.String()
}

// FirstRelease returns when the node was first released in this boot, in seconds since the kernel started.
func (s Status) FirstRelease() (at float64, released bool) {
	for _, span := range s.Timeline {
		if span.Kind == PhaseSpan && api.Phase(span.Name).Working() {
			return span.Start, true
		}
	}
	return 0, false
}

// bootSpans cuts the timeline off at the first release, and puts the time before nodeinit in front.
func (s Status) bootSpans(now time.Time) (spans []Span, end float64, until string) {
	if len(s.Timeline) == 0 {
		return nil, 0, ""
	}
	end, until = now.Sub(s.BootTime).Seconds(), "now"
	if at, released := s.FirstRelease(); released {
		end, until = at, "the release"
	}
	spans = []Span{{Kind: PhaseSpan, Name: BeforeNodeinit, End: s.Timeline[0].Start}}
	for _, span := range s.Timeline {
		if span.End = min(cmp.Or(span.End, end), end); span.length() >= briefest {
			spans = append(spans, span)
		}
	}
	return spans, end, until
}

// rows keeps the longest spans, in their order.
func rows(spans []Span) []Span {
	if len(spans) <= mostRows {
		return spans
	}
	kept := slices.SortedStableFunc(slices.Values(spans), func(a, b Span) int { return cmp.Compare(b.length(), a.length()) })[:mostRows]
	return slices.DeleteFunc(slices.Clone(spans), func(span Span) bool { return !slices.Contains(kept, span) })
}

func (s Span) length() float64 { return s.End - s.Start }

// shorten keeps the end of a name, which tells images and DaemonSets apart.
func shorten(name string, width int) string {
	if runes := []rune(name); len(runes) > width {
		return "..." + string(runes[len(runes)-width+3:])
	}
	return name
}
