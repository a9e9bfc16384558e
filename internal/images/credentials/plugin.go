package credentials

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	protocol "k8s.io/kubelet/pkg/apis/credentialprovider/v1"

	"github.com/nodeinit/nodeinit/internal/input"
)

// An answer is a plugin's response: its credentials, which repositories they apply to, and how long they may be cached.
type answer struct {
	entries []entry
	scope   scope
	keep    time.Duration
}

// askPlugin runs a credential provider plugin. Without a service account token, the versions of the exec protocol differ
// only in name.
func askPlugin(ctx context.Context, s Sources, p provider, repo string) (answer, error) {
	if s.ProviderBinDir == "" {
		return answer{}, errors.New("kubelet has no --image-credential-provider-bin-dir")
	}
	request, err := json.Marshal(protocol.CredentialProviderRequest{TypeMeta: metav1.TypeMeta{APIVersion: p.APIVersion, Kind: "CredentialProviderRequest"}, Image: repo})
	if err != nil {
		return answer{}, err
	}
	cmd := exec.CommandContext(ctx, filepath.Join(s.ProviderBinDir, p.Name), p.Args...)
	cmd.Dir = s.WorkDir
	cmd.Env = environment(s.Env, p)
	cmd.Stdin = bytes.NewReader(append(request, '\n'))
	output, err := runGroup(cmd)
	if ctx.Err() != nil {
		return answer{}, context.Cause(ctx)
	} else if err != nil {
		return answer{}, err
	}
	a, err := parseAnswer(output, p)
	if err != nil {
		return answer{}, fmt.Errorf("its answer is not valid: %w", err)
	}
	return a, nil
}

// environment returns kubelet's environment followed by the provider's variables. It removes systemd's notification
// variables, so that a plugin cannot notify systemd in the name of kubelet or nodeinit.
func environment(kubelet []string, p provider) []string {
	if kubelet == nil {
		kubelet = os.Environ()
	}
	env := slices.DeleteFunc(append([]string{}, kubelet...), func(variable string) bool {
		return strings.HasPrefix(variable, "NOTIFY_SOCKET=") || strings.HasPrefix(variable, "WATCHDOG_")
	})
	for _, variable := range p.Env {
		env = append(env, variable.Name+"="+variable.Value)
	}
	return env
}

// runGroup returns a command's output. It kills the whole process group when the command's context ends or
// the output is too long. Stderr is dropped, since a plugin that traces its work prints credentials there.
func runGroup(cmd *exec.Cmd) ([]byte, error) {
	// If the plugin is on a hung mount, this Stat blocks only its own goroutine. A blocked vfork would stop all of nodeinit.
	if _, err := os.Stat(cmd.Path); err != nil {
		return nil, fmt.Errorf("cannot run %s: %w", cmd.Path, input.WithoutPath(err))
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	kill := func() error {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = stdout.Close()        // A process that has left the group may hold the pipe.
		return cmd.Process.Kill() // The plugin itself may have joined another process group.
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = kill
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("cannot run %s: %w", cmd.Path, input.WithoutPath(err))
	}
	output, err := io.ReadAll(io.LimitReader(stdout, maxSize+1))
	if len(output) > maxSize {
		err = errors.New("its answer is longer than 1 MiB")
	}
	if err != nil {
		_ = kill()
		_ = cmd.Wait()
		return nil, err
	}
	if err := cmd.Wait(); err != nil {
		return nil, fmt.Errorf("%s ended with %w; its output may hold a credential, so run it by hand to see why", cmd.Path, err)
	}
	return output, nil
}

func parseAnswer(output []byte, p provider) (answer, error) {
	var response protocol.CredentialProviderResponse
	if err := decodeJSON(output, &response); err != nil {
		return answer{}, err
	}
	if response.Kind != "CredentialProviderResponse" || response.APIVersion != p.APIVersion {
		return answer{}, fmt.Errorf("it must be a CredentialProviderResponse of %s", p.APIVersion)
	}
	if !slices.Contains(scopes, scope(response.CacheKeyType)) {
		return answer{}, errors.New("cacheKeyType: must be Image, Registry or Global")
	}
	logins := map[string]login{}
	for key, auth := range response.Auth {
		logins[key] = login{Username: auth.Username, Password: auth.Password}
	}
	entries, err := entriesOf(logins)
	return answer{entries, scope(response.CacheKeyType), cmp.Or(response.CacheDuration, p.DefaultCacheDuration).Duration}, err
}
