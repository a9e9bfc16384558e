package plan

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

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/prepull"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/images/download"
	"github.com/nodeinit/nodeinit/internal/images/pull"
	"github.com/nodeinit/nodeinit/internal/images/specs"
	"github.com/nodeinit/nodeinit/internal/input"
	"github.com/nodeinit/nodeinit/internal/kube"
	"github.com/nodeinit/nodeinit/internal/state"
)

// GatherOnMachine gathers a plan's input from the manifests, or else with the user's kubeconfig, or else with kubelet's.
func GatherOnMachine(ctx context.Context, m host.Machine, cfg config.Config, node Hypothetical) (Gathered, error) {
	process, kubeletErr := host.LookUpKubelet(ctx, cfg.Kubelet.Unit)
	in, err := node.Gather(ctx, cfg, m.UserAgent())
	// Fall back to kubelet's cluster only if the user has named no kubeconfig and no context.
	if errors.Is(err, kube.ErrNoKubeconfig) && node.Kubeconfig+node.Context+os.Getenv("KUBECONFIG") == "" {
		var set specs.Set
		set, err = kubeletsCluster(ctx, m, cfg, process, kubeletErr)
		if in = (Gathered{Input: node.Input(cfg, "", set), Source: "kubelet's cluster", Warnings: set.Warnings}); kubeletErr == nil {
			in.Capacity = process.Settings.Capacity(runtime.NumCPU())
		}
		if err == nil {
			in.ReadClusterConfig(ctx, m.Client(process, cfg).ClusterConfig)
		}
	}
	// On a node, the plan is for a new node with the same platform and kubelet.
	if kubeletErr == nil && err == nil {
		in.Facts, _ = host.AllFacts(ctx, process.Settings, cfg.Kubelet.Unit) // The plan uses whichever facts were found.
	}
	return in, err
}

func kubeletsCluster(ctx context.Context, m host.Machine, cfg config.Config, p kubelet.Process, kubeletErr error) (set specs.Set, err error) {
	if p.Settings.Kubeconfig == "" {
		return set, input.Invalidf("%w, and no kubelet to take one from (%s); name manifests with -f, or a cluster with --kubeconfig",
			kube.ErrNoKubeconfig, cmp.Or(kubeletErr, errors.New("it has no --kubeconfig")).Error())
	}
	if set.Pods, err = specs.StaticPods(p.Settings.StaticPodPath); err != nil {
		set.Warnings = strings.Split(err.Error(), "\n")
	}
	if set.DaemonSets, err = m.Client(p, cfg).DaemonSets(ctx); errors.Is(err, os.ErrPermission) {
		err = fmt.Errorf("cannot read kubelet's credentials in %s; run this as root, or give --kubeconfig", p.Settings.Kubeconfig)
	}
	return set, err
}

// ImagesToPull returns the images for "nodeinit pull": the images in refs, and the images in the node's manifests. If
// neither is given, it returns everything that a boot would pull before it can reach the cluster.
func ImagesToPull(m host.Machine, cfg config.Config, settings kubelet.Settings, refs []string, node Hypothetical) (list prepull.List, o pull.Options, err error) {
	o = pull.Options{Concurrency: cfg.Images.Concurrency, Foreground: true, Sandbox: len(refs) == 0 || len(node.Paths) > 0}
	o.CRIOnly, o.DownloadCommand = cfg.Images.Engine == config.CRIEngine, download.Command()
	var static []*corev1.Pod
	var saved state.Saved
	if len(refs)+len(node.Paths) == 0 {
		node.Paths, o.Archives = cfg.Images.Manifests, cfg.Images.Archives
		if static, err = specs.StaticPods(settings.StaticPodPath); err != nil {
			return list, o, input.Invalid(err)
		}
		saved, _ = m.Store.Load() // Without saved state, the last boot's images are left out.
	} else {
		cfg.Images.Pull = config.ImagesOf(refs...)
	}
	set, err := specs.Read(node.Stdin, node.Paths...)
	if err != nil {
		return list, o, input.Invalid(err)
	}
	in := node.Input(cfg, settings.NodeName, set)
	in.StaticPods, in.LastBoot = append(static, in.StaticPods...), saved.Prepull.Images
	forecast := Predict(in)
	for _, ds := range forecast.DaemonSets {
		if !ds.Targets {
			m.Note("Left out %s/%s: it does not target such a node; see --labels.", ds.Namespace, ds.Name)
		}
	}
	// "nodeinit plan" only warns about an invalid reference. Here the reference is listed, so that it fails as a missing
	// image.
	list.Start = true
	for _, ref := range slices.Concat(forecast.Images, forecast.Unreadable) {
		list.Images = append(list.Images, prepull.Image{Pull: prepull.Pull{Ref: ref, Priority: prepull.ForPod}})
	}
	return list, o, nil
}
