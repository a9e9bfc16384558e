package config

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
)

const (
	// maxWaves limits maxPods.ramp, since each wave restarts kubelet while workloads run.
	maxWaves         = 20
	maxRolloutLabels = 100
)

func (c Config) validateRamp(r *report) {
	const at = "maxPods.ramp"
	ramp := c.MaxPods.Ramp
	r.positive("maxPods.rampTimeout", c.MaxPods.RampTimeout, "30s")
	switch {
	case len(ramp) == 0:
		return
	case len(ramp) > maxWaves:
		r.add(at, "has %d waves, each a restart of kubelet; keep at most %d", len(ramp), maxWaves)
		return
	case c.Taint.LiftedBy == ByController:
		r.add(at, "needs a change of taints, which nodeinit cannot make with taint.liftedBy: controller; remove it")
	case !c.ReducesMaxPods():
		r.add(at, "raises a reduced maxPods, and this config does not reduce it; set maxPods.startup to a number")
	}
	for i, pods := range ramp {
		switch {
		case pods < 1 || pods > highestMaxPods:
			r.add(item(at, i), "%d is out of range; use a number of pods from 1 to %d", pods, highestMaxPods)
		case i > 0 && pods <= ramp[i-1]:
			r.add(item(at, i), "%d is not above %d; each is the node's whole maxPods, as in [20, 50]", pods, ramp[i-1])
		}
	}
}

func validateRolloutLabels(r *report, labels []RolloutLabel) {
	if len(labels) > maxRolloutLabels {
		r.add("rolloutLabels", "has %d items; keep at most %d", len(labels), maxRolloutLabels)
		return
	}
	for i, label := range labels {
		at := item("rolloutLabels", i)
		if r.invalid[at] {
			continue
		}
		r.notNegative(at+".spread", label.Spread)
		r.require(at+".key", label.Key, "example.com/logging", checkRolloutLabel)
		if j := slices.IndexFunc(labels[:i], func(other RolloutLabel) bool { return other.Key == label.Key }); j >= 0 {
			r.add(at+".key", "%s is already set by rolloutLabels[%d]; keep one", quote(label.Key), j)
		}
		if len(content.IsLabelValue(label.Value)) > 0 {
			r.add(at+".value", "%s is not a label's value; write up to 63 letters, digits, dots, dashes or underscores", quote(label.Value))
		}
	}
}

// checkRolloutLabel refuses a label that the NodeRestriction admission plugin forbids a node to set, or that kubelet or nodeinit already sets.
func checkRolloutLabel(key string) error {
	domain, _, prefixed := strings.Cut(key, "/")
	within := func(domains ...string) bool {
		return prefixed && slices.ContainsFunc(domains, func(d string) bool { return domain == d || strings.HasSuffix(domain, "."+d) })
	}
	switch {
	case len(content.IsLabelKey(key)) > 0:
		return fmt.Errorf("%s is not a label's key; write one such as example.com/logging", quote(key))
	case within("nodeinit"), key == "node.kubernetes.io/instance-type":
		return fmt.Errorf("%s is set by nodeinit or kubelet already; use a key of your own, such as example.com/logging", quote(key))
	case within("kubernetes.io", "k8s.io") && !within("node.kubernetes.io", "kubelet.kubernetes.io"):
		return fmt.Errorf("a node may not set %s on itself; use a key outside kubernetes.io and k8s.io, or under node.kubernetes.io", quote(key))
	}
	return nil
}
