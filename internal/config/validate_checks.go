package config

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/nodeinit/nodeinit/internal/api"
)

const (
	maxChecks    = 100
	maxThreshold = 1000
	minInterval  = 100 * time.Millisecond
)

// validateChecks validates each check, and reports names and conditions that conflict between checks.
func validateChecks(r *report, checks []Check) {
	if len(checks) > maxChecks {
		r.add("checks", "has %d items; keep at most %d", len(checks), maxChecks)
		return
	}
	for i, c := range checks {
		at := item("checks", i)
		if r.invalid[at] {
			continue
		}
		c.validate(r, at)
		for j, other := range checks {
			switch {
			case c.Condition == "":
			case j < i && c.Condition == other.Condition:
				r.add(at+".condition", "%s is already set by checks[%d]; give each check a condition of its own", quote(c.Condition), j)
			case other.NodeCondition != nil && c.Condition == other.NodeCondition.Type:
				r.add(at+".condition", "%s is what checks[%d] reads, so nodeinit would overwrite it; use another name", quote(c.Condition), j)
			}
			if j < i && c.Name == other.Name {
				r.add(at+".name", "%s is already the name of checks[%d]; give each check a name of its own", quote(c.Name), j)
			}
		}
	}
}

func (c Check) validate(r *report, at string) {
	r.require(at+".name", c.Name, "haproxy", checkName)
	c.validateKind(r, at)
	r.optional(at+".condition", c.Condition, checkWritableCondition)
	if c.Interval < minInterval {
		r.add(at+".interval", "must be at least %s, such as 10s", minInterval)
	}
	r.positive(at+".timeout", c.Timeout, "3s")
	r.check(at+".whenFailing", checkChoice(c.WhenFailing))
	r.check(at+".failureThreshold", checkThreshold(c.FailureThreshold))
	r.check(at+".successThreshold", checkThreshold(c.SuccessThreshold))
	if c.BeforePull && c.DaemonSet == nil && (c.NeedsCluster() || c.CSI != nil) {
		r.add(at+".beforePull", "this kind of check waits for pods, whose images are what the pre-pull is for; remove beforePull, or put it on a daemonSet check")
	}
	validateSelector(r, at, c.NodeSelector)
}

func validateSelector(r *report, at string, selector map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(selector)) {
		switch at, value := child(at+".nodeSelector", key), selector[key]; {
		case len(content.IsLabelKey(key)) > 0:
			r.add(at, "%s is not a label's key; write the selector as {example.com/pool: gpu}", quote(key))
		case len(content.IsLabelValue(value)) > 0:
			r.add(at, "%s is not a label's value; write up to 63 letters, digits, dots, dashes or underscores", quote(value))
		}
	}
}

func (c Check) validateKind(r *report, at string) {
	var all, given []string
	for _, kind := range []struct {
		key   string
		given bool
		rules interface{ validate(*report, string) }
	}{
		{"systemd", c.Systemd != nil, c.Systemd},
		{"http", c.HTTP != nil, c.HTTP},
		{"tcp", c.TCP != nil, c.TCP},
		{"grpc", c.GRPC != nil, c.GRPC},
		{"dns", c.DNS != nil, c.DNS},
		{"file", c.File != nil, c.File},
		{"disk", c.Disk != nil, c.Disk},
		{"csi", c.CSI != nil, c.CSI},
		{"resource", c.Resource != nil, c.Resource},
		{"nodeCondition", c.NodeCondition != nil, c.NodeCondition},
		{"daemonSet", c.DaemonSet != nil, c.DaemonSet},
		{"exec", c.Exec != nil, c.Exec},
	} {
		all = append(all, kind.key)
		if !kind.given && !r.invalid[child(at, kind.key)] {
			continue
		}
		given = append(given, kind.key)
		if path := child(at, kind.key); !r.invalid[path] {
			kind.rules.validate(r, path)
		}
	}
	switch {
	case len(given) == 0:
		r.add(at, "has no kind; add one of %s", oneOf(all))
	case len(given) > 1:
		r.add(at, "has %d kinds (%s); make each a check of its own", len(given), strings.Join(given, ", "))
	}
}

func checkName(name string) error {
	if !regexp.MustCompile(`^[[:alnum:]][\w.-]{0,62}$`).MatchString(name) {
		return fmt.Errorf("%s is not a check's name; write up to 63 letters, digits, dots, dashes or underscores, such as data-disk", quote(name))
	}
	return nil
}

func checkThreshold(n int) error {
	if n < 1 || n > maxThreshold {
		return fmt.Errorf("%d is out of range; use a number from 1 to %d", n, maxThreshold)
	}
	return nil
}

// checkConditionType says why a check can neither read nor write this condition.
func checkConditionType(name string) error {
	switch {
	case len(content.IsLabelKey(name)) > 0:
		return fmt.Errorf("%s is not a condition's type; write one word of up to 63 letters and digits, such as HAProxyHealthy", quote(name))
	case strings.EqualFold(name, api.ReadyCondition):
		return fmt.Errorf("%s is nodeinit's own condition, which sums up the checks; use another", quote(name))
	}
	return nil
}

// checkWritableCondition says why a check cannot write this condition.
func checkWritableCondition(name string) error {
	// The node lifecycle controller turns each of these into a taint.
	for _, taken := range append([]string{"NetworkUnavailable"}, kubeletConditions...) {
		if strings.EqualFold(name, taken) {
			return fmt.Errorf("%s belongs to Kubernetes; use a name of your own, such as HAProxyHealthy", quote(name))
		}
	}
	return checkConditionType(name)
}
