package config

import (
	_ "crypto/sha512" // The reference parser accepts only digests whose hash is linked in.
	"fmt"
	"net"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/nodeinit/nodeinit/internal/api"
)

const maxConcurrency = 64

// validate reports every value that was decoded but breaks a rule.
func (c Config) validate(r *report) {
	if !r.has("apiVersion") {
		r.add("apiVersion", `is missing; add the line "apiVersion: %s"`, APIVersion)
	}
	if !r.has("kind") {
		r.add("kind", `is missing; add the line "kind: %s"`, Kind)
	}
	r.optional("configFrom.configMap", c.ConfigFrom.ConfigMap, CheckConfigMap)
	r.check("mode", checkChoice(c.Mode))
	r.check("deadline.then", checkChoice(c.Deadline.Then))
	r.check("taint.liftedBy", checkChoice(c.Taint.LiftedBy))
	r.check("kubelet.start", checkChoice(c.Kubelet.Start))
	r.check("daemonSets.readiness", checkChoice(c.DaemonSets.Readiness))
	r.check("daemonSets.cordonWindow", checkChoice(c.DaemonSets.CordonWindow))
	r.notNegative("stableFor", c.StableFor)
	r.notNegative("images.startJitter", c.Images.StartJitter)
	r.positive("drain.timeout", c.Drain.Timeout, "10m")
	c.Deadline.validate(r, c.StableFor)
	c.Taint.validate(r)
	c.validateLiftedBy(r)
	r.check("kubelet.unit", checkKubeletUnit(c.Kubelet.Unit))
	c.DaemonSets.validate(r)
	c.Images.validate(r)
	validateChecks(r, c.Checks)

	c.Metrics.validate(r)
	c.validateRamp(r)
	validateRolloutLabels(r, c.RolloutLabels)
}

// CheckConfigMap returns an error unless key is a ConfigMap's namespace/name.
func CheckConfigMap(key string) error {
	if !isNamespacedName(key) {
		return fmt.Errorf("%s is not a namespace and a name; write it as kube-system/nodeinit", quote(key))
	}
	return nil
}

func (im Images) validate(r *report) {
	r.check("images.engine", checkChoice(im.Engine))
	r.check("images.startContainerd", checkChoice(im.StartContainerd))
	r.check("images.pendingPods", checkChoice(im.PendingPods))
	if n := im.PendingLimit.Images; n < 1 || n > maxConcurrency {
		r.add("images.pendingLimit.images", "%d is out of range; use a number from 1 to %d, or set images.pendingPods: never", n, maxConcurrency)
	}
	if size := im.PendingLimit.Size; size < 1<<20 {
		r.add("images.pendingLimit.size", "%d bytes is less than any image; write a size such as 4Gi, or set images.pendingPods: never", int64(size))
	}
	for i, entry := range im.Pull {
		at := item("images.pull", i)
		switch {
		case r.has(at+".image") || !entry.Bare():
			r.require(at+".image", entry.Image, "registry.example/app:1", CheckImage)
		case entry.Image == "":
			r.add(at, "has no value; name an image, or remove it")
		default:
			r.check(at, CheckImage(entry.Image))
		}
		validateSelector(r, at, entry.NodeSelector)
	}
	for i, pattern := range im.Manifests {
		r.check(item("images.manifests", i), checkGlob(pattern))
	}
	for i, pattern := range im.Archives {
		r.check(item("images.archives", i), checkGlob(pattern))
	}
	if n := im.Concurrency; n < 1 || n > maxConcurrency {
		r.add("images.concurrency", "%d is out of range; use a number from 1 to %d", n, maxConcurrency)
	}
	providers := im.CredentialProviders
	r.optional("images.credentialProviders.config", providers.Config, checkPath)
	r.optional("images.credentialProviders.binDir", providers.BinDir, checkPath)
	if (providers.Config == "") != (providers.BinDir == "") {
		r.add("images.credentialProviders", "needs both config and binDir, as kubelet does")
	}
}

