package history

import (
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	startup    = StartupKey + ":NoSchedule"
	soft       = StartupKey + ":PreferNoSchedule"
	status     = StatusKey + ":NoSchedule"
	softStatus = StatusKey + ":PreferNoSchedule"
	theirs     = "example.com/theirs:NoSchedule"
	full       = 120
)

var epoch = time.Unix(1e9, 0)

func node(capacity int, taints ...string) Entry {
	return Entry{Node: &Node{UID: "first", Ready: true, Capacity: capacity, Taints: taints}}
}

func cni(ready bool, container string) Entry {
	return Entry{Pod: &Pod{UID: "cni", Name: "cni-1", DaemonSet: "system/cni", Ready: ready, Containers: container}}
}

func workload() Entry { return Entry{Pod: &Pod{UID: "app", Name: "app-1", Workload: true}} }

func event(reason string) Entry { return Entry{Event: &Event{Source: "kubelet", Reason: reason}} }

func with(entry Entry, change func(*Entry)) Entry {
	change(&entry)
	return entry
}

func notReady(e *Entry) { e.Node.Ready = false }
func reborn(e *Entry)   { e.Node.UID = "second" }
func late(e *Entry)     { e.At = epoch.Add(time.Minute) }
func slow(e *Entry)     { e.At = epoch.Add(5 * time.Second) }

// broken is a fault that lasts, and that nodeinit has to have noticed after a while.
func broken(name string, noticeable time.Duration) func(*Expectations) {
	return func(e *Expectations) {
		e.Faults = []Fault{{Name: name, From: epoch, Noticeable: epoch.Add(noticeable)}}
	}
}

func mended(e *Expectations) {
	e.Faults = []Fault{{Name: "a check", From: epoch.Add(time.Second), Noticeable: epoch.Add(2 * time.Second), To: epoch.Add(30 * time.Second)}}
}

func rebooted(e *Expectations) {
	e.Boots = []Boot{{At: epoch}, {At: epoch.Add(time.Second), ID: "second"}}
}

func secondBoot(e *Entry) { e.Node.BootID, e.At = "second", epoch.Add(2*time.Second) }
func muchLater(e *Entry)  { e.Node.BootID, e.At = "second", epoch.Add(time.Minute) }
func ownCordon(e *Entry)  { e.Node.Cordoned, e.Node.OwnCordon = true, true }
func onHold(e *Entry)     { e.Node.OnHold = true }

// written numbers the entries, and returns them backwards, as the worst of watches would.
func written(entries ...Entry) History {
	entries = slices.Clone(entries)
	now := epoch
	for i := range entries {
		if now = now.Add(10 * time.Millisecond); entries[i].At.After(now) {
			now = entries[i].At
		}
		entries[i].Version, entries[i].At = uint64(i+1), now
	}
	slices.Reverse(entries)
	return entries
}

