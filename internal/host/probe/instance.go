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
	// spec stays as first seen: the API lets nobody change a pod's probes, hooks or ports.
	spec *corev1.Container
	ctx  context.Context
	stop context.CancelFunc
	// starting ends once the container has started, or with ctx.
	starting    context.Context
	endStarting context.CancelFunc
	// sandboxIP belongs to the goroutine that probes.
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
	if spec.StartupProbe == nil && !hooked(spec) {
		in.start()
	}
	return in
}

// follow takes kubelet's word that the container has started: a startup probe that has passed may never pass again.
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

// run makes all of an instance's attempts, so that no two overlap.
func (p *Prober) run(in *instance) {
	// Only kubelet knows when a postStart hook has ended, and it probes nothing before.
	if probe := in.spec.StartupProbe; runnable(probe) && !hooked(in.spec) {
		p.repeat(in.starting, in, probe, func(bool) { in.start() })
	}
	<-in.starting.Done()
	if probe := in.spec.ReadinessProbe; runnable(probe) {
		p.repeat(in.ctx, in, probe, func(passing bool) { in.passing = passing })
	}
}

// repeat probes until ctx ends. It calls turned, under the lock, each time the verdict turns; the first turn is to passing.
func (p *Prober) repeat(ctx context.Context, in *instance, probe *corev1.Probe, turned func(passing bool)) {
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
			p.update(func() { turned(passing) })
		}
		wait = max(interval-time.Since(began), rest)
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

// podIP is never empty without an error: an empty host would mean this machine.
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
		// Of a dual-stack pod's addresses kubelet probes the one in the node's family, which the runtime may not list first.
		if ip = ""; statusOf(pod, in.ID) != nil {
			ip = pod.Status.PodIP
		}
	}
	if ip == "" {
		return "", errors.New("cannot probe a pod whose address is not known yet")
	}
	return ip, nil
}
