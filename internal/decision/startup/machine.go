package startup

import (
	"cmp"
	"slices"

	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// State is where a node stands on its way to the release.
type State string

// The states, in the order of a first boot.
const (
	Registering      State = ""
	Holding          State = "Holding"
	OpeningWindow    State = "OpeningWindow"
	ClosingWindow    State = "ClosingWindow"
	Observing        State = "Observing"
	RaisingMaxPods   State = "RaisingMaxPods"
	OpeningWave      State = "OpeningWave"
	FillingWave      State = "FillingWave"
	StartingWave     State = "StartingWave"
	RestoringMaxPods State = "RestoringMaxPods"
	Verifying        State = "Verifying"
	RemovingTaint    State = "RemovingTaint"
	Released         State = "Released"
)

// asks is what a state asks of the node: its maxPods, its startup taint, and what it waits for.
type asks struct {
	// reduced keeps maxPods reduced, if it still is. A state without it restores maxPods, which is then never reduced again.
	reduced bool
	taint   taintEffect
	waits   func(*step) []waits.Wait
}

// The taint is NoSchedule whenever maxPods changes, between a ramp's waves too. Kubelet admits a pod against its cached copy of the
// Node, so it could reject, for good, a pod that is bound in the instant that the Node shows more room.
var states = map[State]asks{
	Registering:      {true, noSchedule, (*step).serviceWaits},
	Holding:          {true, noSchedule, (*step).serviceWaits},
	OpeningWindow:    {true, preferNoSchedule, (*step).windowWaits},
	ClosingWindow:    {true, noSchedule, (*step).windowWaits},
	Observing:        {false, unchanged, firstOf((*step).serviceWaits, (*step).capacityWaits, (*step).lastWaits)},
	RaisingMaxPods:   {true, noSchedule, firstOf((*step).capacityWaits, (*step).freshWaits)},
	OpeningWave:      {true, preferNoSchedule, firstOf((*step).capacityWaits, (*step).waveWaits)},
	FillingWave:      {true, preferNoSchedule, firstOf((*step).capacityWaits, (*step).waveWaits)},
	StartingWave:     {true, preferNoSchedule, firstOf((*step).capacityWaits, (*step).waveWaits)},
	RestoringMaxPods: {false, noSchedule, (*step).capacityWaits},
	Verifying:        {false, noSchedule, (*step).lastWaits},
	RemovingTaint:    {false, removed, firstOf()},
	Released:         {false, removed, (*step).leftoverWaits},
}

// Cause is why the node is held, or why it was released without a hold.
type Cause string

// The causes of a hold. Only the first two come with the startup taint.
const (
	NewNode       Cause = "NewNode"
	TaintReturned Cause = "TaintReturned"
	Rebooted      Cause = "Rebooted"
	NewMachine    Cause = "NewMachine"
	HookFailed    Cause = "HookFailed"
)

// The causes of a release with no hold before it.
const (
	AlreadyRunning    Cause = "AlreadyRunning"
	StateLost         Cause = "StateLost"
	WasObserved       Cause = "WasObserved"
	HookFailedLongAgo Cause = "HookFailedLongAgo"
	NoGrant           Cause = "NoGrant"
)

func (c Cause) usesStatusTaint() bool { return c == Rebooted || c == NewMachine || c == HookFailed }

type transition struct {
	from []State
	to   State
	// when only reads. All that a transition changes is in cause and do.
	when func(*step) bool
	// cause, if set, replaces the saved one, and do is called as the state is left.
	cause Cause
	do    func(*step)
}

// The groups of states.
var (
	ramping  = []State{RaisingMaxPods, OpeningWave, FillingWave, StartingWave}
	passing  = append([]State{RestoringMaxPods, Verifying, RemovingTaint}, ramping...)
	windowed = []State{OpeningWindow, ClosingWindow}
	held     = slices.Concat(in(Holding), windowed, passing)
)

func in(states ...State) []State { return states }

// recognitions settle what kind of node this is, from what the Node and the machine show. They come before the services are judged,
// since the cause of a hold decides what is optional. docs/architecture.md has the same table.
var recognitions = []transition{
	// A startup taint has come or gone, whoever caused that.
	{from: in(Released), to: Holding, when: (*step).hasStartupTaint, cause: TaintReturned, do: (*step).holdAfresh},
	{from: in(Observing), to: Holding, when: (*step).hasStartupTaint, cause: TaintReturned},
	{from: append(in(Registering), held...), to: Holding, when: both((*step).newStartupTaint, (*step).usedBefore), cause: TaintReturned},
	{from: append(in(Registering), held...), to: Holding, when: (*step).newStartupTaint, cause: NewNode},
	{from: held, to: Released, when: (*step).startupTaintGone},

	// The Node has no startup taint when it is first seen in this boot.
	{from: in(Registering), to: Released, when: (*step).releasedInThisBoot, cause: StateLost},
	{from: in(Registering), to: Released, when: both((*step).kubeletRunsWithNode, (*step).lacksGrant), cause: NoGrant},
	{from: in(Registering), to: Holding, when: (*step).rebooted, cause: Rebooted, do: (*step).noteEarlierRelease},
	{from: in(Registering), to: Observing, when: both((*step).freshKubelet, (*step).observing), cause: NewNode},
	{from: in(Registering), to: Holding, when: (*step).underOldNode, cause: NewMachine},
	{from: in(Registering), to: Holding, when: both((*step).missedTheHook, (*step).nodeIsNew), cause: HookFailed},
	{from: in(Registering), to: Released, when: (*step).missedTheHook, cause: HookFailedLongAgo},
	{from: in(Registering), to: Released, when: (*step).kubeletRunsWithNode, cause: AlreadyRunning},

	// nodeinit only reports.
	{from: held, to: Observing, when: both((*step).observing, (*step).neverTainted)},
	{from: in(Observing), to: Released, when: not((*step).observing), cause: WasObserved},
}

// progress takes a node from there to its release. docs/architecture.md has the same table.
var progress = []transition{
	// A node that is only observed passes the same tests, with no taint to remove.
	{from: in(Observing), to: Released, when: both((*step).servicesPass, both((*step).showsMaxPods, (*step).verified))},

	// DaemonSets that do not tolerate the taint get their pods. A window that no state asked for is from before a crash, or a write that came late.
	{from: append(in(Holding), passing...), to: ClosingWindow, when: (*step).hasCordonRecord},
	{from: in(Holding), to: OpeningWindow, when: (*step).needsWindow, do: (*step).openWindow},
	{from: in(OpeningWindow), to: ClosingWindow, when: (*step).windowIsOver},
	{from: in(ClosingWindow), to: Holding, when: not((*step).hasCordonRecord), do: (*step).noteWindowClosed},

	// The services pass, or have stopped passing.
	{from: passing, to: Holding, when: not((*step).servicesPass)},
	{from: in(Holding), to: RaisingMaxPods, when: both((*step).servicesPass, (*step).mayRamp), do: (*step).beginRamp},
	{from: in(Holding), to: RestoringMaxPods, when: (*step).servicesPass},

	// Workloads are admitted in waves.
	{from: ramping, to: RestoringMaxPods, when: not((*step).mayRamp)},
	{from: in(RaisingMaxPods), to: OpeningWave, when: both((*step).showsMaxPods, (*step).allIsFresh)},
	{from: in(OpeningWave), to: FillingWave, when: (*step).taintAdmitsPods, do: (*step).openWave},
	{from: in(FillingWave), to: StartingWave, when: (*step).full},
	{from: in(FillingWave), to: RestoringMaxPods, when: (*step).waveDidNotFill},
	{from: in(StartingWave), to: RaisingMaxPods, when: both((*step).waveStarted, (*step).hasNextWave), do: (*step).raiseToNextWave},
	{from: in(StartingWave), to: RestoringMaxPods, when: (*step).waveStarted},

	// The taint goes last.
	{from: in(Verifying, RemovingTaint), to: RestoringMaxPods, when: not((*step).showsMaxPods)},
	{from: in(RestoringMaxPods), to: Verifying, when: (*step).showsMaxPods},
	{from: in(RemovingTaint), to: Verifying, when: not((*step).verified)},
	{from: in(Verifying), to: RemovingTaint, when: both((*step).verified, (*step).hasStartupTaint)},
	{from: in(Verifying), to: Released, when: (*step).verified},
}

// follow takes the first of the transitions that applies, until none does.
func (s *step) follow(transitions []transition) {
	for {
		i := slices.IndexFunc(transitions, func(t transition) bool { return slices.Contains(t.from, s.State) && t.when(s) })
		if i < 0 {
			return
		}
		t := transitions[i]
		if t.do != nil {
			t.do(s)
		}
		s.State, s.Cause = t.to, cmp.Or(t.cause, s.Cause)
		if s.State == Released {
			s.Machine.ReleasedIn = s.seen.BootID
		}
	}
}

func both(a, b func(*step) bool) func(*step) bool {
	return func(s *step) bool { return a(s) && b(s) }
}

func not(a func(*step) bool) func(*step) bool { return func(s *step) bool { return !a(s) } }

// firstOf waits for the first of the stages that has anything to wait for.
func firstOf(stages ...func(*step) []waits.Wait) func(*step) []waits.Wait {
	return func(s *step) []waits.Wait {
		for _, stage := range stages {
			if found := stage(s); len(found) > 0 {
				return found
			}
		}
		return nil
	}
}
