package api

// The reasons of the events that nodeinit sends about its Node. docs/reference/node.md says when each is sent.
const (
	EventAdopted              = "Adopted"
	EventCapDropped           = "CapDropped"
	EventCapRaised            = "CapRaised"
	EventCheckFailed          = "CheckFailed"
	EventCheckRecovered       = "CheckRecovered"
	EventClusterConfigIgnored = "ClusterConfigIgnored"
	EventConfigChanged        = "ConfigChanged"
	EventCordonKept           = "CordonKept"
	EventDaemonSetNotTolerant = "DaemonSetNotTolerant"
	EventDaemonSetSkipped     = "DaemonSetSkipped"
	EventDeadlineExceeded     = "DeadlineExceeded"
	EventDrainTimedOut        = "DrainTimedOut"
	EventDrained              = "Drained"
	EventDraining             = "Draining"
	EventGaveUp               = "GaveUp"
	EventHolding              = "Holding"
	EventNoLease              = "NoLease"
	EventOnlyObserving        = "OnlyObserving"
	EventOverrideIgnored      = "OverrideIgnored"
	EventRampSkipped          = "RampSkipped"
	EventRegisteredUntainted  = "RegisteredUntainted"
	EventReleased             = "Released"
	EventReleasedEarly        = "ReleasedEarly"
	EventTainted              = "Tainted"
)

// The reason of ReadyCondition is the phase, unless the release was one of these.
const (
	ReasonReleasedAfterGivingUp = "ReleasedAfterGivingUp"
	ReasonReleasedAtDeadline    = "ReleasedAtDeadline"
	ReasonReleasedByOverride    = "ReleasedByOverride"
	ReasonReleasedBySomeoneElse = "ReleasedBySomeoneElse"
	ReasonAdopted               = "Adopted"
	// ObservingReasonPrefix comes before any of them on a node that nodeinit only observes.
	ObservingReasonPrefix = "Observing"
)

// The reasons of a check's own condition. Their prefix marks the condition as nodeinit's, whatever its type.
const (
	CheckReasonPrefix  = "Nodeinit"
	ReasonCheckPassed  = CheckReasonPrefix + "CheckPassed"
	ReasonCheckFailed  = CheckReasonPrefix + "CheckFailed"
	ReasonCheckUnknown = CheckReasonPrefix + "CheckUnknown"
)
