package sim

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/internal/agent"
	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/check"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/host/probe"
	"github.com/nodeinit/nodeinit/internal/images/pull"
	"github.com/nodeinit/nodeinit/internal/kube"
	"github.com/nodeinit/nodeinit/internal/platform"
	"github.com/nodeinit/nodeinit/test/sim/apiserver"
)

// This file connects the real agent to the simulated machine, as agent.OnMachine does to a real one.

const kubeletVersion = "v1.34.3"

// process is one run of nodeinit. To the agent it is also systemd, containerd and every check of the host.
type process struct {
	n        *node
	endpoint *apiserver.Endpoint
	cancel   context.CancelFunc
	// ended is closed when the agent has returned err.
	ended chan struct{}
	err   error

	// These are guarded by the scenario's lock. thawed is nil unless the loop is frozen.
	killed         bool
	thawed         chan struct{}
	kubeletChanged func()
}

// outputs is what nodeinit has told the machine.
type outputs struct {
	mu     sync.Mutex
	log    bytes.Buffer
	status api.Status
	pulls  pull.Want
}

func (o *outputs) Write(line []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.log.Write(line)
}

// start starts the service.
func (n *node) start() {
	n.run(func(ctx context.Context, a *agent.Agent) error {
		err := a.Run(ctx)
		if ctx.Err() == nil {
			n.s.t.Errorf("nodeinit has ended by itself: %v", err)
		}
		return err
	})
}

// stop is systemctl stop: it waits for nodeinit to end.
func (n *node) stop() {
	n.agent.cancel()
	<-n.agent.ended
	n.kill()
}

// kill is SIGKILL: nodeinit sends, saves and starts nothing more.
func (n *node) kill() {
	synctest.Wait()
	p := n.agent
	if p == nil {
		return
	}
	n.s.locked(func() { n.agent, p.killed = nil, true })
	p.endpoint.Close()
	p.cancel()
	p.thaw()
	<-p.ended
}

// restart kills nodeinit, and starts it a second later.
func (n *node) restart() {
	n.kill()
	n.s.pass(time.Second)
	n.start()
}

// freeze holds nodeinit's loop before its next turn, as a starved CPU would.
func (n *node) freeze() (thaw func()) {
	n.s.locked(func() { n.agent.thawed = make(chan struct{}) })
	return n.agent.thaw
}

func (p *process) thaw() {
	p.n.s.locked(func() {
		if p.thawed != nil {
			close(p.thawed)
			p.thawed = nil
		}
	})
}

// uninstall is the part of nodeinit uninstall that changes the cluster.
func (n *node) uninstall(timeout time.Duration) error {
	n.stop()
	defer n.kill()
	p := n.run(func(ctx context.Context, a *agent.Agent) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		_, err := a.Leave(ctx)
		return err
	})
	<-p.ended
	return p.err
}

func (n *node) run(command func(context.Context, *agent.Agent) error) *process {
	ctx, cancel := context.WithCancel(n.s.ctx)
	p := &process{n: n, endpoint: apiserver.Listen(n), cancel: cancel, ended: make(chan struct{})}
	n.s.locked(func() { n.agent = p })
	booted := n.booted
	a := agent.New(agent.Options{
		Config: n.config, Version: "sim", Store: n.store, Log: slog.New(slog.NewTextHandler(&n.seen, nil)),
		Now:         func() observed.Instant { return observed.Instant(time.Since(booted)) },
		Kubelet:     p,
		Credentials: func(string, []string) kube.Credentials { return p.credentials },
		Runtime:     func(context.Context, kubelet.Process, pull.Options) (agent.Runtime, error) { return p, nil },
		Checker:     func(config.Check, check.Cluster) check.Checker { return p },
		Report: func(status api.Status) {
			n.seen.mu.Lock()
			defer n.seen.mu.Unlock()
			n.seen.status = status
		},
		Alive: p.beforeTurn,
	})
	go func() {
		defer close(p.ended)
		p.err = command(ctx, a)
	}()
	return p
}

// beforeTurn ends a killed agent's goroutine, which would otherwise go on to shut down in good order.
func (p *process) beforeTurn() {
	// An event is named after its time, and no two turns share a moment on a real clock.
	time.Sleep(time.Microsecond)
	p.n.s.mu.Lock()
	thawed := p.thawed
	p.n.s.mu.Unlock()
	if thawed != nil {
		<-thawed
	}
	p.n.s.mu.Lock()
	defer p.n.s.mu.Unlock()
	if p.killed {
		runtime.Goexit()
	}
}

func (p *process) credentials() (*rest.Config, error) {
	p.n.s.mu.Lock()
	defer p.n.s.mu.Unlock()
	if !p.n.joined {
		return nil, errNotJoined
	}
	return p.endpoint.Config(apiserver.NodeToken), nil
}

