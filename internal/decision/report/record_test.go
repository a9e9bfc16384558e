package report

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestTheRecordOfABoot(t *testing.T) {
	began := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	status := Status{BootTime: began, ReleaseCause: GaveUp, Timeline: []Span{
		{PhaseSpan, "Starting", 1.52, 3}, {pullSpan, "r.example/a:1@sha256:abc", 2, 9}, {PhaseSpan, "Holding", 3, 20}, {WaitSpan, "DaemonSet ns/slow", 3, 18},
		{WaitSpan, "check last", 15, 20}, {PhaseSpan, "Uncapping", 20, 21}, {WaitSpan, "pod capacity", 20, 21}, {PhaseSpan, "Released", 21, 99}, {WaitSpan, "check later", 99, 0},
	}}
	want := Boot{
		ID: "01234567", Time: began, Cause: GaveUp, Stages: map[string]float64{BeforeNodeinit: 1.5, "Starting": 1.5, "Holding": 17, "Uncapping": 1},
		Waits: []Step{{"check last", 15, 20}, {"DaemonSet ns/slow", 3, 18}, {"pod capacity", 20, 21}}, Pulls: []Step{{"r.example/a:1", 2, 9}},
	}
	if diff := cmp.Diff(want, NewBoot(status, "01234567-89ab", false, began.Add(time.Hour))); diff != "" {
		t.Error(diff)
	}
}

func TestTheRecordIsUnder1KBAndKeepsWhatWasLast(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		status := Status{Timeline: []Span{{PhaseSpan, "Holding", 1, 1e6}, {PhaseSpan, "Released", 1e6, 0}}}
		for i := range random.IntN(100) {
			start := 1 + 1e5*random.Float64()
			name := fmt.Sprint("DaemonSet ", i, strings.Repeat([]string{"a", "é", "<", "節"}[random.IntN(4)], random.IntN(300)))
			status.Timeline = append(status.Timeline, Span{[]string{WaitSpan, pullSpan}[i%2], name, start, start + 1e5*random.Float64()})
		}
		status.Timeline = append(status.Timeline, Span{WaitSpan, "DaemonSet ns/" + strings.Repeat("x", 200) + "last", 1e6 - 1, 1e6})
		if b := NewBoot(status, "id", false, time.Now()); len(b.JSON()) > 1000 || !strings.HasSuffix(b.Waits[0].Name, "last") || !IsService(b.Waits[0].Name) {
			t.Fatalf("got %s", b.JSON())
		}
	}
}
