package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/cli/fleet"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/kube"
	"github.com/nodeinit/nodeinit/internal/kube/manifests"
)

// ExamineCluster examines the cluster, with the user's kubeconfig. configMap is the ConfigMap that the nodes' config names
// in configFrom, or "" if that is not known.
func ExamineCluster(ctx context.Context, user kube.User, configMap string) (r Report) {
	installed, err := user.Installed(ctx, manifests.Options{})
	if err != nil {
		r.fail("manifests", err, "check the kubeconfig")
		return r
	}
	nodes, nodesErr := user.Nodes(ctx, "")
	r.manifests(ctx, user, installed, nodes)
	daemonSets, err := user.DaemonSets(ctx)
	if err != nil {
		r.skip("override", err)
	} else {
		r.override(daemonSets)
		r.pendingPods(ctx, user, installed, daemonSets)
	}
	if deployments, err := user.Deployments(ctx); err != nil {
		r.skip("autoscaler", err)
		r.skip("descheduler", err)
	} else {
		r.autoscalers(deployments, installed.Keys()[0])
		r.deschedulers(ctx, user, deployments)
	}
	r.clusterConfig(ctx, user, configMap, daemonSets)
	for _, other := range installed.ConfigMaps {
		if other != cmp.Or(configMap, api.DaemonSet) && other != api.DaemonSet {
			r.clusterConfig(ctx, user, other, daemonSets)
		}
	}
	if nodesErr != nil {
		r.skip("nodes", nodesErr)
	} else {
		all := fleet.Read(nodes, installed.TaintKey, time.Now())
		r.nodes(all)
		r.pools(all, time.Now())
	}
	for i := range r.Findings {
		r.Findings[i].Fix = installed.Owner.Rephrase(r.Findings[i].Fix)
	}
	return r
}

func (r *Report) clusterConfig(ctx context.Context, user kube.User, named string, daemonSets []*appsv1.DaemonSet) {
	const name = "cluster config"
	key := cmp.Or(named, api.DaemonSet)
	object, err := user.ConfigMap(ctx, key)
	if err != nil && (named == "" || !apierrors.IsNotFound(err)) {
		r.skip(name, err)
		return
	}
	var text string
	var parsed config.Cluster
	if err == nil {
		text, err = kube.ConfigText(object)
	}
	if err == nil {
		parsed, err = config.ParseCluster("ConfigMap "+key, []byte(text))
	}
	if err != nil {
		r.fail(name, err, "check it with nodeinit validate --cluster-config")
		return
	}
	// known is empty only if the DaemonSets could not be listed, because a cluster with nodeinit has at least nodeinit's
	// DaemonSet.
	known := scheduling.Keys(daemonSets)
	if i := slices.IndexFunc(parsed.DaemonSets.Require, func(key string) bool { return !known[key] }); i >= 0 && len(known) > 0 {
		r.add(name, Problem, "ConfigMap "+key+" requires DaemonSet "+parsed.DaemonSets.Require[i]+", which does not exist, so every new node would be held",
			"correct daemonSets.require there, unless that DaemonSet is of another API group")
		return
	}
	r.add(name, OK, "ConfigMap "+key+" is valid, and has the hash "+parsed.Hash(), "")
}

func (r *Report) nodes(all []fleet.Node) {
	const name = "nodes"
	var running, stuck, silent, withoutGrant, unconfigured int
	for _, n := range all {
		switch {
		case n.Silent:
			silent++
		case n.NoGrant:
			withoutGrant++
		case n.WithoutConfig:
			unconfigured++
		case n.Stuck:
			stuck++
		case n.Phase != "":
			running++
		}
	}
	switch see := "see nodeinit nodes --stuck"; {
	case silent > 0:
		r.add(name, Problem, fmt.Sprintf("nodeinit is dead or has never started on %d of %d", silent, len(all)), see)
	case withoutGrant > 0:
		r.add(name, Problem, fmt.Sprintf("nodeinit only observes on %d of %d, since they found no grant", withoutGrant, len(all)), see)
	case unconfigured > 0:
		r.add(name, Problem, fmt.Sprintf("%d of %d have no good config", unconfigured, len(all)), see)
	case stuck > 0:
		r.add(name, Warning, fmt.Sprintf("%d of %d are held or degraded", stuck, len(all)), see)
	default:
		r.add(name, OK, fmt.Sprintf("%d of %d run nodeinit, and none is held or degraded", running, len(all)), "")
	}
}

// skip records a subject that does not exist, or that the user may not read.
func (r *Report) skip(name string, err error) {
	if explained, ok := errors.AsType[*kube.Error](err); ok {
		r.add(name, Skipped, explained.Reason, "")
		return
	}
	r.add(name, Skipped, err.Error(), "")
}

func (r *Report) override(all []*appsv1.DaemonSet) {
	if override := report.FleetOverride(startup.FleetOverrideOf(all), time.Now()); override.Reason != "" {
		r.add("override", Warning, override.Reason, override.Fix)
	} else {
		r.add("override", OK, "DaemonSet "+api.DaemonSet+" has none", "")
	}
}

func (r *Report) autoscalers(deployments []appsv1.Deployment, taintKey string) {
	const name = "autoscaler"
	before := len(r.Findings)
	for _, d := range deployments {
		for _, c := range d.Spec.Template.Spec.Containers {
			if karpenterBefore113(c) && strings.HasPrefix(taintKey, api.ControllerTaintPrefix) {
				r.add(name, Warning, "Karpenter before 1.13 launches more nodes while one has a taint that its NodePool does not declare",
					"have "+taintKey+":NoSchedule in each NodePool's startupTaints")
			}
			flags, found := autoscalerFlags(c)
			if !found {
				continue
			}
			subject, missing := fmt.Sprintf("Deployment %s/%s", d.Namespace, d.Name), missingFlags(flags, taintKey)
			for _, m := range missing {
				r.add(name, m.level, subject+" "+m.effect, "give it "+m.flags)
			}
			if len(missing) == 0 {
				r.add(name, OK, subject+" has the flags that it needs", "")
			}
		}
	}
	if len(r.Findings) == before {
		r.add(name, Skipped, "no Deployment runs cluster-autoscaler", "")
	}
}
