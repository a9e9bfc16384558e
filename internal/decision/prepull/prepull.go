// Package prepull says which images a node should pull ahead of its pods, and when. It is pure; package pull does the work.
package prepull

import (
	"cmp"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/health"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
)

// settling is how long after the release an image is still pre-pulled, and pinned for a pod that has yet to come.
const settling = 10 * time.Minute

// List is what a node should pre-pull.
type List struct {
	// Start is false while something must pass before the first pull.
	Start bool
	// Images has the most urgent first.
	Images []Image
	Pins   Pins
	// StartContainerd asks for containerd to be started now, before the bootstrapper would start it.
	StartContainerd bool
	// Held says that the node is not released, so an image that has been given up is still worth another try.
	Held bool
	// InUse are the images of the pods on the node.
	InUse []string
	// ListPending asks for the cluster's pending pods, and PendingSize bounds the bytes of their images.
	ListPending bool
	PendingSize int64
}

// An Image is one to pre-pull.
type Image struct {
	Pull
	// Secrets are the pull secrets to try, as namespace/name.
	Secrets []string
	// LayerSecrets may be used only to download the layers. Kubelet's own pull then makes the image, and records whose it is.
	LayerSecrets []string
	// After names a check that must pass before this image is pulled.
	After string
}

// Pins says which of the pre-pulled images are to be kept from kubelet's garbage collection.
type Pins struct {
	Keep bool
	// Used are the images that need no pin any more, since their pods have run.
	Used []string
	// Always are the images that stay pinned in any case.
	Always []string
}

// Saved is what cannot be observed again. Its JSON is a stored format.
type Saved struct {
	// Images are those of the node's DaemonSets. They outlast a reboot, so that the next boot can pull them before it has credentials.
	Images []string `json:"images,omitempty"`
	// Listed says that Images come from a list in this boot, and not from the last boot.
	Listed bool `json:"listed,omitempty"`
	// ListedAt has the moment at which each of images.pull was first seen, if there is a startJitter.
	ListedAt   map[string]observed.Instant `json:"listedAt,omitempty"`
	ReleasedAt observed.Instant            `json:"releasedAt,omitempty"`
	// MirrorsUp says that the daemonSet checks with beforePull have passed together.
	MirrorsUp bool `json:"mirrorsUp,omitempty"`
}

// Input is what the rest of the decision has found.
type Input struct {
	// FromCluster and FromFiles are the DaemonSets that target the node.
	FromCluster, FromFiles []*appsv1.DaemonSet
	// Node has no object until that has been read.
	Node scheduling.NewNode
	// HoldingTaint keeps off the DaemonSets that do not tolerate it, until the release.
	HoldingTaint corev1.Taint
	Checks       []health.CheckVerdict
	// Began is when nodeinit first ran in this boot, and HeldSince when kubelet did.
	Began, HeldSince observed.Instant
	Released         bool
}

