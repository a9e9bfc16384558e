package config

import (
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
)

// Default is the configuration of a node that has no file.
func Default() Config {
	return Config{
		APIVersion: APIVersion,
		Kind:       Kind,
		Mode:       Enforce,
		Deadline:   Deadline{Optional: 3 * time.Minute, Required: 10 * time.Minute, Then: ThenHold},
		Taint:      Taint{Key: api.DefaultTaintKey, LiftedBy: ByToken},
		MaxPods:    MaxPods{Startup: AutoMaxPods, RampTimeout: 30 * time.Second},
		Kubelet:    Kubelet{Unit: "kubelet.service", Start: StartAuto},
		DaemonSets: DaemonSets{Discover: true, Readiness: AutoReadiness, CordonWindow: AutoWindow},
		Images:     Images{Concurrency: 10, Engine: AutoEngine, StartContainerd: StartAuto, PendingPods: AutoPendingPods, PendingLimit: PendingLimit{Images: 8, Size: 4 << 30}},
		Drain:      Drain{Timeout: 10 * time.Minute},
	}
}

func defaultCheck() Check {
	return Check{WhenFailing: Report, Interval: 10 * time.Second, Timeout: 3 * time.Second, FailureThreshold: 3, SuccessThreshold: 1}
}

// The library makes list items and optional sections afresh, so these start them from their defaults. A plain type has no such method.

func (c *Check) UnmarshalYAML(decode func(any) error) error {
	type plainCheck Check
	*c = defaultCheck()
	return decode((*plainCheck)(c))
}

func (l *RolloutLabel) UnmarshalYAML(decode func(any) error) error {
	type plainRolloutLabel RolloutLabel
	l.Spread = 10 * time.Minute
	return decode((*plainRolloutLabel)(l))
}

func (d *DiskCheck) UnmarshalYAML(decode func(any) error) error {
	type plainDiskCheck DiskCheck
	d.Write = true
	return decode((*plainDiskCheck)(d))
}

func (r *ResourceCheck) UnmarshalYAML(decode func(any) error) error {
	type plainResourceCheck ResourceCheck
	r.Min = 1
	return decode((*plainResourceCheck)(r))
}

func (n *NodeConditionCheck) UnmarshalYAML(decode func(any) error) error {
	type plainNodeConditionCheck NodeConditionCheck
	n.Status = "True"
	return decode((*plainNodeConditionCheck)(n))
}

func (e *ExecCheck) UnmarshalYAML(decode func(any) error) error {
	type plainExecCheck ExecCheck
	e.ExitCodes = ProbeExitCodes
	return decode((*plainExecCheck)(e))
}
