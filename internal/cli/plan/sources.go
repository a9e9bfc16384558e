package plan

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/rollout"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/images/specs"
	"github.com/nodeinit/nodeinit/internal/input"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// Hypothetical is a node that does not exist yet, and where to find the DaemonSets for it.
type Hypothetical struct {
	Labels map[string]string
	Taints []corev1.Taint
	// Paths are manifests, with "-" for Stdin. Namespace is given to the objects in them that have no namespace.
	Paths     []string
	Stdin     io.Reader
	Namespace string
	// Kubeconfig and Context name a cluster, as kubectl's flags do. They are used if Paths is empty.
	Kubeconfig, Context string
}

// Input returns the input of a plan for this node.
func (h Hypothetical) Input(cfg config.Config, name string, set specs.Set) Input {
	node := scheduling.Node(cmp.Or(h.Labels[corev1.LabelHostname], name, "new-node"), h.Labels, h.Taints)
	return Input{Config: cfg, Node: rollout.Labeled(cfg.RolloutLabels, node, false), Own: api.DaemonSet, DaemonSets: set.DaemonSets, StaticPods: set.Pods}
}

// Gathered is a plan's Input, with a description of where it came from.
type Gathered struct {
	Input
	Source   string
	Warnings []string
	// ClusterConfig is the text of the ConfigMap that configFrom names, if that could be read.
	ClusterConfig string
}

// Gather reads the manifests, or else the user's cluster.
func (h Hypothetical) Gather(ctx context.Context, cfg config.Config, userAgent string) (Gathered, error) {
	if len(h.Paths) > 0 {
		// Any error fails the plan, because a plan from part of the input would look complete.
		set, err := specs.ReadIn(h.Namespace, h.Stdin, h.Paths...)
		return Gathered{Input: h.Input(cfg, "", set), Source: nameOf(h.Paths), Warnings: set.Warnings}, input.Invalid(err)
	}
	user, err := kube.FindUser(h.Kubeconfig, h.Context, userAgent)
	if err != nil {
		return Gathered{}, input.Invalid(err)
	}
	daemonSets, err := user.DaemonSets(ctx)
	gathered := Gathered{Input: h.Input(cfg, "", specs.Set{DaemonSets: daemonSets}), Source: "the context " + user.Context}
	if err == nil {
		gathered.ReadClusterConfig(ctx, user.ClusterConfig)
	}
	return gathered, err
}

// ReadClusterConfig reads the ConfigMap that configFrom names, if any. A failure becomes a warning.
func (g *Gathered) ReadClusterConfig(ctx context.Context, read func(ctx context.Context, key string) (string, error)) {
	if key := g.Config.ConfigFrom.ConfigMap; key != "" {
		var err error
		if g.ClusterConfig, err = read(ctx, key); err != nil {
			g.Warnings = append(g.Warnings, "the plan is for the file's config alone, and a new node without its ConfigMap is held: "+err.Error())
		}
	}
}

// Workloads reads the pod specs of the workloads in the given manifests, and in the given namespaces of the user's cluster.
func (h Hypothetical) Workloads(ctx context.Context, paths, namespaces []string, userAgent string) (all []*corev1.PodSpec, warnings []string, err error) {
	set, err := specs.ReadWorkloads(h.Stdin, paths...)
	if all = set.Workloads; err != nil || len(namespaces) == 0 {
		return all, set.Warnings, input.Invalid(err)
	}
	user, err := kube.FindUser(h.Kubeconfig, h.Context, userAgent)
	if err != nil {
		return nil, nil, input.Invalid(err)
	}
	for _, namespace := range namespaces {
		if len(content.IsDNS1123Label(namespace)) > 0 {
			return nil, nil, input.Invalidf("%q is not the name of a namespace; give one such as shop", namespace)
		}
		found, err := user.Workloads(ctx, namespace)
		if err != nil {
			return nil, nil, err
		}
		if all = append(all, found...); len(found) == 0 {
			set.Warnings = append(set.Warnings, "there is no workload in the namespace "+namespace)
		}
	}
	return all, set.Warnings, nil
}

func nameOf(paths []string) string {
	switch {
	case slices.Equal(paths, []string{"-"}):
		return "standard input"
	case len(paths) > 3:
		return fmt.Sprintf("%d paths", len(paths))
	}
	return strings.Join(paths, ", ")
}
