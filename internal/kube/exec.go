package kube

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"k8s.io/client-go/tools/clientcmd/api"
)

// runAsKubelet makes a kubeconfig's exec plugin see kubelet's environment, and be found on kubelet's PATH.
func runAsKubelet(plugin *api.ExecConfig, env []string) {
	var variables []api.ExecEnvVar
	// client-go starts from this process's environment, and can only add to that. The last value of a name wins.
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		variables = append(variables, api.ExecEnvVar{Name: name})
	}
	var path string
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		if variables = append(variables, api.ExecEnvVar{Name: name, Value: value}); name == "PATH" {
			path = value
		}
	}
	plugin.Env = append(variables, plugin.Env...)

	if strings.Contains(plugin.Command, "/") {
		return
	}
	for _, dir := range filepath.SplitList(path) {
		if program, err := exec.LookPath(filepath.Join("/", dir, plugin.Command)); err == nil {
			plugin.Command = program
			return
		}
	}
}
