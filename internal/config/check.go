package config

import (
	"slices"
	"time"
)

// Check is one thing that must be healthy. It has exactly one kind.
type Check struct {
	// What the check is called in messages and metrics.
	Name string `yaml:"name"`

	// The kinds.
	Systemd       *SystemdCheck       `yaml:"systemd"`
	HTTP          *HTTPCheck          `yaml:"http"`
	TCP           *TCPCheck           `yaml:"tcp"`
	GRPC          *GRPCCheck          `yaml:"grpc"`
	DNS           *DNSCheck           `yaml:"dns"`
	File          *FileCheck          `yaml:"file"`
	Disk          *DiskCheck          `yaml:"disk"`
	CSI           *CSICheck           `yaml:"csi"`
	Resource      *ResourceCheck      `yaml:"resource"`
	NodeCondition *NodeConditionCheck `yaml:"nodeCondition"`
	DaemonSet     *DaemonSetCheck     `yaml:"daemonSet"`
	Exec          *ExecCheck          `yaml:"exec"`

	// A Node condition that follows the check.
	Condition string `yaml:"condition"`
	// What a failure does to a released node.
	WhenFailing WhenFailing `yaml:"whenFailing"`
	// The time between attempts after the release.
	Interval time.Duration `yaml:"interval"`
	// How long one attempt may take.
	Timeout time.Duration `yaml:"timeout"`
	// After the release, how many failures in a row make the check failing.
	FailureThreshold int `yaml:"failureThreshold"`
	// How many passes in a row make it healthy.
	SuccessThreshold int `yaml:"successThreshold"`
	// Give the check up at the optional deadline.
	Optional bool `yaml:"optional"`
	// Pre-pull nothing until the check has passed.
	BeforePull bool `yaml:"beforePull"`
	// Run the check only on nodes with all these labels.
	NodeSelector map[string]string `yaml:"nodeSelector"`
}

func (c *Check) setDefaults() {
	c.WhenFailing, c.Interval, c.Timeout, c.FailureThreshold, c.SuccessThreshold = Report, 10*time.Second, 3*time.Second, 3, 1
}

// NeedsCluster reports whether the check reads from the API server, and so needs kubelet's credentials.
func (c Check) NeedsCluster() bool {
	return c.Resource != nil || c.NodeCondition != nil || c.DaemonSet != nil || (c.CSI != nil && c.CSI.Driver != "")
}

// kubeletConditions are the Node conditions that kubelet writes.
var kubeletConditions = []string{"Ready", "MemoryPressure", "DiskPressure", "PIDPressure"}

// TakesKubeletsWord reports whether the check goes by what kubelet has told the API server.
func (c Check) TakesKubeletsWord() bool {
	return c.NeedsCluster() && (c.NodeCondition == nil || slices.Contains(kubeletConditions, c.NodeCondition.Type))
}

// Target identifies what the check looks at, whatever its name, timing and effects.
func (c Check) Target() string {
	return hash(Check{
		Systemd: c.Systemd, HTTP: c.HTTP, TCP: c.TCP, GRPC: c.GRPC, DNS: c.DNS, File: c.File, Disk: c.Disk,
		CSI: c.CSI, Resource: c.Resource, NodeCondition: c.NodeCondition, DaemonSet: c.DaemonSet, Exec: c.Exec,
	})
}

// DaemonSetCheckFor is a check of the DaemonSet with this namespace/name, with the default timing.
func DaemonSetCheckFor(key string, whenFailing WhenFailing) Check {
	c := Check{Name: key, DaemonSet: &DaemonSetCheck{Name: key}}
	c.setDefaults()
	c.WhenFailing = whenFailing
	return c
}

// Selects reports whether the check is for a node with these labels.
func (c Check) Selects(labels map[string]string) bool {
	for key, want := range c.NodeSelector {
		if got, ok := labels[key]; !ok || got != want {
			return false
		}
	}
	return true
}

// WhenFailing is what a failing check does to a released node.
type WhenFailing string

// Each choice includes those before it.
const (
	Report    WhenFailing = "report"
	TaintNode WhenFailing = "taint"
	DrainNode WhenFailing = "drain"
)
