package metrics

import (
	"bytes"
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"

	"github.com/nodeinit/nodeinit/internal/api"
)

// maxWaits bounds the number of series that are labelled with the name of a wait, such as a DaemonSet's name.
const maxWaits = 20

// render returns the text format. The names and labels are a public interface: see docs/reference/metrics.md.
// It uses client_golang's encoder without its registry, which would slow every start of the hook.
func render(s snapshot) []byte {
	status := s.status
	phases := phasesOf(s)
	waits := waitsOf(status)
	pulling, slowest := pullTimes(s)

	var text bytes.Buffer
	for _, family := range []*dto.MetricFamily{
		gauges("nodeinit_build_info", "Always 1, with nodeinit's version.",
			"version", series{labelValue(status.Version): 1}),
		gauge("nodeinit_heartbeat_timestamp_seconds", "When nodeinit's loop last showed that it was alive.", unix(s.beat)),

		gauges("nodeinit_phase", "1 for the phase that the node is in, else 0.", "phase", phases.current),
		gauges("nodeinit_phase_duration_seconds", "Time spent in each phase in this boot.", "phase", phases.seconds),
		gauge("nodeinit_phase_start_timestamp_seconds", "When the current phase began.", unix(phases.began)),
		gauge("nodeinit_pod_cap", "The reduced maxPods that kubelet runs with, or 0.", float64(status.MaxPods)),

		gauges("nodeinit_release_cause", "1 for the cause of the release, else 0.", "cause", causesOf(status)),
		gauge("nodeinit_tainted", "1 if the Node has one of nodeinit's taints, else 0.", oneIf(status.Tainted)),
		gauge("nodeinit_draining", "1 while nodeinit evicts the node's pods, else 0.", oneIf(status.Draining)),

		gauges("nodeinit_wait_duration_seconds", "Time spent on each wait in this boot.", "wait", waitTimes(s)),
		gauge("nodeinit_waits", "How many things the node is waiting for.", float64(len(waits))),
		gauges("nodeinit_wait_start_timestamp_seconds", "When each current wait began.", "wait", first(waits, cmp.Compare)),
		gauges("nodeinit_check_healthy", "1 if the check is healthy, else 0.", "check", checksOf(status)),

		gauges("nodeinit_pulls", "How many pre-pulls are in each state.", "state", pullStates(status)),
		gauge("nodeinit_pull_duration_seconds", "Time during which at least one pre-pull was under way.", seconds(pulling)),
		gauge("nodeinit_slowest_pull_duration_seconds", "The longest time that one pre-pull has taken.", seconds(slowest)),
	} {
		// A buffer accepts every write. The only other error is for a family with no series, which should be left out
		// anyway.
		_, _ = expfmt.MetricFamilyToText(&text, family)
	}
	return text.Bytes()
}

// series maps each value of one label to a sample. A map rules out duplicate series, for which the collector would refuse
// the file.
type series map[string]float64

type phases struct {
	current, seconds series
	began            time.Time
}

// phasesOf returns a series for every phase, so that no series appears or disappears when the phase changes.
func phasesOf(s snapshot) phases {
	p := phases{current: series{}, seconds: series{}, began: s.status.BootTime}
	for _, phase := range api.Phases() {
		p.current[string(phase)], p.seconds[string(phase)] = 0, 0
	}
	p.current[string(s.status.Phase)] = 1

	maps.Copy(p.seconds, timeIn(s, api.PhaseSpan))
	for _, span := range s.status.Timeline {
		if span.Kind == api.PhaseSpan && span.End == 0 {
			p.began = afterBoot(s.status, span.Start)
		}
	}
	return p
}

// timeIn sums the spans of one kind by name.
func timeIn(s snapshot, kind string) series {
	spent := map[string]time.Duration{}
	for _, span := range s.status.Timeline {
		end := afterBoot(s.status, span.End)
		if span.End == 0 {
			end = s.beat
		}
		if span.Kind == kind {
			spent[labelValue(span.Name)] += max(0, end.Sub(afterBoot(s.status, span.Start)))
		}
	}
	times := series{}
	for name, d := range spent {
		times[name] = seconds(d)
	}
	return times
}

