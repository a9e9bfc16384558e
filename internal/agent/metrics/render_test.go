package metrics

import (
	"bytes"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/nodeinit/nodeinit/internal/api"
)

// at is so many seconds after a boot at Unix time 1,000,000.
func at(seconds int64) time.Time { return time.Unix(1_000_000+seconds, 0) }

// held is a node that went back to Holding after a first try at the release. It shows every metric.
func held() api.Status {
	return api.Status{
		Phase: api.Holding, Version: "v1.2.3", MaxPods: 16, Tainted: true, BootTime: at(0),
		Timeline: []api.Span{
			{Kind: api.PhaseSpan, Name: "Starting", Start: 2.1, End: 5},
			{Kind: api.WaitSpan, Name: "kubelet", Start: 2.1, End: 3},
			{Kind: api.PhaseSpan, Name: "Holding", Start: 5, End: 20},
			{Kind: api.PhaseSpan, Name: "Uncapping", Start: 20, End: 21.5},
			{Kind: api.PhaseSpan, Name: "Holding", Start: 21.5},
			{Kind: api.WaitSpan, Name: "check haproxy", Start: 22},
		},
		Waiting: []api.Wait{{Name: "check haproxy", Reason: "connection refused", Since: at(22)}},
		Checks:  []api.Check{{Name: "haproxy"}, {Name: "data", Healthy: true}},
		Pulls: []api.Pull{
			{Image: "a", State: api.Pulled, Started: at(3), Finished: at(9)},
			{Image: "b", State: api.Pulled, Started: at(4), Finished: at(12)},
			{Image: "c", State: api.PullPresent, Finished: at(3)},
			{Image: "d", State: api.Pulling, Started: at(55)},
		},
	}
}

func families(t *testing.T, text []byte) map[string]*dto.MetricFamily {
	t.Helper()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	parsed, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	if err != nil {
		t.Fatalf("cannot parse the metrics: %v\n%s", err, text)
	}
	return parsed
}

// samples reads the text as node-exporter does, into keys such as "name" and "name label=value".
func samples(t *testing.T, text []byte) map[string]float64 {
	t.Helper()
	all := map[string]float64{}
	for name, family := range families(t, text) {
		for _, m := range family.GetMetric() {
			key := name
			for _, label := range m.GetLabel() {
				key += " " + label.GetName() + "=" + label.GetValue()
			}
			if _, repeated := all[key]; repeated {
				t.Errorf("%s is repeated", key)
			}
			all[key] = m.GetGauge().GetValue()
		}
	}
	return all
}

func TestHeldNode(t *testing.T) {
	want := map[string]float64{
		"nodeinit_build_info version=v1.2.3":                       1,
		"nodeinit_heartbeat_timestamp_seconds":                     1_000_060,
		"nodeinit_phase phase=Holding":                             1,
		"nodeinit_phase_duration_seconds phase=Starting":           2.9,
		"nodeinit_phase_duration_seconds phase=Holding":            15 + 38.5,
		"nodeinit_phase_duration_seconds phase=Uncapping":          1.5,
		"nodeinit_phase_start_timestamp_seconds":                   1_000_021.5,
		"nodeinit_pod_cap":                                         16,
		"nodeinit_waits":                                           1,
		"nodeinit_wait_start_timestamp_seconds wait=check haproxy": 1_000_022,
		"nodeinit_check_healthy check=haproxy":                     0,
		"nodeinit_check_healthy check=data":                        1,
		"nodeinit_pulls state=queued":                              0,
		"nodeinit_pulls state=pulling":                             1,
		"nodeinit_pulls state=present":                             1,
		"nodeinit_pulls state=pulled":                              2,
		"nodeinit_pulls state=failed":                              0,
		"nodeinit_pull_duration_seconds":                           9 + 5,
		"nodeinit_slowest_pull_duration_seconds":                   8,
		"nodeinit_wait_duration_seconds wait=check haproxy":        38,
		"nodeinit_wait_duration_seconds wait=kubelet":              0.9,
		"nodeinit_tainted":                                         1,
		"nodeinit_draining":                                        0,
	}
	for _, cause := range api.ReleaseCauses() {
		want["nodeinit_release_cause cause="+string(cause)] = 0
	}
	for _, phase := range api.Phases() {
		want["nodeinit_phase phase="+string(phase)] += 0
		want["nodeinit_phase_duration_seconds phase="+string(phase)] += 0
	}
	if diff := cmp.Diff(want, samples(t, render(snapshot{new(held()), at(60)}))); diff != "" {
		t.Error(diff)
	}
}