func (d Deadline) validate(r *report, stableFor time.Duration) {
	const optional, required = "deadline.optional", "deadline.required"
	r.positive(optional, d.Optional, "3m")
	r.positive(required, d.Required, "10m")
	if !r.invalid[required] {
		if stableFor >= d.Required {
			at := "stableFor"
			if !r.has(at) {
				at = required
			}
			r.add(at, "stableFor (%s) must be shorter than %s (%s), or no node passes in time",
				formatDuration(stableFor), required, formatDuration(d.Required))
		}
		if r.has(optional) && d.Optional > d.Required {
			r.add(optional, "%s (%s) is later than %s (%s); lower the first or raise the second",
				optional, formatDuration(d.Optional), required, formatDuration(d.Required))
		}
	}
	validateArgv(r, "deadline.run", d.Run, "[systemctl, poweroff]")
}

func validateArgv(r *report, path string, argv []string, example string) {
	for i, arg := range argv {
		switch at := item(path, i); {
		case i == 0 && strings.TrimSpace(arg) == "":
			r.add(at, "must name a program, as in %s", example)
		case len(argv) == 1 && strings.ContainsAny(arg, " \t\n"):
			r.add(at, "%s is not split by a shell; make each word an item, as in %s", quote(arg), example)
		case strings.ContainsRune(arg, 0):
			r.add(at, "holds a NUL character, which no argument can; remove it")
		}
	}
}

func (m Metrics) validate(r *report) {
	r.optional("metrics.textfile", m.Textfile, func(file string) error {
		if path.Ext(file) != ".prom" {
			return fmt.Errorf("%s does not end in .prom, so node-exporter would not read it; name a file such as nodeinit.prom in its directory", quote(file))
		}
		return checkPath(file)
	})
	r.optional("metrics.listen", m.Listen, func(address string) error {
		if host, port, err := net.SplitHostPort(address); err != nil || (host != "" && checkHost(host) != nil) || !isPort(port) {
			return fmt.Errorf(`%s is not host:port; write it as 127.0.0.1:9810, or as ":9810" for every address`, quote(address))
		}
		return nil
	})
}

func (t Taint) validate(r *report) {
	r.check("taint.key", CheckTaintKey(t.Key))
	for i, key := range t.Passing {
		at := item("taint.passing", i)
		r.check(at, checkKeySyntax(key))
		if key == t.Key || key == api.StatusTaintKey {
			r.add(at, "%s is nodeinit's own taint; list only the taints of others", quote(key))
		}
	}
}

func (c Config) validateLiftedBy(r *report) {
	switch t := c.Taint; {
	case t.LiftedBy == ByKubeconfig:
		r.require("taint.kubeconfig", t.Kubeconfig, "/etc/nodeinit/kubeconfig", checkPath)
	case t.Kubeconfig != "" && !r.invalid["taint.liftedBy"]:
		r.add("taint.kubeconfig", "is used only with liftedBy: kubeconfig; set that, or remove this")
	}
	if c.Taint.LiftedBy != ByController {
		return
	}
	if !strings.HasPrefix(c.Taint.Key, api.ControllerTaintPrefix) {
		r.add("taint.key", "node-readiness-controller removes only keys under %s; remove this line to use %s", api.ControllerTaintPrefix, api.ControllerTaintKey)
	}
	const noWrite = "needs a change of taints, which nodeinit cannot make with taint.liftedBy: controller; "
	for i, check := range c.Checks {
		if check.WhenFailing == TaintNode || check.WhenFailing == DrainNode {
			r.add(item("checks", i)+".whenFailing", noWrite+"use report, and give the check a condition for a rule of your own")
		}
	}
}

// CheckTaintKey says why key cannot be the startup taint's.
func CheckTaintKey(key string) error {
	if err := checkKeySyntax(key); err != nil {
		return err
	}
	if key == api.StatusTaintKey {
		return fmt.Errorf("%s is the taint of released nodes; use another key, such as %s", quote(key), api.DefaultTaintKey)
	}
	// Every node gets permission to remove the startup taint from itself, so its key must not be one that Kubernetes relies on.
	switch prefix, _, _ := strings.Cut(key, "/"); prefix {
	case "node.kubernetes.io", "node.cloudprovider.kubernetes.io", "node-role.kubernetes.io":
		return fmt.Errorf("%s belongs to Kubernetes; use a key of your own, such as %s", quote(key), api.DefaultTaintKey)
	}
	return nil
}

