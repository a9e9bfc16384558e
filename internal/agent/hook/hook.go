// Package hook runs before each start of kubelet, and adds the startup taint and the reduced maxPods to its arguments.
//
// It is a short-lived process of its own, so that kubelet starts even if the agent hangs. The rules are in decision/startup/hook.go.
package hook

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nodeinit/nodeinit/internal/agent/state"
	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/host/systemd"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// loopStart is how long the hook waits for a nodeinit that systemd starts together with kubelet.
const loopStart = 2 * time.Second

// grantTimeout keeps a slow API server, or a slow exec plugin, from delaying kubelet by more than 2 s.
const grantTimeout = 1800 * time.Millisecond

// A Hook runs before each start of kubelet.
type Hook struct {
	Store  state.Store
	Config state.Loaded
	Log    *slog.Logger
	// LoopRuns reports whether a nodeinit is running, which could restore maxPods in time.
	LoopRuns func() bool
	// Facts is AllFacts.
	Facts func(ctx context.Context, s kubelet.Settings, unit string) (observed.Facts, error)
	// CheckGrant asks the API server with the credentials that such a kubelet is about to use.
	CheckGrant func(context.Context, kubelet.Settings) error
	// ClusterConfig reads the text of the ConfigMap that configFrom names, in the same way.
	ClusterConfig func(context.Context, kubelet.Settings) (string, error)
	// SetPodCapacity writes to the Node's status, as that kubelet.
	SetPodCapacity func(context.Context, kubelet.Settings, int) error
}

// Run writes the arguments to add to argv, which is kubelet's command line. If it fails, kubelet starts without them.
func (h Hook) Run(ctx context.Context, argv []string) error {
	if err := checkCommand(argv); err != nil {
		return fmt.Errorf("cannot add to kubelet's arguments: its unit %w", err)
	}
	settings, err := kubelet.Resolve(argv)
	if err != nil {
		// A taint flag replaces kubelet's own taints, so they must be known.
		return fmt.Errorf("cannot add to kubelet's arguments: %w", err)
	}
	flags, doubt := h.decide(ctx, settings, true)
	if err := h.Store.SaveRecord(flags.Record); err != nil {
		doubt, flags.MaxPods = errors.Join(doubt, err), 0
	}
	if doubt != nil {
		h.Log.Warn("maxPods is not reduced", "err", doubt)
	}

	if missing := flags.Record.Grant.Missing; missing.Reason != "" && flags.Taint == nil {
		h.Log.Warn("kubelet gets no startup taint, since nothing could remove it", "reason", missing.Reason, "fix", missing.Fix)
	}

	args := arguments(settings, flags)
	if err := state.WriteFile(systemd.EnvFile, kubelet.EnvFile(args), 0o644); err != nil {
		return err
	}
	h.Log.Info("kubelet's arguments extended", "added", args)
	if flags.CorrectNode && !flags.Record.Grant.Unanswered {
		return briefly(ctx, func(ctx context.Context) error {
			return h.SetPodCapacity(ctx, settings, host.Configured(settings).Capacity)
		})
	}
	return nil
}

// checkCommand repeats what the generator has checked, now that the variables have their values and the binary exists.
func checkCommand(argv []string) error {
	at, err := kubelet.Program(argv)
	if err != nil {
		return err
	}
	path, err := exec.LookPath(argv[at])
	if err != nil {
		return fmt.Errorf("names a program that cannot be found: %w", err)
	}
	return kubelet.CheckBinary(path)
}

// Preview returns the arguments that Run would add now.
func (h Hook) Preview(ctx context.Context, settings kubelet.Settings) []string {
	flags, _ := h.decide(ctx, settings, false) // Doubt shows as a missing --max-pods.
	return arguments(settings, flags)
}

func (h Hook) decide(ctx context.Context, settings kubelet.Settings, mayWrite bool) (flags startup.HookResult, doubt error) {
	record, recordErr := h.Store.Record()
	pods, podsErr := settings.PodsOnDisk()
	launch := startup.HookInput{Configured: host.Configured(settings), Startable: len(settings.Missing) == 0, PodsOnDisk: pods, Record: record}
	doubt = errors.Join(h.Config.Err, recordErr, podsErr)
	cfg, _ := h.Store.WithClusterConfig(h.Config.Config)
	// Until the ConfigMap has been read, the hook prepares for the mode that needs the most.
	readsConfig := mayWrite && cfg.ConfigFrom.ConfigMap != "" && record.FirstStart == 0 && launch.Startable
	if readsConfig {
		cfg.Mode = config.Enforce
	}
	var saved state.Saved
	decide := func() {
		var err error
		saved, err = h.Store.Load()
		doubt = errors.Join(doubt, err)
		launch.Doubt = doubt != nil
		flags = startup.Hook(cfg, launch, saved.Startup, host.Now())
	}
	decide()

	// What takes time is asked only if it could change the result, and side by side.
	var asking sync.WaitGroup
	if startup.AsksForGrant(cfg, launch, saved.Startup, host.Now()) {
		asking.Go(func() { launch.Record.Grant = h.askForGrant(ctx, settings) })
	}
	fromCluster := cfg
	if readsConfig {
		asking.Go(func() { fromCluster = h.readClusterConfig(ctx, settings) })
	}
	if flags.MaxPods > 0 && record.MaxPods == 0 {
		launch.Facts, doubt = h.Facts(ctx, settings, h.Config.Kubelet.Unit)
		doubt = errors.Join(doubt, h.awaitLoop(ctx))
	}
	asking.Wait()
	if cfg = fromCluster; cfg.Mode == config.Observe {
		launch.Record.Grant = record.Grant
	}
	decide()
	flags.Record.NodeName = settings.NodeName
	return flags, doubt
}

