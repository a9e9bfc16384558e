package fleet

import (
	"context"
	"errors"
	"fmt"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/kube"
	"github.com/nodeinit/nodeinit/internal/kube/manifests"
)

// SetOwnOverride sets the Node's override, or removes it if value is empty. It fails if the Node's taints cannot follow.
func SetOwnOverride(ctx context.Context, m host.Machine, value string) (nodeName string, err error) {
	// A config that cannot be read is one of the reasons to release a node by hand.
	cfg, hold := m.Store.LoadConfig(m.Config).Config, value == api.OverrideHold
	inForce, _ := m.Store.WithClusterConfig(cfg)
	status, _ := m.Status() // Without one, nodeinit counts as not running.
	switch {
	case hold && inForce.Mode == config.Observe:
		return "", errors.New("cannot hold this node: the mode is observe")
	case hold && cfg.Taint.LiftedBy == config.ByController && status.Phase.Working():
		return "", errors.New("cannot hold a released node: with taint.liftedBy: controller, nodeinit sets no taint")
	}

	process, _ := host.LookUpKubelet(ctx, cfg.Kubelet.Unit) // Only its kubeconfig is needed.
	if process.Settings.Kubeconfig == "" {
		return "", fmt.Errorf("cannot find kubelet's kubeconfig; see systemctl cat %s", cfg.Kubelet.Unit)
	}
	client := m.Client(process, cfg)
	node, err := client.Node(ctx)
	if err != nil {
		return "", err
	}
	if _, observing := node.Labels[api.ObservingLabel]; observing && hold {
		return "", errors.New("cannot hold this node: nodeinit only observes it; see kubectl describe node " + node.Name)
	}
	change := kube.Change{Annotations: map[string]*string{api.OverrideAnnotation: nil}}
	if value != "" {
		change.Annotations[api.OverrideAnnotation] = &value
	}
	if _, err := client.Change(ctx, node.UID, change); err != nil {
		return "", err
	}

	keys := manifests.Options{TaintKey: cfg.Taint.Key}.Keys()
	_, tainted := scheduling.MergeTaints(node, keys, nil)
	byHand := "run: kubectl cordon " + node.Name
	if tainted {
		byHand = report.RemoveTaintsByHand(node, keys)
	}
	switch {
	case tainted == hold: // No taint has to change.
	case !status.Running:
		err = errors.New("nodeinit is not running (run: systemctl start nodeinit)")
	case tainted && process.PID == 0:
		return "", fmt.Errorf("the override is set, but Node %s keeps its taint until kubelet runs; see journalctl -u %s", node.Name, cfg.Kubelet.Unit)
	case cfg.Taint.LiftedBy != config.ByController:
		err = client.CanChangeTaints(ctx, keys)
	}
	if err != nil {
		return "", fmt.Errorf("the override is changed, but the taints of Node %s cannot follow: %w\nTo do without nodeinit, %s", node.Name, err, byHand)
	}
	return node.Name, nil
}
