package main

import (
	"fmt"
	"os"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/nodeinit/nodeinit/internal/images/specs"
)

// daemonSets reads manifests as nodeinit plan does.
func daemonSets(paths []string) error {
	set, err := specs.Read(os.Stdin, paths...)
	switch {
	case len(paths) == 0:
		return errUsage
	case err != nil:
		return err
	case len(set.DaemonSets) == 0:
		return fmt.Errorf("there is no DaemonSet in %q", paths)
	}
	for _, ds := range set.DaemonSets {
		data, err := ds.Marshal()
		if err == nil {
			err = ask("Imitate", data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Imitate creates a stand-in for a DaemonSet, which comes in its protobuf form.
func (m *Machines) Imitate(data []byte, reply *string) error {
	var ds appsv1.DaemonSet
	if err := ds.Unmarshal(data); err != nil {
		return err
	}
	gate, err := m.cluster.Imitate(m.ctx, &ds)
	if err != nil {
		return fmt.Errorf("cannot create DaemonSet %s/%s: %w", ds.Namespace, ds.Name, err)
	}
	*reply = fmt.Sprintf("DaemonSet %s/%s is Ready on each node, unless %s holds false there.\n", ds.Namespace, ds.Name, gate)
	return nil
}
