// Package hook runs before each start of kubelet, and adds the startup taint and the reduced maxPods to kubelet's arguments.
//
// The hook is a separate, short-lived process, so that kubelet starts even if the agent hangs. Its rules are in
// decision/startup/hook.go.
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

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/host/systemd"
	"github.com/nodeinit/nodeinit/internal/kube"
	"github.com/nodeinit/nodeinit/internal/state"
)

// agentStartTimeout is how long the hook waits for the agent, which systemd starts together with kubelet.
const agentStartTimeout = 2 * time.Second

// requestTimeout keeps a slow API server, or a slow exec plugin, from delaying kubelet by more than 2 s.
const requestTimeout = 1800 * time.Millisecond

// A Hook runs before each start of kubelet.
type Hook struct {
	Store  state.Store
	Config state.Loaded
	Log    *slog.Logger
	// LoopRuns reports whether the agent is running. Without the agent, nothing would restore a reduced maxPods.
	LoopRuns func() bool
	// Facts is host.AllFacts, except in tests.
	Facts func(ctx context.Context, s kubelet.Settings, unit string) (observed.Facts, error)
	// CheckGrant asks the API server whether the node will be allowed to remove its taint. It uses the credentials that
	// kubelet is about to use.
	CheckGrant func(context.Context, kubelet.Settings) error
	// ClusterConfig reads the text of the ConfigMap that configFrom names, with the same credentials.
	ClusterConfig func(context.Context, kubelet.Settings) (string, error)
	// SetPodCapacity writes the pod capacity to the Node's status, with kubelet's credentials.
	SetPodCapacity func(context.Context, kubelet.Settings, int) error
}

// Run writes the arguments to add to argv, which is kubelet's command line. If Run fails, kubelet starts without them.
func (h Hook) Run(ctx context.Context, argv []string) error {
	if err := checkCommand(argv); err != nil {
		return fmt.Errorf("cannot add to kubelet's arguments: its unit %w", err)
	}
	settings, err := kubelet.Resolve(argv)
	if err != nil {
		// --register-with-taints replaces kubelet's own taints, so the hook cannot add a taint without knowing those.
		return fmt.Errorf("cannot add to kubelet's arguments: %w", err)
	}
	flags, lookupErr := h.decide(ctx, settings, true)
	if err := h.Store.SaveRecord(flags.Record); err != nil {
		lookupErr, flags.MaxPods = errors.Join(lookupErr, err), 0
	}
	if lookupErr != nil {
		h.Log.Warn("maxPods is not reduced", "err", lookupErr)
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
		return withTimeout(ctx, func(ctx context.Context) error {
			return h.SetPodCapacity(ctx, settings, host.Configured(settings).Capacity)
		})
	}
	return nil
}

// checkCommand repeats the generator's check that argv runs kubelet, now that the variables are expanded and the binary
// exists.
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
	flags, _ := h.decide(ctx, settings, false) // After an error, the result has no --max-pods, just as in Run.
	return arguments(settings, flags)
}

// decide gathers the hook's inputs and applies its rules. The error joins everything that could not be read or confirmed;
// maxPods is not reduced if there is any.
func (h Hook) decide(ctx context.Context, settings kubelet.Settings, mayWrite bool) (flags startup.HookResult, lookupErr error) {
	record, recordErr := h.Store.Record()
	pods, podsErr := settings.PodsOnDisk()
	launch := startup.HookInput{Configured: host.Configured(settings), Startable: len(settings.Missing) == 0, PodsOnDisk: pods, Record: record}
	lookupErr = errors.Join(h.Config.Err, recordErr, podsErr)
	cfg, _ := h.Store.WithClusterConfig(h.Config.Config)
	// The ConfigMap may set the mode, and has not been read yet. Assume enforce until then, because that mode needs the most
	// inputs.
	readsConfig := mayWrite && cfg.ConfigFrom.ConfigMap != "" && record.FirstStart == 0 && launch.Startable
	if readsConfig {
		cfg.Mode = config.Enforce
	}
	var saved state.Saved
	decide := func() {
		var err error
		saved, err = h.Store.Load()
		lookupErr = errors.Join(lookupErr, err)
		launch.Doubt = lookupErr != nil
		flags = startup.Hook(cfg, launch, saved.Startup, host.Now())
	}
	decide()

	// The first decision shows which slow lookups could change the result. Only those run, and they run concurrently.
	var lookups sync.WaitGroup
	if startup.AsksForGrant(cfg, launch, saved.Startup, host.Now()) {
		lookups.Go(func() { launch.Record.Grant = h.askForGrant(ctx, settings) })
	}
	fromCluster := cfg
	if readsConfig {
		lookups.Go(func() { fromCluster = h.readClusterConfig(ctx, settings) })
	}
	if flags.MaxPods > 0 && record.MaxPods == 0 {
		launch.Facts, lookupErr = h.Facts(ctx, settings, h.Config.Kubelet.Unit)
		lookupErr = errors.Join(lookupErr, h.awaitAgent(ctx))
	}
	lookups.Wait()
	if cfg = fromCluster; cfg.Mode == config.Observe {
		launch.Record.Grant = record.Grant
	}
	decide()
	flags.Record.NodeName = settings.NodeName
	return flags, lookupErr
}

