package kubelet

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/version"
)

// versionTimeout is long because a cloud disk that is restored lazily may not have loaded the binary yet.
const versionTimeout = 8 * time.Second

// Version asks kubelet's binary for its version.
func (s Settings) Version(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, versionTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, s.Program, "--version")
	command.WaitDelay = time.Second
	out, err := command.Output()
	text := strings.TrimSpace(strings.TrimPrefix(string(out), "Kubernetes"))
	if err == nil {
		_, err = version.ParseGeneric(text)
	}
	if err != nil {
		return "", fmt.Errorf("cannot read the output of %s --version: %w", s.Program, err)
	}
	return text, nil
}
