package gate

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Saved is what cannot be observed again after a crash. Its JSON is a stored format.
type Saved struct {
	NodeName string    `json:"nodeName,omitempty"`
	NodeUID  types.UID `json:"nodeUID,omitempty"`
	// Released says that this machine has been open to workloads, in any boot.
	Released bool `json:"released,omitempty"`
	// ReleasedIn is the id of the last such boot. It tells a reboot from a loss of Boot.
	ReleasedIn string `json:"releasedIn,omitempty"`
	// Lost says that earlier state could not be read, so the machine may have been.
	Lost bool `json:"lost,omitempty"`
	// Images are those of the node's DaemonSets, which the next boot can pull before it has credentials.
	Images []string `json:"images,omitempty"`
	// OthersStartKubelet says that kubelet was first started by someone else, or has been enabled. nodeinit then never starts it.
	OthersStartKubelet bool `json:"othersStartKubelet,omitempty"`
	// Checks has each check's history, for after a reboot.
	Checks map[string]Health `json:"checks,omitempty"`
	// Boot is forgotten at a reboot.
	Boot Boot `json:"boot,omitzero"`
}

// Boot is what holds for one boot.
type Boot struct {
	// Began is when nodeinit first ran.
	Began Instant `json:"began,omitempty"`
	// KubeletStarted keeps nodeinit from starting a kubelet that someone has stopped.
	KubeletStarted bool `json:"kubeletStarted,omitempty"`
	// StartAsked says that nodeinit has asked for that start.
	StartAsked bool `json:"startAsked,omitempty"`
	// KubeletStarts are its latest starts, oldest first.
	KubeletStarts []Instant `json:"kubeletStarts,omitempty"`
	// FilesMissed says that kubelet has lacked its unit or a file, and FilesSince is when it was first seen to have them all.
	FilesMissed bool    `json:"filesMissed,omitempty"`
	FilesSince  Instant `json:"filesSince,omitempty"`
	// Cap is the highest cap that kubelet has had or should have.
	Cap int `json:"cap,omitempty"`
	// Uncapped ends the cap for good.
	Uncapped bool `json:"uncapped,omitempty"`
	// NotReduced is the reason, if one of plan's exemptions ended it.
	NotReduced string `json:"notReduced,omitempty"`
	// NodeInDoubt says that the Node may be older than the machine, and have more pods than fit.
	NodeInDoubt bool `json:"nodeInDoubt,omitempty"`
	// Listed says that the saved images are this boot's.
	Listed bool `json:"listed,omitempty"`
	// ListedAt has the moment at which each of images.pull was first seen, if there is a startJitter.
	ListedAt map[string]Instant `json:"listedAt,omitempty"`
	// Admitted says that the last round has ended, AdmittedAt when, and Summary how.
	AdmittedAt Instant `json:"admittedAt,omitempty"`
	Admitted   bool    `json:"admitted,omitempty"`
	Summary    string  `json:"summary,omitempty"`
	Round      Round   `json:"round,omitzero"`

	// Checks has the state of each check that is for this node, by name.
	Checks map[string]Health `json:"checks,omitempty"`
	// Unready has the required DaemonSets that have not come back after the reboot.
	Unready []string `json:"unready,omitempty"`
	// Rollouts has the moment at which the released node first heard of each key=value of rolloutLabels.
	Rollouts map[string]Instant `json:"rollouts,omitempty"`
	Response Response           `json:"response,omitzero"`

	Phase      Phase   `json:"phase,omitempty"`
	PhaseSince Instant `json:"phaseSince,omitempty"`
	// WaitingSince has the start of each current wait, and Timeline the phases and waits that are over.
	WaitingSince map[string]Instant `json:"waitingSince,omitempty"`
	Timeline     []Span             `json:"timeline,omitempty"`
}

// A Round is one spell of waiting for the node's services.
type Round struct {
	Cause Cause `json:"cause,omitempty"`
	// Since is what the required deadline counts from, and Startable has the same for each optional wait.
	Since     Instant            `json:"since,omitempty"`
	Startable map[string]Instant `json:"startable,omitempty"`
	// Tainted says that the Node was seen with the startup taint, and Key is that taint's.
	Tainted bool   `json:"tainted,omitempty"`
	Key     string `json:"key,omitempty"`
	// Observed says that the Node has been open to workloads while nodeinit only observed.
	Observed bool `json:"observed,omitempty"`
	// UselessSince is when the node last began to be stuck, and known to have had no workload.
	UselessSince Instant `json:"uselessSince,omitempty"`
	// PassingSince is when everything last began to pass together.
	PassingSince Instant `json:"passingSince,omitempty"`
	// Outcome is the release's message, from the moment that the services are cleared.
	Outcome string `json:"outcome,omitempty"`
	// Incomplete says that it names something that the node goes without.
	Incomplete bool `json:"incomplete,omitempty"`
	// Restart is set when kubelet is restarted for the release, or for a wave.
	Restart     Restart `json:"restart,omitzero"`
	DeadlineRan bool    `json:"deadlineRan,omitempty"`
	Ramp        Ramp    `json:"ramp,omitzero"`
	// Told holds the subjects on which an event has been sent.
	Told []string `json:"told,omitempty"`
}

// Cause is why a round began.
type Cause string

// The causes. Only the first two come with the startup taint.
const (
	NewNode       Cause = "NewNode"
	TaintReturned Cause = "TaintReturned"
	Rebooted      Cause = "Rebooted"
	NewMachine    Cause = "NewMachine"
	HookFailed    Cause = "HookFailed"
)

func (c Cause) heldByStatusTaint() bool { return c == Rebooted || c == NewMachine || c == HookFailed }

// Restart records what was healthy just before kubelet was restarted.
type Restart struct {
	At Instant `json:"at"`
	// From is the cap that it had.
	From int `json:"from,omitempty"`
	// Back is when the Node first showed its new capacity afterwards.
	Back Instant `json:"back,omitempty"`
	// Containers are those of the Ready pods.
	Containers []string `json:"containers,omitempty"`
	// Resources are the extended resources, which device plugins must register again.
	Resources []corev1.ResourceName `json:"resources,omitempty"`
	// Drivers are the DRA drivers, which must publish their ResourceSlices again.
	Drivers []string `json:"drivers,omitempty"`
	// Blips has the moment at which each pod was first seen unready afterwards.
	Blips map[string]Instant `json:"blips,omitempty"`
}

// A Span is a phase or a wait that is over.
type Span struct {
	Kind string  `json:"kind"`
	Name string  `json:"name"`
	From Instant `json:"from"`
	To   Instant `json:"to"`
}

// The kinds of span.
const (
	PhaseSpan = "phase"
	WaitSpan  = "wait"
)

// AfterLoss is what to go on with when some of the state could not be read.
func (s Saved) AfterLoss() Saved {
	s.Lost, s.Boot.Uncapped = true, true
	return s
}

// For returns what was saved as far as it concerns the named node. A disk that
// was imaged from another node says nothing about this one.
func (s Saved) For(nodeName string) Saved {
	if nodeName != "" && nodeName != s.NodeName {
		s.NodeName, s.NodeUID, s.Released, s.OthersStartKubelet, s.Checks = nodeName, "", false, false, nil
	}
	return s
}
