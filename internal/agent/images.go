package agent

import (
	"context"
	"errors"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/prepull"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/probe"
	"github.com/nodeinit/nodeinit/internal/images/pull"
	"github.com/nodeinit/nodeinit/internal/images/specs"
)

// Runtime is containerd, with a puller.
type Runtime interface {
	probe.Runtime

	Follow(pull.Want)
	Retry()
	Statuses() []api.Pull
}

// podFiles are read when nodeinit starts, and again when kubelet does: a bootstrapper will have written its own by then.
type podFiles struct {
	observed.Files
	err error
	// staticPath and firstStart are kubelet's, as they were at the last reading.
	staticPath string
	firstStart observed.Instant
	read       bool
}

func (a *Agent) observeFiles(k host.KubeletState) observed.Files {
	f, staticPath := &a.files, k.Process.Settings.StaticPodPath
	if f.read && f.staticPath == staticPath && f.firstStart == k.Record.FirstStart {
		return f.Files
	}
	set, setErr := specs.Read(nil, a.Config.Images.Manifests...)
	static, staticErr := specs.StaticPods(staticPath)
	*f = podFiles{observed.Files{DaemonSets: set.DaemonSets, StaticPods: append(static, set.Pods...)}, errors.Join(setErr, staticErr), staticPath, k.Record.FirstStart, true}
	if f.err != nil {
		a.Log.Warn("some images may not be pre-pulled", "err", f.err)
	}
	return f.Files
}

func (a *Agent) applyPulls(list prepull.List) {
	if !a.uninstalling {
		a.runtime.Follow(pull.NewWant(list, a.Config.Images, a.Kubelet.Seen().Process))
	}
}

// applyContainerd tries once to start containerd. If that fails, the pre-pull only begins later.
func (a *Agent) applyContainerd(ctx context.Context, t Turn) {
	switch why := t.Seen.Kubelet.Containerd.NotFinal; {
	case a.containerdSettled:
	case t.Prepull.StartContainerd:
		a.containerdSettled = true
		if err := a.Kubelet.StartContainerd(ctx); err != nil {
			a.Log.Warn("containerd is not started", "err", err)
		} else {
			a.Log.Info("containerd started, for the pre-pull")
		}
	case why != "" && a.Config.Images.StartContainerd == config.StartAuto:
		a.containerdSettled = true
		a.Log.Info("the pre-pull waits for nodeadm to start containerd", "reason", why)
	}
}

func (a *Agent) observeImages() map[string]observed.Source {
	images := map[string]observed.Source{}
	for _, pull := range a.runtime.Statuses() {
		images[pull.Image] = observed.Source{Current: pull.State == api.Pulled && !pull.LayersOnly || pull.State == api.PullPresent, Problem: api.Problem{Reason: pull.Error}}
	}
	return images
}

// noRuntime stands for a runtime whose endpoint nodeinit cannot use.
type noRuntime struct{ err error }

func (r noRuntime) Containers(context.Context) ([]probe.Container, error) { return nil, r.err }
func (r noRuntime) SandboxIP(context.Context, string) (string, error)     { return "", r.err }
func (noRuntime) Follow(pull.Want)                                        {}
func (noRuntime) Retry()                                                  {}
func (noRuntime) Statuses() []api.Pull                                    { return nil }
