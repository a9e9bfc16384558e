package report

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/prepull"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
	"github.com/nodeinit/nodeinit/internal/text/plain"
)

// ReloadRequest returns the value of the annotation that nodeinit reload sets, as a Summary repeats it.
func ReloadRequest(node *corev1.Node) string {
	return plain.Line(node.Annotations[api.ReloadAnnotation], 64)
}

// SummaryOf returns the zero value for a Node whose annotation cannot be read.
func SummaryOf(node *corev1.Node) (s Summary) {
	if json.Unmarshal([]byte(node.Annotations[api.StatusAnnotation]), &s) != nil {
		return Summary{}
	}
	return s
}

// Summary is what the condition says, for a program. Its JSON is a stored format.
type Summary struct {
	// Since is when the phase began.
	Since   time.Time `json:"since"`
	Waiting []Wait    `json:"waiting,omitempty"`
	// TaintKey is the startup taint's. MaxPods is kubelet's configured value, while the Node may show less.
	TaintKey string `json:"taintKey,omitempty"`
	MaxPods  int    `json:"maxPods,omitempty"`
	// ConfigProblem is why the config in force is an earlier one.
	ConfigProblem string `json:"configProblem,omitempty"`
	// NoGrant is why nodeinit only observes, if the cluster lacks what it takes to remove a taint.
	NoGrant observed.Problem `json:"noGrant,omitzero"`
	// WithoutConfig says that there is no earlier one either. It is nil if an earlier release has written the annotation.
	WithoutConfig *bool `json:"withoutConfig,omitempty"`
	// Reloaded is the last ReloadRequest that has been carried out.
	Reloaded string `json:"reloaded,omitempty"`
	// Failing are the checks that fail on a released node, whether or not they count against it.
	Failing    []Check     `json:"failing,omitempty"`
	PullErrors []PullError `json:"pullErrors,omitempty"`
}

// A PullError is why a pre-pull has failed, or is to be tried again.
type PullError struct {
	Image string        `json:"image"`
	State prepull.State `json:"state"`
	Error string        `json:"error"`
}

// Boot is the record of one boot, up to its release. Its JSON is a stored format, of at most largestBoot bytes.
type Boot struct {
	// ID is the start of the kernel's boot ID.
	ID   string    `json:"id"`
	Time time.Time `json:"time"`
	// Cause is empty until the release.
	Cause ReleaseCause `json:"cause,omitempty"`
	// Reboot says that the node had been at work before.
	Reboot bool `json:"reboot,omitempty"`
	// Stages has the seconds before nodeinit's start, and in each phase.
	Stages map[string]float64 `json:"stages"`
	// Waits and Pulls have the one that ended last, and then the slowest.
	Waits []Step `json:"waits,omitempty"`
	Pulls []Step `json:"pulls,omitempty"`
}

// A Step is a wait or a pull, in seconds since the kernel started.
type Step struct {
	Name  string  `json:"name"`
	Start float64 `json:"start"`
	End   float64 `json:"end"`
}

const (
	largestBoot = 1000
	// BeforeNodeinit is the first stage.
	BeforeNodeinit = "Before nodeinit"
)

// Stages names them all, in order.
func Stages() []string {
	return []string{BeforeNodeinit, string(api.Starting), string(api.Holding), string(api.Uncapping), string(api.Ramping)}
}

// NewBoot sums up a status.
func NewBoot(s Status, bootID string, reboot bool, now time.Time) Boot {
	b := Boot{ID: bootID[:min(8, len(bootID))], Time: s.BootTime.Truncate(time.Second), Reboot: reboot, Stages: map[string]float64{}}
	if _, released := s.FirstRelease(); released {
		b.Cause = cmp.Or(s.ReleaseCause, Adopted)
	}
	spans, _, _ := s.bootSpans(now)
	for _, span := range spans {
		// A digest says little, and is long.
		name, _, _ := strings.Cut(span.Name, "@")
		switch step := (Step{abridge(plain.Text(name)), tenths(span.Start), tenths(span.End)}); span.Kind {
		case PhaseSpan:
			b.Stages[span.Name] = tenths(b.Stages[span.Name] + span.length())
		case WaitSpan:
			b.Waits = append(b.Waits, step)
		default:
			b.Pulls = append(b.Pulls, step)
		}
	}
	b.Waits, b.Pulls = lastThenSlowest(b.Waits, IsService), lastThenSlowest(b.Pulls, func(string) bool { return true })
	for len(b.JSON()) > largestBoot {
		if len(b.Pulls) >= len(b.Waits) {
			b.Pulls = b.Pulls[:len(b.Pulls)-1]
		} else {
			b.Waits = b.Waits[:len(b.Waits)-1]
		}
	}
	return b
}

// IsService tells the wait for a DaemonSet, a check or an image from those for kubelet and the release's own steps.
func IsService(wait string) bool {
	return slices.ContainsFunc([]string{waits.DaemonSetPrefix, waits.CheckPrefix, waits.ImagePrefix}, func(prefix string) bool { return strings.HasPrefix(wait, prefix) })
}

func lastThenSlowest(steps []Step, mayBeLast func(name string) bool) []Step {
	slices.SortStableFunc(steps, func(a, b Step) int { return cmp.Compare(b.End-b.Start, a.End-a.Start) })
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
		return string(runes[:12]) + shorten(name, 52)
	}
	return name
}

func tenths(seconds float64) float64 { return float64(int64(seconds*10+0.5)) / 10 }

// JSON is the annotation's value.
func (b Boot) JSON() string { return compact(b) }

// JSON is the annotation's value.
func (s Summary) JSON() string { return compact(s) }

func compact[T Boot | Summary](record T) string {
	text, _ := json.Marshal(record) // It holds only text, times and finite numbers.
	return string(text)
}

// Timeline lays the stages end to end, and puts the waits and pulls among them.
func (b Boot) Timeline() (spans []Span) {
	var at float64
	for _, stage := range Stages() {
		if length := b.Stages[stage]; stage != BeforeNodeinit && length > 0 {
			spans = append(spans, Span{PhaseSpan, stage, at, at + length})
		}
		at += b.Stages[stage]
	}
	for kind, steps := range map[string][]Step{WaitSpan: b.Waits, pullSpan: b.Pulls} {
		for _, step := range steps {
			spans = append(spans, Span{kind, step.Name, step.Start, step.End})
		}
	}
	if b.Cause != "" {
		spans = append(spans, Span{Kind: PhaseSpan, Name: string(api.Released), Start: at})
	}
	slices.SortFunc(spans, func(a, b Span) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
	return spans
}

// Total is the time from the kernel's start to the release, or to the record's writing.
func (b Boot) Total() (seconds float64) {
	for _, stage := range Stages() {
		seconds += b.Stages[stage]
	}
	return tenths(seconds)
}