func TestClockSteppedBack(t *testing.T) {
	for key, value := range samples(t, render(snapshot{new(held()), at(-3600)})) {
		if value < 0 {
			t.Errorf("%s is %v", key, value)
		}
	}
}

func TestPullTimes(t *testing.T) {
	pulled := func(from, to int64) api.Pull { return api.Pull{Started: at(from), Finished: at(to)} }
	for _, c := range []struct {
		name             string
		pulls            []api.Pull
		pulling, slowest time.Duration
	}{
		{"none", nil, 0, 0},
		{"never started", []api.Pull{{}, {Finished: at(5)}}, 0, 0},
		{"one within another", []api.Pull{pulled(3, 4), pulled(1, 9), pulled(5, 6)}, 8 * time.Second, 8 * time.Second},
		{"apart", []api.Pull{pulled(7, 9), pulled(1, 4)}, 5 * time.Second, 3 * time.Second},
		{"under way", []api.Pull{pulled(1, 4), {Started: at(2)}}, 9 * time.Second, 8 * time.Second},
	} {
		pulling, slowest := pullTimes(snapshot{&api.Status{Pulls: c.pulls}, at(10)})
		if pulling != c.pulling || slowest != c.slowest {
			t.Errorf("%s: got %s and %s, want %s and %s", c.name, pulling, slowest, c.pulling, c.slowest)
		}
	}
}

func TestADrainingNode(t *testing.T) {
	status := api.Status{Phase: api.Degraded, ReleaseCause: api.CauseGaveUp, Draining: true}
	got := samples(t, render(snapshot{&status, at(60)}))
	if got["nodeinit_draining"] != 1 || got["nodeinit_release_cause cause=GaveUp"] != 1 || got["nodeinit_release_cause cause=Healthy"] != 0 {
		t.Errorf("got %v", got)
	}
}

func TestOnlyTheOldestWaitsAreNamed(t *testing.T) {
	status, want := held(), map[string]float64{"nodeinit_waits": 100}
	status.Waiting, status.Timeline = nil, nil
	for i := int64(99); i >= 0; i-- {
		name := fmt.Sprintf("DaemonSet x/%d", i)
		status.Waiting = append(status.Waiting, api.Wait{Name: name, Since: at(i + 500)}, api.Wait{Name: name, Since: at(i)})
		status.Timeline = append(status.Timeline, api.Span{Kind: api.WaitSpan, Name: name, Start: float64(i)})
		if i < maxWaits {
			want["nodeinit_wait_duration_seconds wait="+name] = float64(600 - i)
			want["nodeinit_wait_start_timestamp_seconds wait="+name] = float64(at(i).Unix())
		}
	}
	got := samples(t, render(snapshot{&status, at(600)}))
	maps.DeleteFunc(got, func(key string, _ float64) bool { return !strings.HasPrefix(key, "nodeinit_wait") })
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestNamesStayText(t *testing.T) {
	const awkward = "a\"} 1\nnodeinit_waits 7\\"
	status := held()
	status.Checks = []api.Check{{Name: awkward, Healthy: true}, {Name: "b\xff", Healthy: true}}
	got := samples(t, render(snapshot{&status, at(60)}))
	for _, key := range []string{"nodeinit_check_healthy check=" + awkward, "nodeinit_check_healthy check=b\uFFFD", "nodeinit_waits"} {
		if got[key] != 1 {
			t.Errorf("%q is %v, want 1", key, got[key])
		}
	}
}