// readClusterConfig returns the config whose mode counts. It keeps a copy of a good one, by which the service goes, so that the two agree.
func (h Hook) readClusterConfig(ctx context.Context, settings kubelet.Settings) config.Config {
	file := h.Config.Config
	var bad atomic.Bool
	_ = briefly(ctx, func(ctx context.Context) error { // With no answer, the last good one counts, or else the file.
		text, err := h.ClusterConfig(ctx, settings)
		if _, invalid := file.WithCluster([]byte(text)); invalid != nil {
			bad.Store(err == nil || errors.Is(err, kube.ErrNoConfig))
			return invalid
		}
		return h.Store.KeepClusterConfig(file.ConfigFrom.ConfigMap, text)
	})
	cfg, found := h.Store.WithClusterConfig(file)
	// As with a bad file, the mode that was meant is not known.
	if !found && bad.Load() {
		cfg.Mode = config.Enforce
	}
	return cfg
}

func (h Hook) askForGrant(ctx context.Context, settings kubelet.Settings) observed.Grant {
	asked := host.Now()
	err := briefly(ctx, func(ctx context.Context) error { return h.CheckGrant(ctx, settings) })
	grant := observed.Grant{Asked: asked, Found: err == nil, Unanswered: errors.Is(err, errNoAnswer)}
	if missing, ok := errors.AsType[*kube.Error](err); ok && errors.Is(err, kube.ErrNoGrant) {
		grant.Missing = api.Problem{Reason: missing.Reason, Fix: missing.Fix}
	}
	return grant
}

var errNoAnswer = fmt.Errorf("the API server has not answered within %s", grantTimeout)

// briefly bounds a request that kubelet's start waits for. A context is not enough: client-go runs an exec plugin with no deadline.
func briefly(ctx context.Context, request func(context.Context) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, grantTimeout)
	defer cancel()
	answer := make(chan error, 1)
	go func() { answer <- request(ctx) }()
	select {
	case err = <-answer:
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return errNoAnswer
	}
	return err
}

func (h Hook) awaitLoop(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, loopStart)
	defer cancel()
	for !h.LoopRuns() {
		if !background.Sleep(ctx, 10*time.Millisecond) {
			return errors.New("nodeinit is not running; see systemctl status nodeinit")
		}
	}
	return nil
}

func arguments(settings kubelet.Settings, flags startup.HookResult) []string {
	args := kubelet.Args(settings, flags.Taint, flags.MaxPods)
	if flags.ParallelPulls {
		args = append(args, kubelet.ParallelPullArgs(settings)...)
	}
	return args
}

// OnMachine is for a kubelet with this environment. A nil env stands for nodeinit's own.
func OnMachine(m host.Machine, cfg state.Loaded, env []string) Hook {
	client := func(s kubelet.Settings, kubeconfig string) *kube.Client {
		return kube.New(s.NodeName, m.Credentials(kubeconfig, env), kube.NewRateLimit())
	}
	first := func(s kubelet.Settings) *kube.Client {
		// Kubelet falls back on the bootstrap kubeconfig in the same way.
		if _, err := m.Credentials(s.Kubeconfig, env)(); err != nil {
			return client(s, s.BootstrapKubeconfig)
		}
		return client(s, s.Kubeconfig)
	}
	return Hook{
		Store: m.Store, Config: cfg, Log: m.Log, LoopRuns: m.Running, Facts: host.AllFacts,
		CheckGrant: func(ctx context.Context, s kubelet.Settings) error { return first(s).CheckGrant(ctx, cfg.Taint) },
		ClusterConfig: func(ctx context.Context, s kubelet.Settings) (string, error) {
			return first(s).ClusterConfig(ctx, cfg.ConfigFrom.ConfigMap)
		},
		SetPodCapacity: func(ctx context.Context, s kubelet.Settings, pods int) error {
			return client(s, s.Kubeconfig).SetPodCapacity(ctx, pods)
		},
	}
}