func (p *process) Watch(_ context.Context, changed func()) {
	p.n.s.mu.Lock()
	defer p.n.s.mu.Unlock()
	p.kubeletChanged = changed
}

func (p *process) Seen() host.KubeletState {
	n := p.n
	n.s.mu.Lock()
	defer n.s.mu.Unlock()
	var seen host.KubeletState
	seen.Loaded, seen.Startable, seen.Configured, seen.Record = true, true, n.configured(), n.record
	seen.Process.Settings = kubelet.Settings{NodeName: n.name, Kubeconfig: n.kubeconfig(), RootDir: n.dir}
	if k := n.kubelet; k != nil {
		seen.Running, seen.Hooked, seen.Started, seen.ReducedMaxPods = true, true, observed.Instant(k.started.Sub(n.booted)), k.reducedMaxPods
	} else {
		seen.Down = api.Problem{Reason: "is not running"}
	}
	return seen
}

func (n *node) configured() observed.Configured {
	platforms := platform.OfNode(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: n.labels}, Spec: corev1.NodeSpec{Taints: n.taints}})
	return observed.Configured{
		NodeName: n.name, Labels: n.labels, Taints: n.taints, Capacity: configuredMaxPods,
		Facts: observed.Facts{Platforms: platforms, KubeletVersion: kubeletVersion},
	}
}

func (p *process) Start(ctx context.Context) error {
	if p.Seen().Running {
		return nil
	}
	return p.Restart(ctx)
}

func (p *process) Restart(context.Context) error {
	p.n.s.mu.Lock()
	defer p.n.s.mu.Unlock()
	if !p.killed {
		p.n.startKubelet()
	}
	return nil
}

func (*process) StartContainerd(context.Context) error { return nil }

// startKubelet runs the hook's rules on the state that nodeinit has saved. The hook itself needs kubelet's binary and the real /run.
func (n *node) startKubelet() {
	saved, savedErr := n.store.Load()
	record, recordErr := n.store.Record()
	pods, podsErr := kubelet.Settings{RootDir: n.dir}.PodsOnDisk()
	in := startup.HookInput{Configured: n.configured(), Startable: true, PodsOnDisk: pods, Record: record}
	in.Doubt = errors.Join(savedErr, recordErr, podsErr) != nil
	cfg, _ := n.store.WithClusterConfig(n.config.Config)
	flags := startup.Hook(cfg, in, saved.Startup, observed.Instant(time.Since(n.booted)))
	if n.store.SaveRecord(flags.Record) != nil {
		flags.MaxPods = 0
	}
	n.record = flags.Record
	n.kubelet = &kubeletProcess{started: time.Now(), taint: flags.Taint, reducedMaxPods: flags.MaxPods, admitted: map[types.UID]bool{}}
	n.kubeletStarts++
	poke(n.poked)
	n.tellOfKubelet()
}

// stopKubelet is systemctl stop kubelet. Its containers keep running.
func (n *node) stopKubelet() {
	n.s.locked(func() {
		n.kubelet = nil
		n.tellOfKubelet()
	})
}

func (n *node) tellOfKubelet() {
	if n.agent != nil && n.agent.kubeletChanged != nil {
		n.agent.kubeletChanged()
	}
}

func (p *process) Containers(context.Context) (running []probe.Container, _ error) {
	p.n.s.mu.Lock()
	defer p.n.s.mu.Unlock()
	for uid, c := range p.n.containers {
		running = append(running, probe.Container{ID: c.id, PodUID: string(uid), Name: "main", StartedAt: c.started})
	}
	return running, nil
}

func (p *process) Follow(want pull.Want) {
	p.n.seen.mu.Lock()
	defer p.n.seen.mu.Unlock()
	p.n.seen.pulls = want
}

func (*process) SandboxIP(context.Context, string) (string, error) { return "", nil }
func (*process) Retry()                                            {}
func (*process) Statuses() []api.Pull                              { return nil }

func (p *process) Check(context.Context) error {
	p.n.s.mu.Lock()
	defer p.n.s.mu.Unlock()
	if p.n.failing[aCheck] {
		return errors.New("the test has broken it")
	}
	return nil
}

// status is the report that nodeinit status prints.
func (n *node) status() api.Status {
	n.seen.mu.Lock()
	defer n.seen.mu.Unlock()
	return n.seen.status
}

// wantStatus waits until nodeinit status -o json would print each text.
func (n *node) wantStatus(texts ...string) {
	n.s.t.Helper()
	n.s.eventually("nodeinit's status", func() error {
		text, err := json.Marshal(n.status())
		return errors.Join(err, contains(string(text), texts...))
	})
}

// wantPull waits until nodeinit has asked containerd for the image.
func (n *node) wantPull(image string) {
	n.s.t.Helper()
	n.s.eventually("a pull", func() error {
		n.seen.mu.Lock()
		defer n.seen.mu.Unlock()
		return contains(fmt.Sprint(n.seen.pulls), image)
	})
}