func checkKeySyntax(key string) error {
	if len(content.IsLabelKey(key)) == 0 {
		return nil
	}
	if i := strings.IndexAny(key, "=:"); i > 0 && len(content.IsLabelKey(key[:i])) == 0 {
		return fmt.Errorf("%s must be only a key, with no value or effect; did you mean %q?", quote(key), key[:i])
	}
	return fmt.Errorf("%s is not a taint key; write a name of up to 63 letters, digits, dots, dashes or underscores, "+
		"after an optional domain, as in example.com/starting", quote(key))
}

// CheckImage says why ref is not an image reference.
func CheckImage(ref string) error {
	// The parser is not given more than 1024 bytes: no valid reference is that long, and its errors copy their input.
	if len(ref) < 1024 {
		if _, err := reference.ParseDockerRef(ref); err == nil {
			return nil
		}
	}
	if _, rest, ok := strings.Cut(ref, "://"); ok && len(ref) < 1024 && CheckImage(rest) == nil {
		return fmt.Errorf("%s is a URL, not an image reference; did you mean %q?", quote(ref), rest)
	}
	return fmt.Errorf("%s is not an image reference; write [registry/]name[:tag][@digest], with the name in lower case", quote(ref))
}

func checkKubeletUnit(unit string) error {
	name, isService := strings.CutSuffix(unit, ".service")
	valid := len(unit) <= 255 && regexp.MustCompile(`^\w[\w:.-]*(@[\w:.-]+)?$`).MatchString(name)
	switch {
	case valid && !isService && !strings.Contains(name, "."):
		return fmt.Errorf("%s lacks its suffix; did you mean %q?", quote(unit), name+".service")
	case !valid || !isService:
		return fmt.Errorf("%s is not a service's name; write one such as kubelet.service, with no path", quote(unit))
	case name == "nodeinit":
		return fmt.Errorf("%s is nodeinit itself; name the unit that runs kubelet", quote(unit))
	}
	return nil
}

func (d DaemonSets) validate(r *report) {
	// Each required name is matched against each pattern, so both lists are bounded.
	const maxNames = 1000
	if len(d.Require) > maxNames || len(d.Ignore) > maxNames {
		r.add("daemonSets", "require and ignore take at most %d items each; use discover, and * in ignore", maxNames)
		return
	}
	var patterns []string
	for i, pattern := range d.Ignore {
		if isNamespacedName(strings.ReplaceAll(pattern, "*", "x")) {
			patterns = append(patterns, pattern)
			continue
		}
		r.add(item("daemonSets.ignore", i), `%s is not namespace/name in lower case; write it as "monitoring/*" or "*/fluentd"`, quote(pattern))
	}
	for i, key := range d.Require {
		switch at := item("daemonSets.require", i); {
		case strings.Contains(key, "*"):
			r.add(at, "%s is a pattern; name each required DaemonSet, as in kube-system/cilium", quote(key))
		case !isNamespacedName(key):
			r.add(at, "%s is not namespace/name in lower case; write it as kube-system/cilium", quote(key))
		default:
			if pattern := firstMatch(patterns, key); pattern != "" {
				r.add(at, "%s is also ignored, by %s; remove one of the two, or narrow the pattern", quote(key), quote(pattern))
			}
		}
	}
}

func isNamespacedName(key string) bool {
	namespace, name, _ := strings.Cut(key, "/")
	return len(content.IsDNS1123Label(namespace)) == 0 && len(content.IsDNS1123Subdomain(name)) == 0
}

// Requires says whether the DaemonSet with this namespace/name is required.
func (d DaemonSets) Requires(key string) bool { return slices.Contains(d.Require, key) }

// Ignores says whether the DaemonSet with this namespace/name is not waited for.
func (d DaemonSets) Ignores(key string) bool { return firstMatch(d.Ignore, key) != "" }

func firstMatch(patterns []string, key string) string {
	for _, pattern := range patterns {
		// Validation leaves * as the only special character, so no pattern is malformed.
		if ok, _ := path.Match(pattern, key); ok {
			return pattern
		}
	}
	return ""
}
