package config

import (
	"net"
	"net/netip"
)

// SystemdCheck passes while a unit is active, or is a oneshot that has finished.
type SystemdCheck struct {
	// The unit's name, with its suffix.
	Unit string `json:"unit" yaml:"unit" jsonschema:"required"`
}

// HTTPCheck passes when a GET is answered as expected.
type HTTPCheck struct {
	// An http or https URL.
	URL string `json:"url" yaml:"url" jsonschema:"required"`
	// The status codes that pass. None means 200 to 399, as for kubelet's probes.
	Status Statuses `json:"status" yaml:"status"`
	// A regular expression that must match somewhere in the body.
	Body string `json:"body" yaml:"body"`
	// Headers to send. Their values may be secrets.
	Headers Headers `json:"headers" yaml:"headers"`
	// A PEM file of the authorities to trust, in place of the system's.
	CAFile string `json:"caFile" yaml:"caFile"`
	// The name that the certificate must have, if not the URL's host.
	ServerName string `json:"serverName" yaml:"serverName"`
	// Accept any certificate.
	InsecureSkipVerify bool `json:"insecureSkipVerify" yaml:"insecureSkipVerify"`
	// A Unix socket to connect to, in place of the URL's host.
	Socket string `json:"socket" yaml:"socket"`
}

// Trust says which certificates a TLS check accepts.
type Trust struct {
	CAFile, ServerName string
	InsecureSkipVerify bool
}

// Trust returns the check's certificate settings.
func (h HTTPCheck) Trust() Trust { return Trust{h.CAFile, h.ServerName, h.InsecureSkipVerify} }

// Headers are HTTP headers by name. Their values may be secrets, so no message quotes them.
type Headers map[string]string

// TCPCheck passes when a connection is accepted.
type TCPCheck struct {
	// Where to connect, as host:port.
	Address string `json:"address" yaml:"address" jsonschema:"required"`
}

// GRPCCheck passes when the standard health service answers SERVING.
type GRPCCheck struct {
	// Where to connect, as host:port.
	Address string `json:"address" yaml:"address" jsonschema:"anyof_required=address"`
	// A Unix socket to connect to, in place of an address.
	Socket string `json:"socket" yaml:"socket" jsonschema:"anyof_required=socket"`
	// The service to ask about. Empty means the whole server.
	Service string `json:"service" yaml:"service"`
	// Whether the server speaks TLS.
	TLS bool `json:"tls" yaml:"tls"`
	// As for http.
	CAFile string `json:"caFile" yaml:"caFile"`
	// As for http.
	ServerName string `json:"serverName" yaml:"serverName"`
	// As for http.
	InsecureSkipVerify bool `json:"insecureSkipVerify" yaml:"insecureSkipVerify"`
}

// Trust returns the check's certificate settings.
func (g GRPCCheck) Trust() Trust { return Trust{g.CAFile, g.ServerName, g.InsecureSkipVerify} }

// DNSCheck passes when a name has an address.
type DNSCheck struct {
	// The name to resolve.
	Name string `json:"name" yaml:"name" jsonschema:"required"`
	// The server to ask, as an IP address with an optional port. Empty means the host's resolver.
	Server string `json:"server" yaml:"server"`
}

// Address returns the server as host:port, with port 53 unless the file gives one.
func (d DNSCheck) Address() string {
	if _, err := netip.ParseAddr(d.Server); err == nil {
		return net.JoinHostPort(d.Server, "53")
	}
	return d.Server
}

// FileCheck passes when something exists at a path.
type FileCheck struct {
	// An absolute path, or a glob that one path must match.
	Path string `json:"path" yaml:"path" jsonschema:"required"`
	// A regular file of zero bytes does not count.
	NotEmpty bool `json:"notEmpty" yaml:"notEmpty"`
}

// DiskCheck passes when the file system at a path is usable.
type DiskCheck struct {
	// A directory.
	Path string `json:"path" yaml:"path" jsonschema:"required"`
	// The path must be a mount point.
	Mounted bool `json:"mounted" yaml:"mounted"`
	// The bytes that must be free.
	MinFree Minimum `json:"minFree" yaml:"minFree"`
	// The inodes that must be free.
	MinFreeInodes Minimum `json:"minFreeInodes" yaml:"minFreeInodes"`
	// A small write, with fsync, must succeed.
	Write bool `json:"write" yaml:"write"`
}

// CSICheck passes when a CSI driver says that it is ready.
type CSICheck struct {
	// The driver's own socket, not its registrar's.
	Socket string `json:"socket" yaml:"socket" jsonschema:"required"`
	// The driver's name, which the node's CSINode must then list.
	Driver string `json:"driver" yaml:"driver"`
	// The CSINode must also give the driver's volume limit.
	VolumeLimit bool `json:"volumeLimit" yaml:"volumeLimit"`
}

// ResourceCheck passes when the Node has enough of an allocatable resource.
type ResourceCheck struct {
	// The resource, such as nvidia.com/gpu.
	Name string `json:"name" yaml:"name" jsonschema:"required"`
	// The least that passes.
	Min Quantity `json:"min" yaml:"min"`
}

// NodeConditionCheck passes while a condition of the Node has a status.
type NodeConditionCheck struct {
	// The condition's type.
	Type string `json:"type" yaml:"type" jsonschema:"required"`
	// The status that is healthy.
	Status ConditionStatus `json:"status" yaml:"status"`
}

// DaemonSetCheck passes while a DaemonSet's pod on this node is Ready.
type DaemonSetCheck struct {
	// The DaemonSet, as namespace/name.
	Name string `json:"name" yaml:"name" jsonschema:"required"`
}

// ExecCheck passes when a program exits with 0.
type ExecCheck struct {
	// A program and its arguments. No shell is involved.
	Command []string `json:"command" yaml:"command" jsonschema:"required"`
	// How the outcome is read. With probe, all but exit 0 fails. With node-problem-detector, only exit 1 does, and the rest is unknown.
	ExitCodes ExitCodes `json:"exitCodes" yaml:"exitCodes"`
}

// ExitCodes says how an exec check interprets its program's exit status.
type ExitCodes string

// These are the values of exec.exitCodes.
const (
	ProbeExitCodes    ExitCodes = "probe"
	DetectorExitCodes ExitCodes = "node-problem-detector"
)
