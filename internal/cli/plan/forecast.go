// Package plan predicts what nodeinit would do on a node that does not exist yet, for nodeinit plan and nodeinit pull.
package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/distribution/reference"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/cli/plan/toleration"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/prepull"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
)

// Input is what is known of a node that does not exist yet.
type Input struct {
	Config     config.Config
	Node       *corev1.Node
	DaemonSets []*appsv1.DaemonSet
	StaticPods []*corev1.Pod
	// Own is the namespace/name of nodeinit's DaemonSet, which need not be in DaemonSets.
	Own string
	// Capacity is kubelet's own maxPods, or 0 if that is not known.
	Capacity int
	// Facts holds what is known about the machine besides the Node.
	Facts observed.Facts
	// Present names the DaemonSets that have a pod on the node. Such a pod shows that a DaemonSet of another API group
	// exists, although DaemonSets lacks it.
	Present []string
	// LastBoot has the images of the DaemonSets of the machine's last boot.
	LastBoot []string
}

// Forecast is what nodeinit would do on such a node. Its JSON is what plan prints.
type Forecast struct {
	// DaemonSets starts with the DaemonSets that target the node, the most urgent first.
	DaemonSets []Entry `json:"daemonSets"`
	// Images is what would be pulled, in order.
	Images []string `json:"images"`
	// Unreadable are the references that Images leaves out, since they are not valid.
	Unreadable []string `json:"-"`
	// MaxPods is the reduced value that fits the node's services, or 0 with the reason in NotReduced.
	MaxPods    int    `json:"maxPods"`
	NotReduced string `json:"maxPodsReason,omitempty"`
	// NoWindow says why the node gets no cordon window.
	NoWindow string `json:"cordonWindowReason,omitempty"`
	// MaxPods is computed from DaemonSetPods, which includes nodeinit's own pod, and StaticPods.
	DaemonSetPods int      `json:"-"`
	StaticPods    int      `json:"-"`
	Warnings      []string `json:"-"`
	// Missing are the required DaemonSets that were not found.
	Missing []string `json:"-"`
}

// Entry is one DaemonSet's part in a Forecast.
type Entry struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Targets is true if the DaemonSet would run on the node, ignoring nodeinit's taints.
	Targets        bool `json:"lands"`
	ToleratesTaint bool `json:"toleratesTaint"`
	// GetsPod is empty unless the DaemonSet targets the node.
	GetsPod Admission `json:"getsPod,omitempty"`
	// Images are as the pod spec has them.
	Images []string `json:"images"`

	// Obstacle says why the DaemonSet does not target the node.
	Obstacle string `json:"-"`
	Role     Role   `json:"-"`
	// Lacks holds the keys of nodeinit's taints that the DaemonSet should tolerate but does not. Advice says how to add the
	// tolerations.
	Lacks  []string          `json:"-"`
	Advice toleration.Advice `json:"-"`
}

// An Admission is how a DaemonSet gets its pod on a new node.
type Admission string

// The ways in which a DaemonSet gets its pod.
const (
	ByToleration   Admission = "toleration"
	ByCordonWindow Admission = "cordonWindow"
	AfterRelease   Admission = "afterRelease"
)

// Role is how the config treats a DaemonSet.
type Role int

// The roles.
const (
	Discovered Role = iota
	Required
	Ignored
	Own
)

// Predict works out the Forecast.
func Predict(in Input) Forecast {
	f := Forecast{DaemonSets: []Entry{}, Images: []string{}, DaemonSetPods: 1}
	transient := slices.Concat(in.Config.Taint.Passing, in.ownKeys())
	images := prepull.NodeImages{Listed: in.Config.Images.For(in.Node.Labels)}
	targeting := scheduling.Targeting(in.DaemonSets, in.Node, transient)
	facts := in.Facts.With(in.Node, targeting).WithPods(in.StaticPods)
	f.NoWindow = startup.WhyNoWindow(in.Config, facts, nil)
	for _, ds := range targeting {
		entry := in.entry(ds, "")
		entry.admit(ds, in.Config, f.NoWindow == "")
		f.DaemonSets = append(f.DaemonSets, entry)
		f.reviewImages("DaemonSet "+scheduling.Key(ds), &ds.Spec.Template.Spec)
		if entry.GetsPod != AfterRelease && prepull.Awaits(in.Config, scheduling.Key(ds)) {
			images.Awaited = append(images.Awaited, entry.Images...)
		} else {
			images.OtherDaemonSets = append(images.OtherDaemonSets, entry.Images...)
		}
		if entry.Role != Own {
			f.DaemonSetPods++
		}
	}
	for _, ds := range slices.SortedFunc(slices.Values(in.DaemonSets), func(a, b *appsv1.DaemonSet) int { return cmp.Compare(scheduling.Key(a), scheduling.Key(b)) }) {
		if why := scheduling.Obstacle(ds, in.Node, transient); why != "" {
			f.DaemonSets = append(f.DaemonSets, in.entry(ds, why))
			if in.Config.DaemonSets.Requires(scheduling.Key(ds)) {
				f.warn("DaemonSet %s is required, but it %s, so the node is released without it; %s", scheduling.Key(ds), why, report.LateLabelFix(scheduling.Key(ds)))
			}
		}
	}
	for _, pod := range in.StaticPods {
		// Kubelet checks a static pod's selectors, but the pod bypasses the scheduler, so taints are ignored here.
		asDaemonSet := &appsv1.DaemonSet{Spec: appsv1.DaemonSetSpec{Template: corev1.PodTemplateSpec{Spec: pod.Spec}}}
		if scheduling.Targets(asDaemonSet, &corev1.Node{ObjectMeta: in.Node.ObjectMeta}, nil) {
			f.StaticPods++
			f.reviewImages("Pod "+pod.Namespace+"/"+pod.Name, &pod.Spec)
			images.StaticPods = append(images.StaticPods, pods.Images(&pod.Spec)...)
		}
	}
	known := scheduling.Keys(in.DaemonSets)
	for _, key := range in.Config.DaemonSets.Require {
		if !known[key] && !slices.Contains(in.Present, key) {
			f.Missing = append(f.Missing, key)
			f.warn("DaemonSet %s is required but was not found; %s", key, missingFix(key, known))
		}
	}

	images.Awaited = append(images.Awaited, in.LastBoot...)
	for _, pull := range images.InOrder() {
		if name, err := pods.NormalizeImage(pull.Ref); err != nil {
			f.Unreadable = append(f.Unreadable, pull.Ref)
		} else {
			f.Images = append(f.Images, name)
		}
	}
	if f.NotReduced = startup.WhyNotReduce(in.Config, facts); f.NotReduced == "" {
		f.MaxPods = startup.StartupMaxPods(f.DaemonSetPods, f.StaticPods)
		f.MaxPods = min(f.MaxPods, cmp.Or(in.Capacity, f.MaxPods))
	}
	return f
}

