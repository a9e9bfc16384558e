package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/pods"
)

type daemonSetCheck struct {
	config.DaemonSetCheck
	asksCluster
}

// attempt passes if any of the DaemonSet's pods is serving; there are two during a surge.
func (c daemonSetCheck) attempt(ctx context.Context) error {
	all, err := c.cluster.Pods(ctx)
	if err != nil {
		return offline(err)
	}
	group := pods.ByDaemonSet(all)[c.Name]
	if len(group) == 0 {
		namespace, name, _ := strings.Cut(c.Name, "/")
		return fmt.Errorf("DaemonSet %s has no pod on this node; see that it selects the node and tolerates nodeinit's taints: "+
			"kubectl -n %s describe daemonset %s", c.Name, namespace, name)
	}
	// A cache has no order, and the reason should keep to one pod.
	slices.SortFunc(group, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	ready := slices.IndexFunc(group, pods.Ready)
	if ready < 0 {
		if marked := slices.IndexFunc(group, pods.MarkedUnready); marked >= 0 {
			reason, _ := pods.Explain(group[marked])
			return offline(errors.New(reason))
		}
		reason, fix := pods.Explain(group[0])
		return fmt.Errorf("%s; %s", reason, fix)
	}
	running, err := c.cluster.Running(ctx)
	if err != nil {
		return unknownf("pod %s cannot be confirmed as running: %w", group[ready].Name, err)
	}
	if !slices.ContainsFunc(group, func(pod *corev1.Pod) bool { return pods.Ready(pod) && pods.AllRunning(pod, running) }) {
		return fmt.Errorf("pod %s is reported Ready, but its containers are not running; %s", group[ready].Name, pods.Describe(group[ready]))
	}
	return nil
}

func (daemonSetCheck) late(time.Duration) error {
	return unknownf("the API server or the container runtime did not answer in time")
}
