package startup

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/health"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
	"github.com/nodeinit/nodeinit/internal/platform"
)

// Services is how the node's services stand against the release.
type Services struct {
	// Pass says that the services no longer hold the node: they are healthy, or Waiver says why they need not be.
	Pass   bool
	Waiver Waiver
	// The release goes ahead without these: GivenUp have passed deadline.optional, and Waived are covered by Waiver.
	GivenUp, Waived []waits.Wait
	// The release does not wait for these DaemonSets either: Intolerant do not tolerate the
	// taint, and Skipped are required but do not target the node.
	Intolerant, Skipped []string
	// Stuck says that deadline.required has passed, and that a required thing in Unmet, or
	// the permission to remove the taint, is still missing.
	Stuck bool
	Unmet []waits.Wait

	// Devices are those that kubelet's restart has withdrawn, and that are neither back nor given up.
	Devices []waits.Wait
}

// An awaited thing is one that does not pass.
type awaited struct {
	waits.Wait
	// optional says that the wait is given up at deadline.optional.
	optional bool
	// behind is another party's transient taint, under which the thing may be unable to start.
	behind *corev1.Taint
	// daemonSet is set if the thing is a DaemonSet.
	daemonSet *health.DaemonSetVerdict
}

func (s *step) servicesPass() bool { return s.result.Services.Pass }

func (s *step) serviceWaits() []waits.Wait {
	if s.servicesPass() {
		return nil
	}
	return s.result.Services.Unmet
}

// judgeServices applies the deadlines to all that does not pass. It runs once in a Step, when the cause of the hold is settled.
func (s *step) judgeServices() {
	s.result.Services = &Services{}
	s.applyDeadlines(slices.Concat(s.awaitHost(), s.awaitNode(), s.awaitDaemonSets(), s.awaitImages(), s.awaitChecks()))
	if s.servicesPass() && s.verdicts.ShowsMaxPods && s.seen.Kubelet.ReducedMaxPods == 0 {
		s.judgeDevices()
	}
}

// judgeDevices waits for the devices. It runs only after kubelet's last restart, since each restart withdraws them again.
func (s *step) judgeDevices() {
	services := s.result.Services
	var missing []awaited
	for _, device := range s.verdicts.Devices {
		switch {
		case device.Passes():
		case services.Waiver != NoWaiver:
			services.Waived = append(slices.Clip(services.Waived), device.Wait)
		default:
			missing = append(missing, awaited{Wait: device.Wait, optional: true})
		}
	}
	services.Devices = s.giveUp(missing)
}

func (s *step) awaitHost() (all []awaited) {
	if s.seen.Config != (api.Problem{}) {
		all = append(all, awaited{Wait: waits.Wait{For: waits.Config.ID(), Reason: waits.From(s.seen.Config)}})
	}
	// nodeinit's own restart of kubelet is no failure.
	if !s.seen.Kubelet.Running && (!s.Restarted || s.seen.Node == nil) {
		all = append(all, awaited{Wait: s.kubeletWait()})
	}
	return all
}

func (s *step) awaitNode() (all []awaited) {
	node := s.seen.Node
	if !s.verdicts.Node.Passes() && (node != nil || s.seen.Kubelet.Running) {
		all = append(all, awaited{Wait: s.verdicts.Node.Wait})
	}
	if node == nil || !s.seen.NodeSource.Current {
		return all
	}
	add := func(id waits.ID, code waits.Code, optional bool, behind *corev1.Taint) {
		all = append(all, awaited{Wait: waits.Wait{For: id, Reason: waits.Reason{Code: code}}, optional: optional, behind: behind})
	}
	// A new node must not open without the checks that its config may have.
	if from := s.seen.ClusterConfig; s.cfg.ConfigFrom.ConfigMap != "" && !from.InForce {
		all = append(all, awaited{Wait: waits.Wait{For: waits.ClusterConfig.ID(), Reason: waits.FromSource(from.Problem)}, optional: s.usedBefore()})
	}
	for _, label := range s.cfg.RolloutLabels {
		if value, set := node.Labels[label.Key]; !s.usedBefore() && (!set || value != label.Value) {
			add(waits.Label.Of(label.Key), waits.LabelNotSet, true, nil)
		}
	}
	// A controller adds labels when it removes such a taint, and those labels decide which DaemonSets target the node.
	registration := s.seen.Kubelet.Platforms.Registration()
	switch taint := s.othersTaint(func(t corev1.Taint) bool {
		return scheduling.AwaitsSetUp(t) && (registration == nil || t.Key != registration.Taint)
	}); {
	case taint == nil:
	case taint.Key == platform.CloudProviderTaint:
		add(waits.CloudProvider.ID(), waits.CloudNotInitialized, true, taint)
	default:
		add(waits.OthersTaint.Of(taint.Key), waits.NotSetUp, true, taint)
	}
	// The platform's registration of the Node would put the startup taint back. The wait is optional on a node that has
	// the platform's label but not its taint, since such a node may never be registered.
	if r := registration; r != nil && !s.neverTainted() && (node.Labels[r.Label] != "true" || scheduling.HasTaint(node.Spec.Taints, r.Taint)) {
		pending := waits.Reason{Code: waits.RegistrationPending, Problem: api.Problem{Fix: r.Fix}}
		all = append(all, awaited{Wait: waits.Wait{For: waits.Controller.Of(r.Controller), Reason: pending}, optional: !scheduling.HasTaint(s.seen.Kubelet.Taints, r.Taint)})
	}
	return all
}