// Step lists the images from every source, in the order in which the node will need them.
func Step(cfg config.Config, seen *observed.State, in Input, saved Saved, clock *observed.Clock) (List, Saved) {
	if saved.ReleasedAt = cmp.Or(saved.ReleasedAt, clock.Now); !in.Released {
		saved.ReleasedAt = 0
	}
	jitter := observed.Share(cfg.Images.StartJitter, seen.BootID)
	hostChecks, mirrors := awaitedChecks(cfg, seen, in.Checks)
	list := List{Start: len(hostChecks) == 0 && clock.Elapsed(jitter, in.Began), Held: !in.Released}
	entries := cfg.Images.For(seen.Labels())
	images := NodeImages{Listed: saved.configured(slices.Clone(entries), jitter, clock), InUse: imagesOf(seen.Pods), Released: in.Released}
	// Until the Node has been read, an entry may be for a label that only the Node has.
	if seen.Node == nil {
		entries = slices.Clone(cfg.Images.Pull)
	}
	list.Pins.Always = config.References(slices.DeleteFunc(entries, func(entry config.Image) bool { return !entry.Keep }))
	services := slices.DeleteFunc(slices.Clone(seen.Pods), func(pod *corev1.Pod) bool { return pods.DaemonSet(pod) == "" })
	if !clock.Elapsed(settling, saved.ReleasedAt) {
		images.StaticPods, list.Pins.Keep = imagesOf(seen.Files.StaticPods), true
		images.Awaited, images.OtherDaemonSets = saved.ofDaemonSets(cfg, seen, in)
		images.Network, _ = split(slices.Concat(in.FromCluster, in.FromFiles), seen.Pods, scheduling.MayBeNetworkPlugin)
		// Until the release, a service may still be replaced.
		if in.Released {
			list.Pins.Used = imagesOf(slices.DeleteFunc(slices.Clone(seen.Pods), func(pod *corev1.Pod) bool { return pod.Status.Phase != corev1.PodRunning }))
		}
	} else if seen.PodSource.Current {
		saved.follow(imagesOf(services))
	}
	starting := saved.startingPods(cfg, seen, clock)
	images.Starting, images.Pending = imagesOf(starting), saved.guess(cfg, seen, in, clock)
	list.InUse, list.ListPending, list.PendingSize = images.InUse, listsPending(cfg, seen, in), int64(cfg.Images.PendingLimit.Size)
	var secrets map[string][]string
	if cfg.Images.PullSecrets {
		secrets = pullSecrets(services)
	}
	layerSecrets := pullSecrets(starting)
	// A required image must be pulled in full, not only as layers.
	for _, entry := range images.Listed {
		if entry.Required {
			delete(layerSecrets, pods.CanonicalImage(entry.Image))
		}
	}
	for _, pull := range images.InOrder() {
		name := pods.CanonicalImage(pull.Ref)
		list.Images = append(list.Images, Image{Pull: pull, Secrets: secrets[name], LayerSecrets: layerSecrets[name]})
	}
	saved.MirrorsUp = saved.MirrorsUp || len(mirrors) == 0 && seen.Node != nil
	if len(mirrors) > 0 && !saved.MirrorsUp && !in.Released && !clock.Elapsed(cfg.Deadline.Optional, in.HeldSince) {
		awaitMirrors(list.Images, mirrors, seen, in)
	}
	containerd, start := seen.Kubelet.Containerd, cfg.Images.StartContainerd
	list.StartContainerd = list.Start && len(list.Images)+len(cfg.Images.Archives) > 0 && containerd.Idle && !seen.Uninstalling &&
		(start == config.StartAlways || start == config.StartAuto && containerd.Final)
	return list, saved
}

// awaitedChecks returns the checks with beforePull that do not pass, unless they are known not to select this node.
// mirrors are the daemonSet checks among them, such as one for a registry mirror.
func awaitedChecks(cfg config.Config, seen *observed.State, checks []health.CheckVerdict) (others, mirrors []config.Check) {
	labelsKnown := seen.Node != nil || seen.Kubelet.Startable
	for _, c := range cfg.Checks {
		switch i := slices.IndexFunc(checks, func(v health.CheckVerdict) bool { return v.Config.Name == c.Name }); {
		case !c.BeforePull, i >= 0 && checks[i].Passes(), i < 0 && labelsKnown:
		case c.DaemonSet != nil:
			mirrors = append(mirrors, c)
		default:
			others = append(others, c)
		}
	}
	return others, mirrors
}

// awaitMirrors holds back all but the images of the checks' own DaemonSets, such as a peer-to-peer mirror's.
func awaitMirrors(images []Image, mirrors []config.Check, seen *observed.State, in Input) {
	own, _ := split(slices.Concat(in.FromCluster, in.FromFiles), seen.Pods, func(ds *appsv1.DaemonSet) bool {
		return slices.ContainsFunc(mirrors, func(c config.Check) bool { return c.DaemonSet.Name == scheduling.Key(ds) })
	})
	for i, image := range images {
		if !slices.Contains(own, image.Ref) {
			images[i].After = mirrors[0].Name
		}
	}
}

