package gate

import (
	"cmp"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/plan"
	"github.com/nodeinit/nodeinit/internal/pods"
)

// settling is how long after the release an image is still pre-pulled, and kept for a pod that has yet to come.
const settling = 10 * time.Minute

// decidePulls lists the images from every source, in the order in which the node will need them.
func (d *decision) decidePulls() {
	d.Pulls.Start = d.pullsMayStart() && d.reached(d.boot.Began.Add(share(d.cfg.Images.StartJitter, d.seen.BootID)))
	refs := d.listedImages()
	if d.boot.Admitted && d.reached(d.boot.AdmittedAt.Add(settling)) {
		d.rememberRunningImages()
	} else {
		d.Pulls.Pins = plan.Pins{Keep: true, Used: d.usedImages()}
		refs = slices.Concat(refs, d.expectedImages())
	}
	secrets := d.pullSecrets()
	for _, ref := range refs {
		d.Pulls.Images = append(d.Pulls.Images, plan.Image{Ref: ref, Secrets: secrets[ref]})
	}
}

// listedImages puts off an image that a reload adds, which a whole fleet would otherwise pull at once.
func (d *decision) listedImages() (refs []string) {
	before, jitter := d.boot.ListedAt, share(d.cfg.Images.StartJitter, d.seen.BootID)
	if d.boot.ListedAt = nil; jitter == 0 || len(d.cfg.Images.Pull) == 0 {
		return d.cfg.Images.Pull
	}
	d.boot.ListedAt = map[string]Instant{}
	for _, ref := range d.cfg.Images.Pull {
		since := cmp.Or(before[ref], d.now)
		if d.boot.ListedAt[ref] = since; !d.boot.Admitted || d.reached(since.Add(jitter)) {
			refs = append(refs, ref)
		}
	}
	return refs
}

func (d *decision) expectedImages() []string {
	var static []string
	for _, pod := range d.seen.Files.StaticPods {
		static = append(static, plan.Images(&pod.Spec)...)
	}
	listed := d.seen.Node != nil && d.seen.DaemonSetSource.Current && !d.boot.Admitted
	if listed {
		d.Saved.Images, d.boot.Listed = d.imagesOf(d.landing), true
	}
	node := d.seen.Node
	if kubelet := d.seen.Kubelet; node == nil {
		node = plan.Node(kubelet.NodeName, kubelet.Labels, kubelet.Taints)
	}
	fromFiles := d.imagesOf(plan.Landing(d.seen.Files.DaemonSets, d.labelled(node), d.passingTaints()))
	// The cluster knows better than the files, and those better than the last boot.
	if d.boot.Listed {
		return slices.Concat(static, d.Saved.Images, fromFiles)
	}
	return slices.Concat(static, fromFiles, d.Saved.Images)
}

// imagesOf puts last the images of DaemonSets that get no pod until the release.
func (d *decision) imagesOf(daemonSets []*appsv1.DaemonSet) []string {
	var first, later []string
	groups := pods.ByDaemonSet(d.seen.Pods)
	for _, ds := range daemonSets {
		// Admission may have rewritten a pod's images, or added some.
		spec := &ds.Spec.Template.Spec
		if group := groups[plan.Key(ds)]; len(group) > 0 {
			spec = &group[0].Spec
		}
		if images := plan.Images(spec); plan.Tolerates(ds, d.holdingTaint()) {
			first = append(first, images...)
		} else {
			later = append(later, images...)
		}
	}
	return unique(append(first, later...))
}

// rememberRunningImages keeps the list for the next boot up to date with the DaemonSets' rollouts.
func (d *decision) rememberRunningImages() {
	if !d.seen.PodSource.Current {
		return
	}
	var running []string
	inUse := map[string]bool{}
	for _, pod := range d.servicePods() {
		for _, ref := range plan.Images(&pod.Spec) {
			running, inUse[ref] = append(running, ref), true
		}
	}
	kept := slices.DeleteFunc(slices.Clone(d.Saved.Images), func(ref string) bool { return !inUse[ref] })
	d.Saved.Images = unique(append(kept, running...))
}

// usedImages waits for the release: until then a service may still be replaced.
func (d *decision) usedImages() (used []string) {
	for _, pod := range d.seen.Pods {
		if d.boot.Admitted && pod.Status.Phase == corev1.PodRunning {
			used = append(used, plan.Images(&pod.Spec)...)
		}
	}
	return unique(used)
}

// pullSecrets comes from pods, not templates: a node may read a Secret only once a pod on it names that.
func (d *decision) pullSecrets() map[string][]string {
	if !d.cfg.Images.PullSecrets {
		return nil
	}
	secrets := map[string][]string{}
	for _, pod := range d.servicePods() {
		for _, secret := range pod.Spec.ImagePullSecrets {
			for _, ref := range plan.Images(&pod.Spec) {
				secrets[ref] = unique(append(secrets[ref], pod.Namespace+"/"+secret.Name))
			}
		}
	}
	return secrets
}

func (d *decision) servicePods() []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(d.seen.Pods), func(pod *corev1.Pod) bool { return pods.DaemonSet(pod) == "" })
}

// unique keeps the first of each.
func unique(items []string) (kept []string) {
	seen := make(map[string]bool, len(items))
	for _, item := range items {
		if !seen[item] {
			seen[item], kept = true, append(kept, item)
		}
	}
	return kept
}
