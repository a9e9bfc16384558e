// Package decision turns what was observed and what was saved into what should be true of the node.
//
// It is pure, and only passes data one way: from health to startup, and from both to remediation and the pre-pull.
package decision

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/health"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/prepull"
	"github.com/nodeinit/nodeinit/internal/decision/remediation"
	"github.com/nodeinit/nodeinit/internal/decision/rollout"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// State is what each part has saved. Its JSON is a stored format.
type State struct {
	Phase       api.Phase         `json:"phase,omitempty"`
	Health      health.State      `json:"health,omitzero"`
	Startup     startup.Saved     `json:"startup,omitzero"`
	Remediation remediation.State `json:"remediation,omitzero"`
	Prepull     prepull.Saved     `json:"prepull,omitzero"`
	Rollout     rollout.State     `json:"rollout,omitempty"`
}

// Released reports whether the node has been released in this boot, and the startup taint has not come back.
func (s State) Released() bool { return s.Startup.State == startup.Released }

// AfterReboot returns the part of the state that is still true in the next boot.
func (s State) AfterReboot() State {
	kept := State{Startup: startup.Saved{Machine: s.Startup.Machine}, Prepull: prepull.Saved{Images: s.Prepull.Images}}
	if s.Startup.Machine.UsedBefore() {
		kept.Health, kept.Remediation.Checks = s.Health.AfterReboot(), s.Remediation.Checks
	}
	return kept
}

// forNode forgets what was saved under another node name, as on a disk that was copied from a working node.
func (s State) forNode(name string) State {
	was := s.Startup.Machine.NodeName
	if s.Startup.Machine = s.Startup.Machine.For(name); was != "" && was != s.Startup.Machine.NodeName {
		s.Health.Checks, s.Remediation.Checks = nil, nil
	}
	return s
}

// NeedsContainers reports whether the next decision needs to know which containers are running.
func (s State) NeedsContainers(cfg config.Config) bool {
	return !s.Released() || slices.ContainsFunc(s.checks(cfg), func(c config.Check) bool { return c.DaemonSet != nil })
}

func (s State) checks(cfg config.Config) []config.Check {
	return slices.Concat(cfg.Checks, s.Remediation.ExtraChecks(cfg))
}

// Obstacle says what keeps a DaemonSet off the node, once the node has nodeinit's labels and
// has lost its transient taints. It is "" if nothing does.
func (s State) Obstacle(cfg config.Config, ds *appsv1.DaemonSet, node *corev1.Node) string {
	return scheduling.Obstacle(ds, s.labeled(cfg, node), s.transientTaints(cfg))
}

func (s State) targeting(cfg config.Config, all []*appsv1.DaemonSet, node *corev1.Node) []*appsv1.DaemonSet {
	if node == nil || len(all) == 0 {
		return nil
	}
	return scheduling.Targeting(all, s.labeled(cfg, node), s.transientTaints(cfg))
}

func (s State) labeled(cfg config.Config, node *corev1.Node) *corev1.Node {
	return rollout.Labeled(cfg.RolloutLabels, node, s.Startup.Machine.UsedBefore())
}

func (s State) transientTaints(cfg config.Config) []string {
	return slices.Concat(cfg.Taint.Passing, s.Startup.OwnKeys(cfg))
}

// Decision is what should be true. Next must be on disk before any of the rest is acted on.
type Decision struct {
	Prev, Next State
	Clock      observed.Clock

	Health      health.Verdicts
	Startup     startup.Result
	Remediation remediation.Result
	Prepull     prepull.List
	Labels      rollout.Result
	Taints      Taints
	Probing     Probing
	Reads       Reads
}

// Make decides.
func Make(cfg config.Config, seen *observed.State, prev State, now observed.Instant) *Decision {
	// Until kubelet has run, its name is a guess: a bootstrapper may still change it.
	if seen.Kubelet.Running || seen.Node != nil {
		prev = prev.forNode(seen.Kubelet.NodeName)
	}
	d := &Decision{Prev: prev, Next: prev, Clock: observed.Clock{Now: now}}
	next, clock, targeting := &d.Next, &d.Clock, prev.targeting(cfg, seen.DaemonSets, seen.Node)

	d.Health, next.Health = health.Evaluate(cfg, seen, health.Input{
		DaemonSets: targeting, Checks: prev.checks(cfg), Released: prev.Released(), UsedBefore: prev.Startup.Machine.UsedBefore(),
		ReducedMaxPods: max(prev.Startup.MaxPods, seen.Kubelet.Record.MaxPods), PlannedRestart: prev.Startup.Restarted,
	}, prev.Health, clock)
	d.Startup, next.Startup = startup.Step(cfg, seen, startup.Input{DaemonSets: targeting, Verdicts: d.Health, Working: prev.isWorking(cfg, seen)}, prev.Startup, clock)

	// Until the Node has been seen, this may be a working node that is new only to nodeinit.
	if next.Startup.State != startup.Registering {
		d.Remediation, next.Remediation = remediation.Step(cfg, seen, d.Health.Checks, d.remediationInput(cfg, seen), prev.Remediation, clock)
		if seen.Node != nil {
			d.Labels, next.Rollout = rollout.Step(cfg.RolloutLabels, seen.Node, next.Startup.Machine.UsedBefore(), prev.Rollout, clock)
		}
	}

	kubelet := seen.Kubelet
	asReleased := scheduling.NewNode{MaxPods: kubelet.Capacity, Transient: next.transientTaints(cfg), DaemonSets: targeting}
	if seen.Node != nil {
		asReleased.Node = next.labeled(cfg, seen.Node)
	}
	d.Prepull, next.Prepull = prepull.Step(cfg, seen, prepull.Input{
		Node:         asReleased,
		FromCluster:  targeting,
		FromFiles:    next.targeting(cfg, seen.Files.DaemonSets, cmp.Or(seen.Node, scheduling.Node(kubelet.NodeName, kubelet.Labels, kubelet.Taints))),
		HoldingTaint: d.Startup.HoldingTaint, Checks: d.Health.Checks, Began: next.Startup.Launch.Began, HeldSince: next.Startup.Hold.Since, Released: next.Released(),
	}, prev.Prepull, clock)
	d.Taints, d.Probing = d.mergeTaints(cfg, seen), d.probing(cfg, seen.BootID)
	d.planRequest(seen)
	next.Phase = d.phase(cfg, seen)
	d.Reads = d.reads(cfg, seen)
	return d
}

// remediationInput treats a service that has not come back from a reboot as a failure on a released node, within the disruption
// limit. Holding the node for it instead would let a rolling reboot take a whole fleet out of service.
func (d *Decision) remediationInput(cfg config.Config, seen *observed.State) remediation.Input {
	afterReboot := d.Next.Startup.Cause == startup.Rebooted && !d.Prev.Released()
	in := remediation.Input{
		Released: d.Next.Released(), Observing: d.Startup.Observing, ExcuseAll: d.Startup.ExcusesChecks, ExcuseOptional: afterReboot,
		ExcuseFailing: startup.NodeOverride(seen.Node) == api.OverrideRelease,
	}
	if in.KeepTaint = afterReboot && in.Released; !in.KeepTaint || in.ExcuseAll || d.Startup.Services == nil {
		return in
	}
	for _, ds := range d.Health.DaemonSets {
		if cfg.DaemonSets.Requires(ds.Key) && waits.Has(d.Startup.Services.GivenUp, ds.For) {
			in.NotReady = append(in.NotReady, ds)
		}
	}
	return in
}
