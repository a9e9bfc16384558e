package main

import (
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/cluster"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/gate"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/manifests"
)

func releaseCommand() *cli.Command {
	return &cli.Command{
		Name:  "release",
		Usage: "let workloads onto this node, whatever it is waiting for",
		Description: "Sets " + gate.OverrideAnnotation + "=release on the Node, which also ends a hold. The cap still goes before the taint.\n" +
			"The exit status is 1 if nodeinit cannot act on it.",
		Action: func(c *cli.Context) error {
			return setOverride(c, gate.OverrideRelease, "will be released; to follow that, run: nodeinit status --watch")
		},
	}
}

func holdCommand() *cli.Command {
	return &cli.Command{
		Name:        "hold",
		Usage:       "keep new pods off this node",
		Description: "Sets " + gate.OverrideAnnotation + "=hold on the Node. Pods that are bound stay.",
		Flags:       []cli.Flag{&cli.BoolFlag{Name: "undo", Usage: "end the hold, and leave the rest to the node's checks", DisableDefaultText: true}},
		Action: func(c *cli.Context) error {
			if c.Bool("undo") {
				return setOverride(c, "", "has no override")
			}
			return setOverride(c, gate.OverrideHold, "will take no new pods; to end that, run: nodeinit hold --undo")
		},
	}
}

// setOverride removes the annotation if value is empty.
func setOverride(c *cli.Context, value, outcome string) error {
	if err := needRoot(); err != nil {
		return err
	}
	store, err := host.Store()
	if err != nil {
		return err
	}
	// A config that cannot be read is one of the reasons to release a node by hand.
	file := hostConfigOf(c)
	cfg := store.LoadConfig(file.path, file.required)
	status, _ := readStatus(store) // Without one, nodeinit counts as not running.
	switch {
	case value != gate.OverrideHold:
	case cfg.Mode == config.Observe:
		return errors.New("cannot hold this node: the mode is observe")
	case cfg.Taint.LiftedBy == config.ByController && status.Phase.Working():
		return errors.New("cannot hold a released node: with taint.liftedBy: controller, nodeinit sets no taint")
	}

	process, _ := localKubelet(c.Context, cfg.Config) // Only its kubeconfig is needed.
	if process.Settings.Kubeconfig == "" {
		return fmt.Errorf("cannot find kubelet's kubeconfig; see systemctl cat %s", cfg.Kubelet.Unit)
	}
	client := lifterClient(process, cfg.Config)
	node, err := client.Node(c.Context)
	if err != nil {
		return err
	}
	if _, observing := node.Labels[manifests.ObservingLabel]; observing && value == gate.OverrideHold {
		return errors.New("cannot hold this node: nodeinit only observes it; see kubectl describe node " + node.Name)
	}
	change := cluster.Change{Annotations: map[string]*string{gate.OverrideAnnotation: nil}}
	if value != "" {
		change.Annotations[gate.OverrideAnnotation] = &value
	}
	if _, err := client.Change(c.Context, node.UID, change); err != nil {
		return err
	}

	keys := manifests.Options{TaintKey: cfg.Taint.Key}.Keys()
	_, tainted := cluster.MergeTaints(node, keys, nil)
	byHand := "run: kubectl cordon " + node.Name
	if tainted {
		byHand = gate.RemoveTaintsByHand(node, keys)
	}
	switch {
	case tainted == (value == gate.OverrideHold): // No taint has to change.
	case !status.Running:
		err = errors.New("nodeinit is not running (run: systemctl start nodeinit)")
	case tainted && process.PID == 0:
		return fmt.Errorf("the override is set, but Node %s keeps its taint until kubelet runs; see journalctl -u %s", node.Name, cfg.Kubelet.Unit)
	case cfg.Taint.LiftedBy != config.ByController:
		err = client.CanChangeTaints(c.Context, keys)
	}
	if err != nil {
		return fmt.Errorf("the override is changed, but the taints of Node %s cannot follow: %w\nTo do without nodeinit, %s", node.Name, err, byHand)
	}
	fmt.Fprintf(c.App.Writer, "Node %s %s\n", node.Name, outcome)
	return nil
}