func TestViolations(t *testing.T) {
	held, up, down := node(16, startup), cni(true, "a"), cni(false, "a")
	uncapped, open := node(full, startup), node(full)
	released := func(then ...Entry) History { return written(append([]Entry{held, up, uncapped, open}, then...)...) }
	for name, tc := range map[string]struct {
		history History
		expect  func(*Expectations)
		want    []Promise
	}{
		"nothing happened":              {},
		"a good release":                {history: released(workload())},
		"a failure after the release":   {history: released(down, workload(), with(node(full, status), slow), with(open, late)), expect: mended},
		"tainted for no reason":         {history: released(node(full, status)), want: []Promise{NoHarm}},
		"tainted on request":            {history: released(with(node(full, status), onHold), open)},
		"untainted while it fails":      {history: released(with(node(full, status), slow), open), expect: mended, want: []Promise{NoEarlyRelease}},
		"lifted while a check fails":    {history: released(), expect: broken("a check", 0), want: []Promise{NoEarlyRelease}},
		"lifted on a false Ready":       {history: released(), expect: broken("system/cni", 0), want: []Promise{NoEarlyRelease}},
		"a reboot":                      {history: released(with(node(full, status), secondBoot), cni(true, "b"), with(node(full), secondBoot)), expect: rebooted},
		"a reboot, on an old status":    {history: released(with(node(full, status), secondBoot), with(node(full), secondBoot)), expect: rebooted, want: []Promise{NoEarlyRelease}},
		"a reboot with workloads":       {history: released(workload(), with(node(full, softStatus), muchLater)), expect: rebooted},
		"the same, with NoSchedule":     {history: released(workload(), with(node(full, status), muchLater)), expect: rebooted, want: []Promise{NoHarm}},
		"the same, for a check":         {history: released(workload(), with(node(full, status), muchLater)), expect: func(e *Expectations) { rebooted(e); e.ChecksTaint = true }},
		"the same, with a window":       {history: released(workload(), with(with(node(full, softStatus, WindowTaint), muchLater), ownCordon)), expect: rebooted, want: []Promise{NoHarm}},
		"capped after a reboot":         {history: released(with(node(16), secondBoot)), expect: rebooted, want: []Promise{NoHarm}},
		"capped after the release":      {history: released(node(16)), want: []Promise{NoHarm}},
		"capped after full capacity":    {history: written(held, uncapped, held), want: []Promise{NoHarm}},
		"capped under a new Node":       {history: released(with(node(16, startup), reborn)), want: []Promise{NoHarm}},
		"an OutOfpods event":            {history: released(event(outOfPods)), want: []Promise{NoHarm}},
		"an OutOfpods status":           {history: released(with(workload(), func(e *Entry) { e.Pod.Reason = outOfPods })), want: []Promise{NoHarm}},
		"their taint goes with ours":    {history: written(node(full, startup, theirs), up, open), want: []Promise{NoHarm}},
		"their taint goes as ours come": {history: released(node(full, theirs), with(node(full, status), onHold)), want: []Promise{NoHarm}},
		"they remove their taint":       {history: written(node(full, startup, theirs), up, uncapped, open)},
		"the vendor's taint is missing": {history: released(), expect: func(e *Expectations) { e.VendorTaints = []string{theirs} }, want: []Promise{NoHarm}},

		"lifted while capped":      {history: written(held, up, node(16)), want: []Promise{TaintGoesLast}},
		"lifted at the wrong size": {history: written(held, up, node(110, startup), node(110)), want: []Promise{TaintGoesLast}},
		"a ramp":                   {history: written(held, up, node(20, soft), workload(), node(full, soft), open)},
		"a ramp that ends capped":  {history: written(held, up, node(20, soft), node(20)), want: []Promise{TaintGoesLast}},

		"tainted too late":      {history: written(open, up, uncapped, open), want: []Promise{NoGap}},
		"re-created untainted":  {history: released(with(node(full), reborn)), want: []Promise{NoGap}},
		"another key":           {history: written(node(16, theirs)), expect: func(e *Expectations) { e.TaintKey = "example.com/theirs" }},
		"waived":                {history: written(open), expect: func(e *Expectations) { e.Waived = map[Promise]string{NoGap: "observe mode"} }},
		"waived with no reason": {history: written(open), expect: func(e *Expectations) { e.Waived = map[Promise]string{NoGap: ""} }, want: []Promise{NoGap}},

		"lifted with no pod":           {history: written(uncapped, open, up), want: []Promise{NoEarlyRelease}},
		"lifted with an unready pod":   {history: written(held, down, uncapped, open, up), want: []Promise{NoEarlyRelease}},
		"lifted with a deleted pod":    {history: written(uncapped, up, with(cni(true, "a"), func(e *Entry) { e.Pod.Deleted = true }), open), want: []Promise{NoEarlyRelease}},
		"lifted on an unready Node":    {history: written(uncapped, up, with(node(full), notReady)), want: []Promise{NoEarlyRelease}},
		"a ramp that starts early":     {history: written(held, down, node(20, soft)), want: []Promise{NoEarlyRelease}},
		"a workload slips in":          {history: written(held, workload()), want: []Promise{NoEarlyRelease}},
		"lifted early the second time": {history: released(uncapped, down, with(open, late)), want: []Promise{NoEarlyRelease}},
		"a service that came later":    {history: written(uncapped, open), expect: func(e *Expectations) { e.Services["system/cni"] = epoch.Add(time.Hour) }},

		"a dip at a restart of kubelet": {history: written(held, up, uncapped, down, open, up)},
		"a dip after the first Ready":   {history: written(uncapped, down, up, down, open, up)},
		"a dip that ends slowly":        {history: written(held, up, uncapped, down, open, with(up, slow))},
		"a dip whose probe fails":       {history: written(held, up, uncapped, down, open, up), expect: broken("system/cni", time.Hour), want: []Promise{NoEarlyRelease}},
		"a dip long before the release": {history: written(held, up, uncapped, down, with(open, slow), up), want: []Promise{NoEarlyRelease}},
		"no dip, but another container": {history: written(held, up, uncapped, cni(false, "b"), open, cni(true, "b")), want: []Promise{NoEarlyRelease}},
	} {
		t.Run(name, func(t *testing.T) {
			expectations := Expectations{MaxPods: full, Services: map[string]time.Time{"system/cni": {}}}
			if tc.expect != nil {
				tc.expect(&expectations)
			}
			violations := tc.history.Violations(expectations)
			if !slices.EqualFunc(violations, tc.want, func(v Violation, p Promise) bool { return v.Promise == p }) {
				t.Errorf("got %v, want %v", violations, tc.want)
			}
		})
	}
}

func TestTimeline(t *testing.T) {
	var got []string
	for _, line := range written(node(16, theirs), cni(false, ""), cni(false, "a"), cni(true, "a"), node(full), workload()).Timeline() {
		got = append(got, strings.Join(strings.Fields(line.Format(epoch.Add(-time.Second)))[1:], " "))
	}
	want := []string{
		"node registered with room for 16 pods; taints: " + theirs, "node Ready",
		"service cni-1 bound", "service cni-1 Ready",
		"node room for 120 pods", "node taint removed: " + theirs,
		"workload app-1 bound",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