// readClusterConfig returns the config whose mode applies. It saves a copy of a valid ConfigMap, which the agent reads too,
// so that the hook and the agent agree on the mode.
func (h Hook) readClusterConfig(ctx context.Context, settings kubelet.Settings) config.Config {
	file := h.Config.Config
	var bad atomic.Bool
	_ = withTimeout(ctx, func(ctx context.Context) error { // Without an answer, the last saved copy applies, or else the file.
		text, err := h.ClusterConfig(ctx, settings)
		if _, invalid := file.WithCluster([]byte(text)); invalid != nil {
			bad.Store(err == nil || errors.Is(err, kube.ErrNoConfig))
			return invalid
		}
		return h.Store.KeepClusterConfig(file.ConfigFrom.ConfigMap, text)
	})
	cfg, found := h.Store.WithClusterConfig(file)
	// The intended mode is unknown, so the node is held, just as with an invalid config file.
	if !found && bad.Load() {
		cfg.Mode = config.Enforce
	}
	return cfg
}

func (h Hook) askForGrant(ctx context.Context, settings kubelet.Settings) observed.Grant {
	asked := host.Now()
	err := withTimeout(ctx, func(ctx context.Context) error { return h.CheckGrant(ctx, settings) })
	grant := observed.Grant{Asked: asked, Found: err == nil, Unanswered: errors.Is(err, errNoAnswer)}
	if missing, ok := errors.AsType[*kube.Error](err); ok && errors.Is(err, kube.ErrNoGrant) {
		grant.Missing = api.Problem{Reason: missing.Reason, Fix: missing.Fix}
	}
	return grant
}

var errNoAnswer = fmt.Errorf("the API server has not answered within %s", requestTimeout)

// withTimeout bounds a request that kubelet's start waits for. A context is not enough, because client-go runs an exec
// plugin with no deadline.
func withTimeout(ctx context.Context, request func(context.Context) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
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

func (h Hook) awaitAgent(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, agentStartTimeout)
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

// OnMachine returns the Hook for this machine. env is kubelet's environment; nil stands for nodeinit's own.
func OnMachine(m host.Machine, cfg state.Loaded, env []string) Hook {
	client := func(s kubelet.Settings, kubeconfig string) *kube.Client {
		return kube.New(s.NodeName, m.Credentials(kubeconfig, env), kube.NewRateLimit())
	}
	startupClient := func(s kubelet.Settings) *kube.Client {
		// Like kubelet, use the bootstrap kubeconfig if the regular kubeconfig is not usable yet.
		if _, err := m.Credentials(s.Kubeconfig, env)(); err != nil {
			return client(s, s.BootstrapKubeconfig)
		}
		return client(s, s.Kubeconfig)
	}
	return Hook{
		Store: m.Store, Config: cfg, Log: m.Log, LoopRuns: m.Running, Facts: host.AllFacts,
		CheckGrant: func(ctx context.Context, s kubelet.Settings) error {
			return startupClient(s).CheckGrant(ctx, cfg.Taint)
		},
		ClusterConfig: func(ctx context.Context, s kubelet.Settings) (string, error) {
			return startupClient(s).ClusterConfig(ctx, cfg.ConfigFrom.ConfigMap)
		},
		SetPodCapacity: func(ctx context.Context, s kubelet.Settings, pods int) error {
			return client(s, s.Kubeconfig).SetPodCapacity(ctx, pods)
		},
	}
}
