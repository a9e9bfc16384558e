package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/input"
	"github.com/nodeinit/nodeinit/internal/kube"
	"github.com/nodeinit/nodeinit/internal/kube/manifests"
)

// mostSingly is the number of Nodes above which one list costs less than a request for each.
const mostSingly = 20

// Cluster is the one that a kubeconfig names.
type Cluster struct {
	user kube.User
	// taintKey is the one that its manifests are for.
	taintKey string
	owner    kube.Owner
}

// Connect reads the taint's key from the manifests.
func Connect(ctx context.Context, user kube.User) Cluster {
	// A person who may only read Nodes still sees those that have a default key. Any other error comes again with the Nodes.
	installed, _ := user.Installed(ctx, manifests.Options{})
	return Cluster{user, installed.Keys()[0], installed.Owner}
}

// Nodes lists those that match a label selector.
func (c Cluster) Nodes(ctx context.Context, selector string) ([]Node, error) {
	if _, err := labels.Parse(selector); err != nil {
		return nil, input.Invalidf("cannot read the selector %q: %w; write it as pool=gpu", selector, err)
	}
	objects, err := c.user.Nodes(ctx, selector)
	return c.read(objects...), err
}

// Watch calls show with the Nodes that match a label selector, or with the one of that name, at first and at most once a second after a change.
// It has no deadline: it ends when show returns false, or ctx ends.
func (c Cluster) Watch(ctx context.Context, selector, name string, show func([]Node) (more bool)) {
	changed := make(chan struct{}, 1)
	view := c.user.WatchNodes(ctx, selector, name, func() { background.Signal(changed) })
	for {
		select {
		case <-changed:
		case <-time.After(10 * time.Second): // A node that falls silent changes nothing.
		case <-ctx.Done():
			return
		}
		if seen := view.Seen(); seen.Current && (!show(c.read(seen.Items...)) || !background.Sleep(ctx, time.Second)) {
			return
		}
	}
}

// BootTimes returns what the Nodes alone show if the pods cannot be listed, together with that error.
func (c Cluster) BootTimes(ctx context.Context, nodes []Node) (BootTimes, error) {
	times, first := SumUp(nodes), NewFirstPods(nodes)
	err := c.user.EachBoundPod(ctx, first.Add)
	if err == nil {
		times.FirstWorkloads = append(times.FirstWorkloads, first.SumUp()...)
	}
	return times, err
}

// Named reads these Nodes, and fails if any is missing.
func (c Cluster) Named(ctx context.Context, names ...string) ([]Node, error) {
	for _, name := range names {
		if len(content.IsDNS1123Subdomain(name)) > 0 {
			return nil, input.Invalidf("%q is not the name of a Node; see nodeinit nodes", name)
		}
	}
	found, err := c.existing(ctx, names)
	errs := []error{err}
	var objects []*corev1.Node
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if object := found[name]; object != nil {
			objects = append(objects, object)
		} else if err == nil {
			errs = append(errs, fmt.Errorf("there is no Node %s; see nodeinit nodes", name))
		}
	}
	return c.read(objects...), errors.Join(errs...)
}

// existing returns those of the named Nodes that exist, and possibly others.
func (c Cluster) existing(ctx context.Context, names []string) (map[string]*corev1.Node, error) {
	found := map[string]*corev1.Node{}
	if len(names) > mostSingly {
		objects, err := c.user.Nodes(ctx, "")
		for _, object := range objects {
			found[object.Name] = object
		}
		return found, err
	}
	for _, name := range names {
		if object, err := c.user.Node(ctx, name); err == nil {
			found[name] = object
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return found, nil
}

func (c Cluster) read(objects ...*corev1.Node) []Node {
	nodes := Read(objects, c.taintKey, time.Now())
	for _, n := range nodes {
		for i := range n.Waiting {
			n.Waiting[i].Fix = c.owner.Rephrase(n.Waiting[i].Fix)
		}
	}
	return nodes
}
