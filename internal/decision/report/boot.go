package report

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
	"github.com/nodeinit/nodeinit/internal/input"
)

// NewBoot sums up a status.
func NewBoot(s api.Status, bootID string, reboot bool, now time.Time) api.Boot {
	b := api.Boot{ID: bootID[:min(8, len(bootID))], Time: s.BootTime.Truncate(time.Second), Reboot: reboot, Stages: map[string]float64{}}
	if _, released := s.FirstRelease(); released {
		b.Cause = cmp.Or(s.ReleaseCause, api.CauseAdopted)
	}
	spans, _, _ := s.BootSpans(now)
	for _, span := range spans {
		// A digest says little, and is long.
		name, _, _ := strings.Cut(span.Name, "@")
		switch step := (api.Step{Name: abridge(input.Plain(name)), Start: api.Tenths(span.Start), End: api.Tenths(span.End)}); span.Kind {
		case api.PhaseSpan:
			b.Stages[span.Name] = api.Tenths(b.Stages[span.Name] + span.Length())
		case api.WaitSpan:
			b.Waits = append(b.Waits, step)
		default:
			b.Pulls = append(b.Pulls, step)
		}
	}
	b.Waits, b.Pulls = lastThenSlowest(b.Waits, func(name string) bool { return waits.Parse(name).Kind.IsService() }), lastThenSlowest(b.Pulls, func(string) bool { return true })
	for len(b.JSON()) > api.LargestBoot {
		if len(b.Pulls) >= len(b.Waits) {
			b.Pulls = b.Pulls[:len(b.Pulls)-1]
		} else {
			b.Waits = b.Waits[:len(b.Waits)-1]
		}
	}
	return b
}

func lastThenSlowest(steps []api.Step, mayBeLast func(name string) bool) []api.Step {
	slices.SortStableFunc(steps, func(a, b api.Step) int { return cmp.Compare(b.End-b.Start, a.End-a.Start) })
	last := -1
	for i, step := range steps {
		if mayBeLast(step.Name) && (last < 0 || step.End > steps[last].End) {
			last = i
		}
	}
	if last > 0 {
		steps = slices.Concat(steps[last:last+1], steps[:last], steps[last+1:])
	}
	return steps[:min(len(steps), 8)]
}

// abridge keeps both ends of a long name: the first has its kind, and the last tells it from others.
func abridge(name string) string {
	if runes := []rune(name); len(runes) > 64 {
		return string(runes[:12]) + input.Tail(name, 52)
	}
	return name
}