func waitTimes(s snapshot) series {
	return first(timeIn(s, api.WaitSpan), func(a, b float64) int { return cmp.Compare(b, a) })
}

func causesOf(status *api.Status) series {
	causes := series{}
	for _, cause := range api.ReleaseCauses() {
		causes[string(cause)] = oneIf(cause == status.ReleaseCause)
	}
	return causes
}

func oneIf(is bool) float64 {
	if is {
		return 1
	}
	return 0
}

func waitsOf(status *api.Status) series {
	waits := series{}
	for _, w := range status.Waiting {
		name, since := labelValue(w.Name), unix(w.Since)
		if earlier, known := waits[name]; !known || since < earlier {
			waits[name] = since
		}
	}
	return waits
}

// first returns the maxWaits series that sort first by their values.
func first(all series, order func(a, b float64) int) series {
	names := slices.SortedFunc(maps.Keys(all), func(a, b string) int {
		return cmp.Or(order(all[a], all[b]), cmp.Compare(a, b))
	})
	kept := series{}
	for _, name := range names[:min(maxWaits, len(names))] {
		kept[name] = all[name]
	}
	return kept
}

func checksOf(status *api.Status) series {
	checks := series{}
	for _, c := range status.Checks {
		checks[labelValue(c.Name)] = oneIf(c.Healthy)
	}
	return checks
}

func pullStates(status *api.Status) series {
	counts := series{}
	for _, state := range []api.PullState{api.PullQueued, api.Pulling, api.PullPresent, api.Pulled, api.PullFailed} {
		counts[string(state)] = 0
	}
	for _, p := range status.Pulls {
		// Workloads' images are left out, because a missing one does not mean that the node has a problem.
		if !p.Reason.ForWorkload() {
			counts[string(p.State)]++
		}
	}
	return counts
}

// pullTimes returns the time during which at least one pull was running, and the duration of the slowest pull. A pull lasts
// from its first attempt to its last.
func pullTimes(s snapshot) (pulling, slowest time.Duration) {
	var counted time.Time
	for _, p := range slices.SortedFunc(slices.Values(s.status.Pulls), func(a, b api.Pull) int { return a.Started.Compare(b.Started) }) {
		if p.Started.IsZero() || p.Reason.ForWorkload() {
			continue
		}
		end := cmp.Or(p.Finished, s.beat)
		slowest = max(slowest, end.Sub(p.Started))
		if p.Started.After(counted) {
			counted = p.Started
		}
		if end.After(counted) {
			pulling, counted = pulling+end.Sub(counted), end
		}
	}
	return pulling, slowest
}

func afterBoot(status *api.Status, seconds float64) time.Time {
	return status.BootTime.Add(time.Duration(math.Round(seconds*1000)) * time.Millisecond)
}

func seconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }

func unix(t time.Time) float64 { return float64(t.UnixMilli()) / 1000 }

// labelValue replaces invalid UTF-8, which the encoder would pass on and Prometheus would refuse.
func labelValue(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

func gauge(name, help string, value float64) *dto.MetricFamily {
	return &dto.MetricFamily{
		Name: &name, Help: &help, Type: dto.MetricType_GAUGE.Enum(),
		Metric: []*dto.Metric{{Gauge: &dto.Gauge{Value: &value}}},
	}
}

func gauges(name, help, label string, values series) *dto.MetricFamily {
	family := &dto.MetricFamily{Name: &name, Help: &help, Type: dto.MetricType_GAUGE.Enum()}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		family.Metric = append(family.Metric, &dto.Metric{
			Label: []*dto.LabelPair{{Name: &label, Value: &key}},
			Gauge: &dto.Gauge{Value: new(values[key])},
		})
	}
	return family
}
