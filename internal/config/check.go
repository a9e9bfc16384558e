package config

import (
	"slices"
	"time"
)

// Check is one thing that must be healthy. It has exactly one kind.
type Check struct {
	// What the check is called in messages and metrics.
	Name string `json:"name" yaml:"name" jsonschema:"required"`

	Systemd       *SystemdCheck       `json:"systemd" yaml:"systemd,omitempty" jsonschema:"oneof_required=systemd"`
	HTTP          *HTTPCheck          `json:"http" yaml:"http,omitempty" jsonschema:"oneof_required=http"`
	TCP           *TCPCheck           `json:"tcp" yaml:"tcp,omitempty" jsonschema:"oneof_required=tcp"`
	GRPC          *GRPCCheck          `json:"grpc" yaml:"grpc,omitempty" jsonschema:"oneof_required=grpc"`
	DNS           *DNSCheck           `json:"dns" yaml:"dns,omitempty" jsonschema:"oneof_required=dns"`
	File          *FileCheck          `json:"file" yaml:"file,omitempty" jsonschema:"oneof_required=file"`
	Disk          *DiskCheck          `json:"disk" yaml:"disk,omitempty" jsonschema:"oneof_required=disk"`
	CSI           *CSICheck           `json:"csi" yaml:"csi,omitempty" jsonschema:"oneof_required=csi"`
	Resource      *ResourceCheck      `json:"resource" yaml:"resource,omitempty" jsonschema:"oneof_required=resource"`
	NodeCondition *NodeConditionCheck `json:"nodeCondition" yaml:"nodeCondition,omitempty" jsonschema:"oneof_required=nodeCondition"`
	DaemonSet     *DaemonSetCheck     `json:"daemonSet" yaml:"daemonSet,omitempty" jsonschema:"oneof_required=daemonSet"`
	Exec          *ExecCheck          `json:"exec" yaml:"exec,omitempty" jsonschema:"oneof_required=exec"`

	// A Node condition that follows the check.
	Condition string `json:"condition" yaml:"condition"`
	// What a failure does to a released node.
	WhenFailing WhenFailing `json:"whenFailing" yaml:"whenFailing"`
	// The time between attempts after the release.
	Interval time.Duration `json:"interval" yaml:"interval"`
	// How long one attempt may take.
	Timeout time.Duration `json:"timeout" yaml:"timeout"`
	// After the release, how many failures in a row make the check failing.
	FailureThreshold int `json:"failureThreshold" yaml:"failureThreshold"`
	// How many passes in a row make it healthy.
	SuccessThreshold int `json:"successThreshold" yaml:"successThreshold"`
	// Give the check up at the optional deadline.
	Optional bool `json:"optional" yaml:"optional"`
	// Pre-pull nothing until the check has passed. For a `daemonSet` check, nothing but that DaemonSet's images, and only until the optional deadline.
	BeforePull bool `json:"beforePull" yaml:"beforePull"`
	// Run the check only on nodes with all these labels.
	NodeSelector map[string]string `json:"nodeSelector" yaml:"nodeSelector"`
}

// NeedsCluster reports whether the check reads from the API server, and so needs kubelet's credentials.
func (c Check) NeedsCluster() bool {
	return c.OnClusterObjects() || (c.CSI != nil && c.CSI.Driver != "")
}

// OnClusterObjects reports whether the check only reads the Node or its pods, and so has nothing to run.
func (c Check) OnClusterObjects() bool {
	return c.Resource != nil || c.NodeCondition != nil || c.DaemonSet != nil
}

// kubeletConditions are the Node conditions that kubelet writes.
var kubeletConditions = []string{"Ready", "MemoryPressure", "DiskPressure", "PIDPressure"}

// ReadsKubeletsReports reports whether the check depends on status that kubelet reports to the API server.
func (c Check) ReadsKubeletsReports() bool {
	return c.NeedsCluster() && (c.NodeCondition == nil || slices.Contains(kubeletConditions, c.NodeCondition.Type))
}

// Target is a hash of what the check probes. It leaves out the check's name, timing and effects.
func (c Check) Target() string {
	return hash(Check{
		Systemd: c.Systemd, HTTP: c.HTTP, TCP: c.TCP, GRPC: c.GRPC, DNS: c.DNS, File: c.File, Disk: c.Disk,
		CSI: c.CSI, Resource: c.Resource, NodeCondition: c.NodeCondition, DaemonSet: c.DaemonSet, Exec: c.Exec,
	})
}

// DaemonSetCheckFor is a check of the DaemonSet with this namespace/name, with the default timing.
func DaemonSetCheckFor(key string) Check {
	c := defaultCheck()
	c.Name, c.DaemonSet = key, &DaemonSetCheck{Name: key}
	return c
}

// Selects reports whether the check is for a node with these labels.
func (c Check) Selects(labels map[string]string) bool { return selects(c.NodeSelector, labels) }

func selects(selector, labels map[string]string) bool {
	for key, want := range selector {
		if got, ok := labels[key]; !ok || got != want {
			return false
		}
	}
	return true
}

// WhenFailing is what a failing check does to a released node.
type WhenFailing string

// These are the values of whenFailing. Each also does what those before it do.
const (
	Report    WhenFailing = "report"
	TaintNode WhenFailing = "taint"
	DrainNode WhenFailing = "drain"
)
