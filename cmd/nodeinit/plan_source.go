package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/nodeinit/nodeinit/internal/cluster"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/specs"
)

// planSource is the pod specs that a plan is made from.
type planSource struct {
	specs.Set
	name string
	// capacity is the maxPods of the kubelet whose credentials were used, or 0.
	capacity int
}

func planSourceOf(c *cli.Context, cfg config.Config) (planSource, error) {
	paths, path, contextName := c.StringSlice("filename"), c.String("kubeconfig"), c.String("context")
	clusterNamed := path != "" || contextName != ""
	switch {
	case len(paths) > 0 && clusterNamed:
		return planSource{}, invalid("-f cannot go with --kubeconfig or --context; plan reads either files or a cluster")
	case len(content.IsDNS1123Label(c.String("namespace"))) > 0:
		return planSource{}, invalid("%q is not the name of a namespace; give one such as kube-system", c.String("namespace"))
	case len(paths) > 0:
		return planFromFiles(c, paths)
	case len(cfg.Images.Manifests) > 0 && !clusterNamed:
		return planFromFiles(c, cfg.Images.Manifests)
	case c.IsSet("namespace"):
		return planSource{}, invalid("-n is for objects in files; a cluster is planned with the DaemonSets of all its namespaces")
	}

	user, err := cluster.FindUser(path, contextName, userAgent())
	// Whoever sets $KUBECONFIG means that cluster, and no other.
	if errors.Is(err, cluster.ErrNoKubeconfig) && !clusterNamed && os.Getenv("KUBECONFIG") == "" {
		return planFromKubelet(c.Context, cfg)
	} else if err != nil {
		return planSource{}, invalidError{err}
	}
	source := planSource{name: "the context " + user.Context}
	source.DaemonSets, err = user.DaemonSets(c.Context)
	return source, err
}

// planFromFiles makes no plan from a part of its input, which would pass for the whole.
func planFromFiles(c *cli.Context, paths []string) (planSource, error) {
	set, err := specs.ReadIn(c.String("namespace"), c.App.Reader, paths...)
	if err != nil {
		return planSource{}, invalidError{err}
	}
	name := strings.Join(paths, ", ")
	if name == "-" {
		name = "standard input"
	} else if len(paths) > 3 {
		name = fmt.Sprintf("%d paths", len(paths))
	}
	return planSource{Set: set, name: name}, nil
}

func planFromKubelet(ctx context.Context, cfg config.Config) (planSource, error) {
	process, err := localKubelet(ctx, cfg)
	settings := process.Settings
	if settings.Kubeconfig == "" {
		why := "it has no --kubeconfig"
		if err != nil {
			why = err.Error()
		}
		return planSource{}, invalid("%w, and no kubelet to take one from (%s); name manifests with -f, or a cluster with --kubeconfig", cluster.ErrNoKubeconfig, why)
	}
	source := planSource{name: "kubelet's cluster"}
	if err == nil {
		source.capacity = settings.Capacity(runtime.NumCPU())
	}
	if source.Pods, err = specs.StaticPods(settings.StaticPodPath); err != nil {
		source.Warnings = strings.Split(err.Error(), "\n")
	}
	source.DaemonSets, err = nodeClient(process).DaemonSets(ctx)
	if errors.Is(err, os.ErrPermission) {
		err = fmt.Errorf("cannot read kubelet's credentials in %s; run this as root, or give --kubeconfig", settings.Kubeconfig)
	}
	return source, err
}
