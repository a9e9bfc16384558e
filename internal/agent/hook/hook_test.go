package hook

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/prepull"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/images/pull"
	"github.com/nodeinit/nodeinit/internal/kube"
	"github.com/nodeinit/nodeinit/internal/state"
)

func TestTheHookReducesMaxPodsOnlyWithoutDoubt(t *testing.T) {
	write := func(path, content string) {
		if err := state.WriteFile(path, []byte(content), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	for name, c := range map[string]struct {
		change  func(*Hook, kubelet.Settings)
		reduces bool
	}{
		"a new node":           {func(*Hook, kubelet.Settings) {}, true},
		"an unreadable config": {func(h *Hook, _ kubelet.Settings) { h.Config.Err = errors.New("broken") }, false},
		"unreadable state":     {func(h *Hook, _ kubelet.Settings) { write(filepath.Join(h.Store.RunDir, "state.json"), "{") }, false},
		"an unreadable record": {func(h *Hook, _ kubelet.Settings) { write(filepath.Join(h.Store.RunDir, "kubelet.json"), "{") }, false},
		"no service":           {func(h *Hook, _ kubelet.Settings) { h.LoopRuns = func() bool { return false } }, false},
		"no version":           {func(_ *Hook, s kubelet.Settings) { _ = os.Remove(s.Program) }, false},
		"kubelet 1.35.1":       {func(_ *Hook, s kubelet.Settings) { write(s.Program, "#!/bin/sh\necho Kubernetes v1.35.1") }, false},
		"a pod on disk": {func(_ *Hook, s kubelet.Settings) {
			write(filepath.Join(s.RootDir, "pods", "8a1f3c52-6f0e-4d7b-9a51-0c2d4e6f8a10", "etc-hosts"), "")
		}, false},
	} {
		dir := t.TempDir()
		settings := kubelet.Settings{Program: filepath.Join(dir, "kubelet"), RootDir: dir, MaxPods: 110, NodeName: "n1"}
		write(settings.Program, "#!/bin/sh\necho Kubernetes v1.34.3")
		hook := Hook{Store: state.Store{RunDir: dir + "/run", LibDir: dir + "/lib"}, Config: state.Loaded{Config: config.Default()}, LoopRuns: func() bool { return true }}
		hook.CheckGrant = func(context.Context, kubelet.Settings) error { return nil }
		hook.Facts = func(ctx context.Context, s kubelet.Settings, _ string) (facts observed.Facts, err error) {
			facts.KubeletVersion, err = s.Version(ctx)
			return facts, err
		}
		hook.Config.MaxPods.Startup = 9 // With auto, the result would depend on whether this machine is on EC2.
		c.change(&hook, settings)
		var args string
		// The fake clock skips the wait for an agent that never starts.
		synctest.Test(t, func(t *testing.T) { args = strings.Join(hook.Preview(t.Context(), settings), " ") })
		if !strings.Contains(args, api.DefaultTaintKey) || strings.Contains(args, "--max-pods=9") != c.reduces || strings.Contains(args, "--serialize-image-pulls") != (c.reduces || name == "kubelet 1.35.1") {
			t.Errorf("%s: got %s", name, args)
		}
	}
}

func TestOnlyAClearNoLeavesTheTaintOut(t *testing.T) {
	for name, c := range map[string]struct {
		err   error
		takes time.Duration
		taint bool
	}{
		"yes":                       {nil, 0, true},
		"no":                        {&kube.Error{Reason: "there is none", Err: kube.ErrNoGrant}, time.Second, false},
		"an error":                  {errors.New("connection refused"), 0, true},
		"an exec plugin that hangs": {&kube.Error{Reason: "there is none", Err: kube.ErrNoGrant}, time.Hour, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			dir, began := t.TempDir(), time.Now()
			hook := Hook{Store: state.Store{RunDir: dir, LibDir: dir}, Config: state.Loaded{Config: config.Default()}}
			hook.Config.MaxPods.Startup = config.NoReduction
			hook.CheckGrant = func(context.Context, kubelet.Settings) error {
				time.Sleep(c.takes)
				return c.err
			}
			args := strings.Join(hook.Preview(t.Context(), kubelet.Settings{RootDir: dir}), " ")
			if strings.Contains(args, api.DefaultTaintKey) != c.taint || time.Since(began) >= 2*time.Second {
				t.Errorf("%s: got %q after %s", name, args, time.Since(began))
			}
			time.Sleep(c.takes)
		})
	}
}

func TestPullsUseKubeletsCredentialProvidersFirst(t *testing.T) {
	images := config.Images{CredentialProviders: config.CredentialProviders{Config: "/ours", BinDir: "/our/bin"}}
	process := kubelet.Process{Env: []string{"HOME=/home/kubelet"}, Settings: kubelet.Settings{CredentialProviderConfig: "/kubelets"}}
	if got := pull.NewWant(prepull.List{}, images, process).Credentials; got.ProviderConfig != "/kubelets" || got.ProviderBinDir != "/our/bin" || got.Home != "/home/kubelet" {
		t.Errorf("got %+v", got)
	}
}
