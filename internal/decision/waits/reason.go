package waits

import "github.com/nodeinit/nodeinit/internal/api"

// A Reason says why something does not pass. Its JSON is a stored format.
type Reason struct {
	Code Code `json:"code,omitempty"`
	// Subject is the pod, taint, resource or check that the code is about.
	Subject string `json:"subject,omitempty"`
	// Have and Want are the values that the code compares.
	Have string `json:"have,omitempty"`
	Want string `json:"want,omitempty"`
	// Problem is in the words of another part, such as systemd, kubelet or the API server.
	api.Problem
}

// A Code is a kind of reason.
type Code string

// Reported is a Reason that is only its Problem.
const Reported Code = ""

// The codes of package health.
const (
	NoAnswer          Code = "NoAnswer"
	NotListed         Code = "NotListed"
	NotRegistered     Code = "NotRegistered"
	NotReported       Code = "NotReported"
	KubeletSilent     Code = "KubeletSilent"
	NodeNotReady      Code = "NodeNotReady"
	NoDaemonSet       Code = "NoDaemonSet"
	NoPod             Code = "NoPod"
	PodNotProbed      Code = "PodNotProbed"
	PodNotConfirmed   Code = "PodNotConfirmed"
	PodNotRunning     Code = "PodNotRunning"
	PodJustStarted    Code = "PodJustStarted"
	PodRestarted      Code = "PodRestarted"
	PodNotAvailable   Code = "PodNotAvailable"
	NoImage           Code = "NoImage"
	PluginNotBack     Code = "PluginNotBack"
	SlicesNotBack     Code = "SlicesNotBack"
	TooFewAttempts    Code = "TooFewAttempts"
	TooFewPasses      Code = "TooFewPasses"
	CheckPaused       Code = "CheckPaused"
	CheckFindsNoPod   Code = "CheckFindsNoPod"
	NoResource        Code = "NoResource"
	TooLittleResource Code = "TooLittleResource"
	NoCondition       Code = "NoCondition"
	WrongCondition    Code = "WrongCondition"
)

// The codes of package startup.
const (
	KubeletNotEnabled   Code = "KubeletNotEnabled"
	ProvisionerRuns     Code = "ProvisionerRuns"
	LabelNotSet         Code = "LabelNotSet"
	NotSetUp            Code = "NotSetUp"
	CloudNotInitialized Code = "CloudNotInitialized"
	RegistrationPending Code = "RegistrationPending"
	BehindTaint         Code = "BehindTaint"
	NotTolerant         Code = "NotTolerant"
	NoPodFromWindow     Code = "NoPodFromWindow"
	WindowBlocked       Code = "WindowBlocked"
	WindowOpen          Code = "WindowOpen"
	WindowClosing       Code = "WindowClosing"
	CordonedByOther     Code = "CordonedByOther"
	TaintedByOther      Code = "TaintedByOther"
	PodEvicted          Code = "PodEvicted"
	NotStableYet        Code = "NotStableYet"
	NotRestored         Code = "NotRestored"
	NotRaised           Code = "NotRaised"
	CheckNotFresh       Code = "CheckNotFresh"
	ListNotFresh        Code = "ListNotFresh"
	PodFlapping         Code = "PodFlapping"
	WaveHasRoom         Code = "WaveHasRoom"
	WaveIsStarting      Code = "WaveIsStarting"
	HeldByOperator      Code = "HeldByOperator"
)

// The codes of packages remediation and decision.
const (
	NoFreeTaintLease  Code = "NoFreeTaintLease"
	NoFreeDrainLease  Code = "NoFreeDrainLease"
	PodsLeft          Code = "PodsLeft"
	RemovingTaint     Code = "RemovingTaint"
	ControllerRemoves Code = "ControllerRemoves"
)

// From is the reason that an outside system gives.
func From(p api.Problem) Reason { return Reason{Problem: p} }

// FromSource is the reason that a source cannot be relied on.
func FromSource(p api.Problem) Reason {
	if p == (api.Problem{}) {
		return Reason{Code: NoAnswer}
	}
	return From(p)
}
