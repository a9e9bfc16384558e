package doctor

import (
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/cli/plan"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/kube"
	"github.com/nodeinit/nodeinit/internal/platform"
)

// kubeletCredentials returns the Node, or nil if kubelet's credentials cannot read it.
func (e *exam) kubeletCredentials(ctx context.Context) *corev1.Node {
	const name = "kubelet's credentials"
	if e.Client == nil {
		e.add(name, Warning, "kubelet has no kubeconfig yet", "join the node to its cluster, and run doctor again")
		return nil
	}
	node, err := e.Client.Node(ctx)
	if err != nil {
		e.fail(name, err, "see journalctl -u "+e.Config.Kubelet.Unit)
		return nil
	}
	e.add(name, OK, "they can read Node "+node.Name, "")
	return node
}

// taintPermission makes two dry runs: one that must be allowed, and one that must not.
func (e *exam) taintPermission(ctx context.Context, node *corev1.Node, listErr error) {
	const name = "taint permission"
	taint := e.Config.Taint
	if e.lacksGrant(name, e.Client.CheckGrant(ctx, taint)) {
		return
	}
	if taint.LiftedBy == config.ByController {
		e.add(name, Skipped, "that is node-readiness-controller's", "check that kubectl get nodereadinessrule nodeinit finds its rule")
		return
	}
	bound, err := e.Client.Pods(ctx)
	pod := pods.ForToken(bound)
	if _, observing := node.Labels[api.ObservingLabel]; observing && listErr == nil && pod == nil && taint.LiftedBy == config.ByToken {
		e.add(name, Skipped, "a node that only observes has no pod for a token", "")
		return
	}
	if err == nil && listErr == nil && pod == nil && taint.LiftedBy == config.ByToken && node.Labels[api.PhaseLabel] == "" {
		e.add(name, Skipped, "the token's pod comes only when nodeinit has labelled the Node", install)
		return
	}
	if err == nil {
		err = e.Client.TryTaint(ctx, node, taint.Key, pod)
	}
	if err != nil {
		e.fail(name, err, kube.ApplyManifests)
		return
	}
	switch denied, err := e.Client.TryOverreach(ctx, pod); {
	case err != nil:
		e.fail(name, err, kube.ApplyManifests)
	case denied:
		e.add(name, OK, "a dry run may change nodeinit's taints, and may not change a label", "")
	case taint.LiftedBy == config.ByKubeconfig:
		e.add(name, Warning, "the identity in taint.kubeconfig may change more than nodeinit's taints", "put it in the group "+api.LifterGroup+", and "+kube.ApplyManifests)
	default:
		e.add(name, Problem, "the admission policy is not in force, so any node can change any Node", kube.ApplyManifests)
	}
}

func (e *exam) daemonSets(ctx context.Context, node *corev1.Node, all []*appsv1.DaemonSet, listErr error) {
	bound, _ := e.Client.Pods(ctx) // The "taint permission" finding has reported any failure.
	forecast := plan.Predict(plan.Input{
		Config: e.Config, Node: node, Own: api.DaemonSet, DaemonSets: all,
		Facts: e.facts(ctx), Present: slices.Collect(maps.Keys(pods.ByDaemonSet(bound))),
	})
	if listErr != nil {
		e.fail("tolerations", listErr, kube.ApplyManifests)
		e.notReduced(forecast.NotReduced, "needs the DaemonSets")
		return
	}
	e.tolerations(forecast)
	e.override(all)
	e.maxPods(forecast)
}

// notReduced reports why maxPods is not reduced. If there is no such reason, it reports the finding as skipped for the
// reason in otherwise.
func (e *exam) notReduced(why, otherwise string) {
	switch {
	case why != "":
		e.add("maxPods", OK, "maxPods is not reduced: "+why, "")
	case e.NotReduced != "":
		e.add("maxPods", OK, "maxPods is not reduced in this boot: "+e.NotReduced, "")
	case otherwise != "":
		e.add("maxPods", Skipped, otherwise, "")
	}
}

func (e *exam) tolerations(forecast plan.Forecast) {
	const name = "tolerations"
	before := len(e.Findings)
	for _, ds := range forecast.DaemonSets {
		if key := ds.Namespace + "/" + ds.Name; ds.Role == plan.Required && !ds.Targets {
			e.add(name, Warning, "DaemonSet "+key+" is required, but is not waited for: it "+ds.Obstacle, report.LateLabelFix(key))
		}
		if len(ds.Lacks) == 0 {
			continue
		}
		level := Warning
		if ds.Role == plan.Required && ds.GetsPod == plan.AfterRelease {
			level = Problem
		}
		e.add(name, level, fmt.Sprintf("DaemonSet %s/%s does not tolerate %s", ds.Namespace, ds.Name, strings.Join(ds.Lacks, " or ")), ds.Advice.OneLine())
	}
	for _, key := range forecast.Missing {
		e.add(name, Problem, "DaemonSet "+key+" is required, and does not exist", "create it, or take it out of daemonSets.require")
	}
	if len(e.Findings) == before {
		e.add(name, OK, "every DaemonSet that targets this node tolerates nodeinit's taints, or gets its pod in a cordon window", "")
	}
}

func (e *exam) maxPods(forecast plan.Forecast) {
	const name = "maxPods"
	settings := e.Kubelet.Settings
	needed, configured := forecast.DaemonSetPods+settings.StaticPods(), settings.Capacity(runtime.NumCPU())
	limit := startup.DefaultStartupMaxPods
	if e.Config.MaxPods.Startup > 0 {
		limit = int(e.Config.MaxPods.Startup)
	}
	switch e.notReduced(forecast.NotReduced, ""); {
	case forecast.NotReduced != "":
	case needed > configured:
		e.add(name, Problem, fmt.Sprintf("the node's services need %d pods, and kubelet has room for %d", needed, configured), "raise kubelet's maxPods")
	case needed > limit:
		e.add(name, Warning, fmt.Sprintf("the node's services need %d pods, so raising the reduced maxPods of %d costs each boot a restart of kubelet", needed, limit),
			fmt.Sprintf("set maxPods.startup: %d", startup.StartupMaxPods(forecast.DaemonSetPods, settings.StaticPods())))
	case e.NotReduced == "":
		e.add(name, OK, fmt.Sprintf("%d pods leaves room for the %d of the node's services", min(limit, configured), needed), "")
	}
}

// autoscaler examines only the taint's key and kubelet's settings, because a node cannot read the autoscaler's settings.
func (e *exam) autoscaler() {
	const name = "autoscaler"
	key, settings := e.Config.Taint.Key, e.Kubelet.Settings
	switch karpenter := host.Facts(settings).Platforms.Has(platform.Karpenter); {
	case karpenter && platform.Karpenter.WhyNoTaint(key, settings.Taints) != "":
		e.add(name, Problem, "Karpenter does not know the taint, so nodeinit only observes", "add "+key+":NoSchedule to the NodePool's startupTaints")
	case karpenter && strings.HasPrefix(key, api.ControllerTaintPrefix):
		e.add(name, OK, "Karpenter 1.13 and later know the key by its prefix", "")
	case karpenter:
		e.add(name, OK, "the NodePool declares the taint to Karpenter", "")
	case strings.HasPrefix(key, api.StartupTaintPrefix):
		e.add(name, OK, "cluster-autoscaler 1.29 and later know the key by its prefix", "")
	default:
		e.add(name, Warning, "cluster-autoscaler knows the key "+key+" only if it is told", "give it --startup-taint="+key)
	}
}