func (in Input) ownKeys() []string { return []string{in.Config.Taint.Key, api.StatusTaintKey} }

func (in Input) entry(ds *appsv1.DaemonSet, obstacle string) Entry {
	e := Entry{
		Namespace: ds.Namespace, Name: ds.Name, Targets: obstacle == "", Obstacle: obstacle,
		ToleratesTaint: toleratesKey(ds, in.Config.Taint.Key),
		Images:         append([]string{}, pods.Images(&ds.Spec.Template.Spec)...),
	}
	switch rules, key := in.Config.DaemonSets, scheduling.Key(ds); {
	case key == in.Own:
		e.Role = Own
	case rules.Requires(key):
		e.Role = Required
	case !rules.Discover || rules.Ignores(key):
		e.Role = Ignored
	}
	return e
}

// admit says how a DaemonSet that targets the node gets its pod, and which tolerations that takes.
func (e *Entry) admit(ds *appsv1.DaemonSet, cfg config.Config, window bool) {
	switch {
	case e.ToleratesTaint:
		e.GetsPod = ByToleration
	case window:
		e.GetsPod = ByCordonWindow
	default:
		e.GetsPod = AfterRelease
	}
	needed := []string{cfg.Taint.Key, api.StatusTaintKey}
	switch checksTaint := slices.ContainsFunc(cfg.Checks, func(c config.Check) bool { return c.WhenFailing != config.Report }); {
	case e.Role == Ignored, window && !checksTaint:
		return
	// A node that a failing check has tainted gets no cordon window, so the DaemonSet must still tolerate the status taint.
	case window:
		needed = []string{api.StatusTaintKey}
	case cfg.Taint.LiftedBy == config.ByController:
		needed = []string{cfg.Taint.Key}
	}
	if e.Lacks = slices.DeleteFunc(needed, func(key string) bool { return toleratesKey(ds, key) }); len(e.Lacks) > 0 {
		e.Advice = toleration.Advise(ds, e.Lacks...)
	}
}

func toleratesKey(ds *appsv1.DaemonSet, key string) bool {
	return scheduling.Tolerates(ds, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
}

func missingFix(key string, known map[string]bool) string {
	if namespace, name, _ := strings.Cut(key, "/"); known[corev1.NamespaceDefault+"/"+name] {
		return "there is one of that name in the namespace default, so if its manifest names no namespace, give -n " + namespace
	}
	return "a node is held until it has a Ready pod of it, so create it or take it out of daemonSets.require, unless it is of another API group, such as OpenKruise's"
}

// reviewImages warns, once for each image, about images that a pre-pull cannot fully help.
func (f *Forecast) reviewImages(owner string, spec *corev1.PodSpec) {
	warned := map[string]bool{}
	for _, c := range pods.ImageUsers(spec) {
		if warned[c.Image] {
			continue
		}
		const stillAsks = "so kubelet asks the registry even after a pre-pull"
		switch _, err := pods.NormalizeImage(c.Image); {
		case err != nil:
			f.warn("%s: the image %.300q of %s is not a valid reference, and is left out; correct it, or fill in its placeholder", owner, c.Image, c.Name)
		case c.ImagePullPolicy == corev1.PullAlways:
			f.warn("%s: %s has the pull policy Always, %s; set imagePullPolicy: IfNotPresent", owner, c.Image, stillAsks)
		case alwaysPulled(&c):
			f.warn("%s: %s has the pull policy Always, the default for the tag latest, %s; name a version", owner, c.Image, stillAsks)
		default:
			continue
		}
		warned[c.Image] = true
	}
}

func (f *Forecast) warn(format string, args ...any) {
	f.Warnings = append(f.Warnings, fmt.Sprintf(format, args...))
}

// alwaysPulled reports whether a container's pull policy is Always, or will be once the API server has defaulted it.
func alwaysPulled(c *corev1.Container) bool {
	if c.ImagePullPolicy != "" {
		return c.ImagePullPolicy == corev1.PullAlways
	}
	named, err := reference.ParseNormalizedNamed(c.Image)
	if err != nil {
		return false
	}
	tagged, ok := reference.TagNameOnly(named).(reference.Tagged)
	return ok && tagged.Tag() == "latest"
}
