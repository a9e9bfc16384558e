package doctor

import (
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// taintsPlugin evicts the pods that do not tolerate a taint. The descheduler's chart turns it on.
const taintsPlugin = "RemovePodsViolatingNodeTaints"

// deschedulers finds each descheduler that would evict pods because of nodeinit's status taint. The descheduler's chart
// creates a CronJob or a Deployment.
func (r *Report) deschedulers(ctx context.Context, user kube.User, deployments []appsv1.Deployment) {
	const name = "descheduler"
	before := len(r.Findings)
	examine := func(subject, namespace string, pod corev1.PodSpec) {
		if !slices.ContainsFunc(pod.Containers, func(c corev1.Container) bool { return strings.HasPrefix(path.Base(c.Image), name) }) {
			return
		}
		policies, err := mountedTexts(ctx, user, namespace, pod)
		fix := "add " + api.StatusTaintKey + " to the excludedTaints of its plugin " + taintsPlugin
		switch {
		case err != nil:
			r.skip(name, err)
		case slices.ContainsFunc(policies, func(policy string) bool { return evictsFor(policy, corev1.TaintEffectPreferNoSchedule) }):
			r.add(name, Problem, subject+" evicts the pods of a node that has rebooted, is on hold, or has a failing check with whenFailing: taint", fix)
		case slices.ContainsFunc(policies, func(policy string) bool { return evictsFor(policy, corev1.TaintEffectNoSchedule) }):
			r.add(name, Warning, subject+" evicts the pods of a node that is on hold, or has a failing check with whenFailing: taint", fix)
		default:
			r.add(name, OK, subject+" has no policy in a ConfigMap that acts on nodeinit's status taint", "")
		}
	}
	for _, d := range deployments {
		examine("Deployment "+d.Namespace+"/"+d.Name, d.Namespace, d.Spec.Template.Spec)
	}
	cronJobs, err := user.CronJobs(ctx)
	for _, job := range cronJobs {
		examine("CronJob "+job.Namespace+"/"+job.Name, job.Namespace, job.Spec.JobTemplate.Spec.Template.Spec)
	}
	if err != nil {
		r.skip(name, err)
	} else if len(r.Findings) == before {
		r.add(name, Skipped, "no Deployment or CronJob runs the descheduler", "")
	}
}

func mountedTexts(ctx context.Context, user kube.User, namespace string, pod corev1.PodSpec) (texts []string, err error) {
	for _, volume := range pod.Volumes {
		if volume.ConfigMap == nil {
			continue
		}
		object, err := user.ConfigMap(ctx, namespace+"/"+volume.ConfigMap.Name)
		if err != nil {
			return nil, err
		}
		texts = slices.AppendSeq(texts, maps.Values(object.Data))
	}
	return texts, nil
}

type taintsPluginArgs struct {
	IncludePreferNoSchedule        bool
	ExcludedTaints, IncludedTaints []string
}

// evictsFor reports whether a descheduler's policy acts on the status taint with this effect.
func evictsFor(text string, effect corev1.TaintEffect) bool {
	var policy struct {
		Profiles []struct {
			PluginConfig []struct {
				Name string
				Args taintsPluginArgs
			}
			Plugins struct{ Deschedule struct{ Enabled []string } }
		}
	}
	_ = yaml.Unmarshal([]byte(text), &policy) // A file that is not a policy has no profiles.
	for _, profile := range policy.Profiles {
		var args taintsPluginArgs
		for _, plugin := range profile.PluginConfig {
			if plugin.Name == taintsPlugin {
				args = plugin.Args
			}
		}
		counts := (len(args.IncludedTaints) == 0 || slices.Contains(args.IncludedTaints, api.StatusTaintKey)) && !slices.Contains(args.ExcludedTaints, api.StatusTaintKey)
		if counts && slices.Contains(profile.Plugins.Deschedule.Enabled, taintsPlugin) && (effect == corev1.TaintEffectNoSchedule || args.IncludePreferNoSchedule) {
			return true
		}
	}
	return false
}