func (s *step) awaitDaemonSets() (all []awaited) {
	for _, source := range s.verdicts.Sources {
		if !source.Passes() {
			all = append(all, awaited{Wait: source.Wait})
		}
	}
	services, holding := s.result.Services, s.holdingTaint()
	for _, ds := range s.verdicts.DaemonSets {
		required, tolerant := s.cfg.DaemonSets.Requires(ds.Key), ds.Object == nil || scheduling.Tolerates(ds.Object, holding)
		switch {
		case ds.Elsewhere:
			services.Skipped = append(services.Skipped, ds.Key)
		// The taint of a node with workloads is PreferNoSchedule, so it is not what keeps this pod away.
		case !tolerant && !required && len(ds.Pods) == 0 && s.working && !s.Hold.Ramped:
		// In observe mode the DaemonSet gets its pod, but the operator wants to know that the taint would keep it off.
		case !tolerant && !required && (len(ds.Pods) == 0 || s.observing() || s.Hold.Ramped):
			services.Intolerant = append(services.Intolerant, ds.Key)
		case !ds.Passes():
			a := awaited{Wait: ds.Wait, optional: !required || s.Cause == Rebooted, daemonSet: &ds}
			s.explainMissingPod(&a, ds, tolerant)
			all = append(all, a)
		}
	}
	return all
}

// explainMissingPod blames a taint, if one keeps the DaemonSet's pod away.
func (s *step) explainMissingPod(a *awaited, ds health.DaemonSetVerdict, tolerant bool) {
	if ds.Code != waits.NoPod {
		return
	}
	a.behind = s.othersTaint(func(t corev1.Taint) bool { return !scheduling.Tolerates(ds.Object, t) })
	switch {
	case tolerant && a.behind != nil:
		a.Reason = waits.Reason{Code: waits.BehindTaint, Subject: a.behind.Key}
	case s.observing(), s.working && !s.isClosed():
	case !tolerant:
		a.Reason = waits.Reason{Code: waits.NotTolerant, Subject: s.holdingTaint().Key}
	case !scheduling.Tolerates(ds.Object, s.closedTaint()):
		a.Reason = s.awaitsWindow(ds.Key)
	}
}

func (s *step) awaitImages() (all []awaited) {
	for _, image := range s.verdicts.Images {
		if !image.Passes() {
			all = append(all, awaited{Wait: image.Wait, optional: s.Cause == Rebooted})
		}
	}
	return all
}

func (s *step) awaitChecks() (all []awaited) {
	for _, check := range s.verdicts.Checks {
		if !check.Passes() {
			// Any check may depend on a pod.
			all = append(all, awaited{Wait: check.Wait, optional: check.Config.Optional || s.Cause == Rebooted, behind: s.othersTaint(func(corev1.Taint) bool { return true })})
		}
	}
	return all
}

// A Waiver is why a node is released whatever its services do.
type Waiver int

// The waivers.
const (
	NoWaiver Waiver = iota
	ByDeadline
	ByUninstall
	ByNodeOverride
	ByFleetOverride
	ByObserveMode
)

func (s *step) waiver(pastDeadline bool) Waiver {
	switch {
	case s.seen.Uninstalling:
		return ByUninstall
	case NodeOverride(s.seen.Node) == api.OverrideRelease:
		return ByNodeOverride
	case s.fleetOverrideReleases():
		return ByFleetOverride
	case s.cfg.Mode == config.Observe && !s.neverTainted():
		return ByObserveMode
	case pastDeadline && s.cfg.Deadline.Then == config.ThenRelease:
		return ByDeadline
	}
	return NoWaiver
}
