package gate

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// noteDevices remembers what the node has offered, since any restart of kubelet withdraws it: the
// extended resources until their device plugins register again, and the ResourceSlices until their drivers publish them again.
func (d *decision) noteDevices() {
	node, restart := d.seen.Node, &d.round.Restart
	if node == nil || node.Status.NodeInfo.BootID != d.seen.BootID {
		return
	}
	var resources []corev1.ResourceName
	for name, amount := range node.Status.Allocatable {
		if strings.Contains(string(name), "/") && !amount.IsZero() {
			resources = append(resources, name)
		}
	}
	restart.Resources = slices.Compact(slices.Sorted(slices.Values(append(resources, restart.Resources...))))
	restart.Drivers = slices.Compact(slices.Sorted(slices.Values(append(slices.Collect(maps.Keys(d.seen.Drivers)), restart.Drivers...))))
}

// devices names them all.
func (d *decision) devices() (names []string) {
	for _, name := range d.round.Restart.Resources {
		names = append(names, string(name))
	}
	return append(names, d.round.Restart.Drivers...)
}

// deviceWaits has a wait for each that is not back.
func (d *decision) deviceWaits() (waits []Wait) {
	restart := d.round.Restart
	add := func(name, reason, fix string) {
		waits = append(waits, Wait{Name: name, Problem: Problem{reason, fix}, optional: true})
	}
	stale := len(d.boot.KubeletStarts) > 1 && !d.reportedSinceStart()
	for _, name := range restart.Resources {
		if amount := d.seen.Node.Status.Allocatable[name]; amount.IsZero() || stale {
			add("resource "+string(name), "its device plugin has not registered since kubelet restarted", "see the log of the device plugin that provides "+string(name))
		}
	}
	if source := d.seen.DriverSource; !source.Current {
		add("ResourceSlices", source.orNoAnswer().Reason, source.Fix)
	}
	for _, driver := range restart.Drivers {
		// Kubelet deletes the slices in the background, so those that are there just after its start are about to go.
		if !d.seen.Drivers[driver] || !d.reached(max(d.seen.Kubelet.Started, restart.Back).Add(kubeletStart)) {
			add("DRA driver "+driver, "has not published its ResourceSlices since kubelet started, which deletes them", "see kubectl get resourceslices, and the driver's log")
		}
	}
	return waits
}