// configured returns the images of the config that are due. It delays an image that a
// reload adds, or a whole fleet would pull it at once.
func (s *Saved) configured(all []config.Image, jitter time.Duration, clock *observed.Clock) (due []config.Image) {
	before := s.ListedAt
	if s.ListedAt = nil; jitter == 0 {
		return all
	}
	s.ListedAt = map[string]observed.Instant{}
	for _, entry := range all {
		ref := entry.Image
		if s.ListedAt[ref] = cmp.Or(before[ref], clock.Now); s.ReleasedAt == 0 || clock.Elapsed(jitter, s.ListedAt[ref]) {
			due = append(due, entry)
		}
	}
	return due
}

// ofDaemonSets returns the DaemonSets' images from the cluster's list. Until that has arrived,
// they come from the manifest files, and then from the last boot.
func (s *Saved) ofDaemonSets(cfg config.Config, seen *observed.State, in Input) (awaited, others []string) {
	isAwaited := func(ds *appsv1.DaemonSet) bool {
		return Awaits(cfg, scheduling.Key(ds)) && scheduling.Tolerates(ds, in.HoldingTaint)
	}
	awaited, others = split(in.FromCluster, seen.Pods, isAwaited)
	if seen.Node != nil && seen.DaemonSetSource.Current && !in.Released {
		s.Images, s.Listed = unique(slices.Concat(awaited, others)), true
	}
	saved := slices.DeleteFunc(slices.Clone(s.Images), func(ref string) bool { return slices.Contains(others, ref) && !slices.Contains(awaited, ref) })
	awaitedInFiles, othersInFiles := split(in.FromFiles, seen.Pods, isAwaited)
	if s.Listed {
		return saved, slices.Concat(s.Images, awaitedInFiles, othersInFiles)
	}
	return slices.Concat(awaitedInFiles, saved), slices.Concat(othersInFiles, s.Images)
}

// follow keeps the list for the next boot up to date with the DaemonSets' rollouts.
func (s *Saved) follow(running []string) {
	inUse := sets.New(running...)
	s.Images = unique(append(slices.DeleteFunc(slices.Clone(s.Images), func(ref string) bool { return !inUse.Has(ref) }), running...))
}

// split returns the images of the DaemonSets that pass a test, and those of the rest.
func split(daemonSets []*appsv1.DaemonSet, bound []*corev1.Pod, test func(*appsv1.DaemonSet) bool) (passing, rest []string) {
	groups := pods.ByDaemonSet(bound)
	for _, ds := range daemonSets {
		// Admission may have rewritten a pod's images, or added some.
		spec := &ds.Spec.Template.Spec
		if group := groups[scheduling.Key(ds)]; len(group) > 0 {
			spec = &group[0].Spec
		}
		if images := pods.Images(spec); test(ds) {
			passing = append(passing, images...)
		} else {
			rest = append(rest, images...)
		}
	}
	return passing, rest
}

func imagesOf(all []*corev1.Pod) (refs []string) {
	for _, pod := range all {
		refs = append(refs, pods.Images(&pod.Spec)...)
	}
	return unique(refs)
}

// pullSecrets returns the pull secrets by image. It reads pods and not templates, since a node
// may read a Secret only once a pod on it names that Secret.
func pullSecrets(bound []*corev1.Pod) map[string][]string {
	secrets := map[string][]string{}
	for _, pod := range bound {
		for _, secret := range pod.Spec.ImagePullSecrets {
			for _, ref := range pods.Images(&pod.Spec) {
				name := pods.CanonicalImage(ref)
				secrets[name] = unique(append(secrets[name], pod.Namespace+"/"+secret.Name))
			}
		}
	}
	return secrets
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
