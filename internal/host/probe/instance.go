package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// An instance is one run of a container, and what its probes have shown.
type instance struct {
	Container
	// spec is never updated, because a pod's probes, hooks and ports are immutable.
	spec *corev1.Container
	ctx  context.Context
	stop context.CancelFunc
	// starting is cancelled once the container has passed its startup probe, or when ctx ends.
	starting    context.Context
	endStarting context.CancelFunc
	// sandboxIP is used only by the goroutine that probes, so it needs no lock.
	sandboxIP string

	// The Prober's lock guards the rest.
	pod              *corev1.Pod
	started, passing bool
}

func newInstance(ctx context.Context, running Container, spec *corev1.Container) *instance {
	in := &instance{Container: running, spec: spec}
	if in.StartedAt.IsZero() {
		in.StartedAt = time.Now()
	}
	in.ctx, in.stop = context.WithCancel(ctx)
	in.starting, in.endStarting = context.WithCancel(in.ctx)
	if spec.StartupProbe == nil && !hasPostStart(spec) {
		in.start()
	}
	return in
}

// follow stores the latest pod. It trusts kubelet's status if that shows the container as started, because a startup probe
// that has passed once may never pass again.
func (in *instance) follow(pod *corev1.Pod) {
	in.pod = pod
	if status := statusOf(pod, in.ID); status != nil && status.Started != nil && *status.Started {
		in.start()
	}
}

func (in *instance) start() {
	in.started = true
	in.endStarting()
}

func (in *instance) ready() bool {
	switch probe := in.spec.ReadinessProbe; {
	case !in.started:
		return false
	case probe == nil:
		return true
	case runnable(probe):
		return in.passing
	}
	status := statusOf(in.pod, in.ID)
	return status != nil && status.Ready
}

// run makes all of an instance's attempts in one goroutine, so that they never overlap.
func (p *Prober) run(in *instance) {
	// Only kubelet knows when a postStart hook has ended, and it runs no probe before that. So such a container waits for
	// kubelet's status.
	if probe := in.spec.StartupProbe; runnable(probe) && !hasPostStart(in.spec) {
		p.repeat(in.starting, in, probe, func(bool) { in.start() })
	}
	<-in.starting.Done()
	if probe := in.spec.ReadinessProbe; runnable(probe) {
		p.repeat(in.ctx, in, probe, func(passing bool) { in.passing = passing })
	}
}

// repeat probes until ctx ends. It calls onChange, with p.mu held, each time the verdict changes. The verdict starts as
// failing.
func (p *Prober) repeat(ctx context.Context, in *instance, probe *corev1.Probe, onChange func(passing bool)) {
	delay := time.Duration(probe.InitialDelaySeconds) * time.Second
	threshold := max(probe.SuccessThreshold, 1)
	var passes int32
	// A new node's clock may be set back, which puts StartedAt in the future.
	for wait := min(delay, time.Until(in.StartedAt.Add(delay))); sleep(ctx, wait); {
		began, wasPassing := time.Now(), passes == threshold
		if p.try(ctx, in, probe) == nil {
			passes = min(passes+1, threshold)
		} else {
			passes = 0
		}
		if passing := passes == threshold; passing != wasPassing {
			p.update(func() { onChange(passing) })
		}
		wait = max(interval-time.Since(began), minPause)
	}
}

func (p *Prober) try(ctx context.Context, in *instance, probe *corev1.Probe) error {
	host, port := endpointOf(probe)
	number, err := portNumber(port, in.spec)
	if err == nil && host == "" {
		host, err = p.podIP(ctx, in)
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(max(probe.TimeoutSeconds, 1))*time.Second)
	defer cancel()
	return p.attempt(ctx, target{probe, host, number})
}

// podIP returns the pod's address. It never returns "" without an error, because dialing an empty host would probe the node
// itself.
func (p *Prober) podIP(ctx context.Context, in *instance) (string, error) {
	p.mu.Lock()
	pod, runtime := in.pod, p.runtime
	p.mu.Unlock()
	if !pod.Spec.HostNetwork && in.sandboxIP == "" {
		ctx, cancel := context.WithTimeout(ctx, runtimeTimeout)
		defer cancel()
		ip, err := runtime.SandboxIP(ctx, in.SandboxID)
		if err != nil {
			return "", fmt.Errorf("cannot learn the address of pod %s: %w", pod.Name, err)
		}
		in.sandboxIP = ip
	}
	ip := in.sandboxIP
	switch {
	case pod.Spec.HostNetwork:
		ip = cmp.Or(pod.Status.PodIP, pod.Status.HostIP)
	case otherFamily(ip, pod.Status.HostIP):
		// For a dual-stack pod, kubelet probes the address in the node's IP family, which the runtime may not list first.
		if ip = ""; statusOf(pod, in.ID) != nil {
			ip = pod.Status.PodIP
		}
	}
	if ip == "" {
		return "", errors.New("cannot probe a pod whose address is not known yet")
	}
	return ip, nil
}
