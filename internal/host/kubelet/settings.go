// Package kubelet works out the settings that kubelet will run with, and the
// arguments that nodeinit adds to them. It reads files and uses no network.
package kubelet

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Kubelet's own defaults.
const (
	defaultMaxPods         = 110
	defaultImageGCHigh     = 85
	defaultRootDir         = "/var/lib/kubelet"
	defaultRuntimeEndpoint = "unix:///run/containerd/containerd.sock"
)

// Settings is the part of kubelet's effective configuration that nodeinit
// needs. Paths are absolute.
type Settings struct {
	Taints      []corev1.Taint    `json:"taints,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	MaxPods     int               `json:"maxPods"`
	PodsPerCore int               `json:"podsPerCore,omitempty"`

	// Program is kubelet's binary, as its command line names it.
	Program    string `json:"-"`
	ProviderID string `json:"providerID,omitempty"`

	NodeName            string `json:"nodeName"`
	Kubeconfig          string `json:"kubeconfig,omitempty"`
	BootstrapKubeconfig string `json:"bootstrapKubeconfig,omitempty"`
	RootDir             string `json:"rootDir"`
	StaticPodPath       string `json:"staticPodPath,omitempty"`

	RuntimeEndpoint          string   `json:"runtimeEndpoint"`
	ImageEndpoint            string   `json:"imageEndpoint"` // the runtime's, unless set
	CredentialProviderConfig string   `json:"credentialProviderConfig,omitempty"`
	CredentialProviderBinDir string   `json:"credentialProviderBinDir,omitempty"`
	ImageGCHighPercent       int      `json:"imageGCHighPercent"`
	Eviction                 Eviction `json:"eviction,omitzero"`
	// PullsTuned is true if kubelet has its own setting for the concurrency or the rate of image pulls.
	PullsTuned bool `json:"pullsTuned,omitempty"`

	// Missing lists what kubelet needs to start and does not exist yet.
	Missing []string `json:"missing,omitempty"`
}

// Resolve works out the settings of a kubelet that is started as argv, in this process's working directory. Flags override
// --config-dir, which overrides --config.
//
// With an error, Resolve still returns the settings that it could read. Those are enough to find kubelet's credentials, but
// the taints and maxPods may be wrong.
func Resolve(argv []string) (Settings, error) {
	dir, err := os.Getwd()
	if err != nil {
		dir = "/"
	}
	return resolve(argv, dir)
}

func resolve(argv []string, dir string) (Settings, error) {
	s := Settings{
		MaxPods:            defaultMaxPods,
		ImageGCHighPercent: defaultImageGCHigh,
		RootDir:            defaultRootDir,
		RuntimeEndpoint:    defaultRuntimeEndpoint,
	}
	if len(argv) == 0 {
		return s, errors.New("cannot work out kubelet's settings: its command line is empty")
	}
	at, _ := Program(argv) // Even if a script starts kubelet, the script's flags may name kubelet's credentials.
	argv = argv[at:]
	s.Program = argv[0]
	flags, flagsErr := parseFlags(argv[1:])
	err := errors.Join(
		flagsErr,
		s.readConfig(absolute(dir, flags.last("config")), absolute(dir, flags.last("config-dir"))),
		s.applyFlags(flags),
		checkTaints(s.Taints),
		s.findNodeName(),
	)

	for _, path := range []*string{
		&s.Kubeconfig, &s.BootstrapKubeconfig, &s.RootDir, &s.StaticPodPath,
		&s.CredentialProviderConfig, &s.CredentialProviderBinDir,
	} {
		*path = absolute(dir, *path)
	}
	s.ImageEndpoint = cmp.Or(s.ImageEndpoint, s.RuntimeEndpoint)
	s.Missing = append(s.Missing, missingKubeconfigs(s.Kubeconfig, s.BootstrapKubeconfig)...)
	return s, err
}

func (s *Settings) findNodeName() (err error) {
	if s.NodeName == "" {
		if s.NodeName, err = os.Hostname(); err != nil {
			return fmt.Errorf("cannot find the node's name: %w", err)
		}
	}
	s.NodeName = strings.ToLower(strings.TrimSpace(s.NodeName))
	return nil
}

// missingKubeconfigs returns the paths if none of them exists. One is enough: kubelet writes its kubeconfig from the
// bootstrap kubeconfig, which kubeadm then deletes.
func missingKubeconfigs(paths ...string) (missing []string) {
	for _, path := range paths {
		if path == "" {
			continue
		}
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		missing = append(missing, path)
	}
	return missing
}

func absolute(dir, path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// Capacity returns the pod capacity that the Node reports on a machine with this number of cores.
func (s Settings) Capacity(cores int) int {
	if s.PodsPerCore > 0 {
		return min(s.MaxPods, s.PodsPerCore*cores)
	}
	return s.MaxPods
}
