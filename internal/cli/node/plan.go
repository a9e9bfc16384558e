package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/agent/state"
	"github.com/nodeinit/nodeinit/internal/cli/remote"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/plan"
	"github.com/nodeinit/nodeinit/internal/decision/prepull"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/images/pull"
	"github.com/nodeinit/nodeinit/internal/images/specs"
	"github.com/nodeinit/nodeinit/internal/kube"
	"github.com/nodeinit/nodeinit/internal/text/invalid"
)

// Plan gathers what a plan is made from: the manifests, or else the user's cluster, or else kubelet's.
func (n Node) Plan(ctx context.Context, cfg config.Config, node remote.Hypothetical) (remote.Gathered, error) {
	process, kubeletErr := Kubelet(ctx, cfg)
	in, err := node.Gather(ctx, cfg, n.UserAgent())
	// Whoever names a kubeconfig means that cluster, and no other.
	if errors.Is(err, kube.ErrNoKubeconfig) && node.Kubeconfig+node.Context+os.Getenv("KUBECONFIG") == "" {
		var set specs.Set
		set, err = n.kubeletsCluster(ctx, cfg, process, kubeletErr)
		if in = (remote.Gathered{Input: node.Input(cfg, "", set), Source: "kubelet's cluster", Warnings: set.Warnings}); kubeletErr == nil {
			in.Capacity = process.Settings.Capacity(runtime.NumCPU())
		}
		if err == nil {
			in.ReadClusterConfig(ctx, n.client(process, cfg).ClusterConfig)
		}
	}
	// On a node, the plan is for another like it.
	if kubeletErr == nil && err == nil {
		in.Facts, _ = host.AllFacts(ctx, process.Settings, cfg.Kubelet.Unit) // A plan goes by what is known.
	}
	return in, err
}

func (n Node) kubeletsCluster(ctx context.Context, cfg config.Config, p kubelet.Process, kubeletErr error) (set specs.Set, err error) {
	if p.Settings.Kubeconfig == "" {
		return set, invalid.Errorf("%w, and no kubelet to take one from (%s); name manifests with -f, or a cluster with --kubeconfig",
			kube.ErrNoKubeconfig, cmp.Or(kubeletErr, errors.New("it has no --kubeconfig")).Error())
	}
	if set.Pods, err = specs.StaticPods(p.Settings.StaticPodPath); err != nil {
		set.Warnings = strings.Split(err.Error(), "\n")
	}
	if set.DaemonSets, err = n.client(p, cfg).DaemonSets(ctx); errors.Is(err, os.ErrPermission) {
		err = fmt.Errorf("cannot read kubelet's credentials in %s; run this as root, or give --kubeconfig", p.Settings.Kubeconfig)
	}
	return set, err
}

// ImagesToPull are those named and those of the node's manifests. With neither, they are all that a boot would pull before it has a cluster.
func (n Node) ImagesToPull(cfg config.Config, settings kubelet.Settings, refs []string, node remote.Hypothetical) (list prepull.List, o pull.Options, err error) {
	o = pull.Options{Concurrency: cfg.Images.Concurrency, Foreground: true, Sandbox: len(refs) == 0 || len(node.Paths) > 0}
	o.CRIOnly, o.DownloadCommand = cfg.Images.Engine == config.CRIEngine, downloadCommand()
	var static []*corev1.Pod
	var saved state.Saved
	if len(refs)+len(node.Paths) == 0 {
		node.Paths, o.Archives = cfg.Images.Manifests, cfg.Images.Archives
		if static, err = specs.StaticPods(settings.StaticPodPath); err != nil {
			return list, o, invalid.Input(err)
		}
		saved, _ = n.Store.Load() // What cannot be read has no list.
	} else {
		cfg.Images.Pull = config.ImagesOf(refs...)
	}
	set, err := specs.Read(node.Stdin, node.Paths...)
	if err != nil {
		return list, o, invalid.Input(err)
	}
	in := node.Input(cfg, settings.NodeName, set)
	in.StaticPods, in.LastBoot = append(static, in.StaticPods...), saved.Prepull.Images
	forecast := plan.Predict(in)
	for _, ds := range forecast.DaemonSets {
		if !ds.Targets {
			n.Note("Left out %s/%s: it does not target such a node; see --labels.", ds.Namespace, ds.Name)
		}
	}
	// To plan, a reference that cannot be read is a warning. Here it is an image that is missing.
	list.Start = true
	for _, ref := range slices.Concat(forecast.Images, forecast.Unreadable) {
		list.Images = append(list.Images, prepull.Image{Pull: plan.Pull{Ref: ref, Priority: plan.ForPod}})
	}
	return list, o, nil
}
