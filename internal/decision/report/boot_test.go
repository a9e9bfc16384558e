package report

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

func TestTheRecordOfABoot(t *testing.T) {
	began := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	status := api.Status{BootTime: began, ReleaseCause: api.CauseGaveUp, Timeline: []api.Span{
		{Kind: api.PhaseSpan, Name: "Starting", Start: 1.52, End: 3}, {Kind: api.PullSpan, Name: "r.example/a:1@sha256:abc", Start: 2, End: 9}, {Kind: api.PhaseSpan, Name: "Holding", Start: 3, End: 20}, {Kind: api.WaitSpan, Name: "DaemonSet ns/slow", Start: 3, End: 18},
		{Kind: api.WaitSpan, Name: "check last", Start: 15, End: 20}, {Kind: api.PhaseSpan, Name: "Uncapping", Start: 20, End: 21}, {Kind: api.WaitSpan, Name: "pod capacity", Start: 20, End: 21}, {Kind: api.PhaseSpan, Name: "Released", Start: 21, End: 99}, {Kind: api.WaitSpan, Name: "check later", Start: 99, End: 0},
	}}
	want := api.Boot{
		ID: "01234567", Time: began, Cause: api.CauseGaveUp, Stages: map[string]float64{api.BeforeNodeinit: 1.5, "Starting": 1.5, "Holding": 17, "Uncapping": 1},
		Waits: []api.Step{{Name: "check last", Start: 15, End: 20}, {Name: "DaemonSet ns/slow", Start: 3, End: 18}, {Name: "pod capacity", Start: 20, End: 21}}, Pulls: []api.Step{{Name: "r.example/a:1", Start: 2, End: 9}},
	}
	if diff := cmp.Diff(want, NewBoot(status, "01234567-89ab", false, began.Add(time.Hour))); diff != "" {
		t.Error(diff)
	}
}

func TestTheRecordIsUnder1KBAndKeepsWhatWasLast(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		status := api.Status{Timeline: []api.Span{{Kind: api.PhaseSpan, Name: "Holding", Start: 1, End: 1e6}, {Kind: api.PhaseSpan, Name: "Released", Start: 1e6, End: 0}}}
		for i := range random.IntN(100) {
			start := 1 + 1e5*random.Float64()
			name := fmt.Sprint("DaemonSet ", i, strings.Repeat([]string{"a", "é", "<", "節"}[random.IntN(4)], random.IntN(300)))
			status.Timeline = append(status.Timeline, api.Span{Kind: []string{api.WaitSpan, api.PullSpan}[i%2], Name: name, Start: start, End: start + 1e5*random.Float64()})
		}
		status.Timeline = append(status.Timeline, api.Span{Kind: api.WaitSpan, Name: "DaemonSet ns/" + strings.Repeat("x", 200) + "last", Start: 1e6 - 1, End: 1e6})
		if b := NewBoot(status, "id", false, time.Now()); len(b.JSON()) > 1000 || !strings.HasSuffix(b.Waits[0].Name, "last") || !waits.Parse(b.Waits[0].Name).Kind.IsService() {
			t.Fatalf("got %s", b.JSON())
		}
	}
}
