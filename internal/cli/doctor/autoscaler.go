package doctor

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/nodeinit/nodeinit/internal/api"
)

// autoscalerFlags reports whether the container runs cluster-autoscaler, and returns the values of each of its flags. The
// container's command may be a shell command line.
func autoscalerFlags(c corev1.Container) (flags map[string][]string, found bool) {
	words := strings.Fields(strings.Join(slices.Concat(c.Command, c.Args), " "))
	repository, _, _ := strings.Cut(strings.ReplaceAll(path.Base(c.Image), "@", ":"), ":")
	found, flags = strings.HasPrefix(repository, "cluster-autoscaler"), map[string][]string{}
	for i, word := range words {
		name, value, joined := strings.Cut(word, "=")
		switch {
		case !strings.HasPrefix(word, "-"):
			found = found || i == 0 && path.Base(word) == "cluster-autoscaler"
			continue
		case !joined && i+1 < len(words) && !strings.HasPrefix(words[i+1], "-") && words[i+1] != `\`:
			value = words[i+1]
		case !joined:
			value = "true"
		}
		name = strings.TrimLeft(name, "-")
		flags[name] = append(flags[name], strings.Trim(value, `"'`))
	}
	return flags, found
}

// karpenterBefore113 reports whether the container's image tag names a Karpenter older than 1.13.
func karpenterBefore113(c corev1.Container) bool {
	match := regexp.MustCompile(`karpenter(?:/controller)?:v?([01]\.[1-9]?\d)\.`).FindStringSubmatch(c.Image)
	return match != nil && version.MustParseGeneric(match[1]).LessThan(version.MajorMinor(1, 13))
}

type missing struct {
	level         Level
	effect, flags string
}

func missingFlags(flags map[string][]string, taintKey string) (all []missing) {
	if !strings.HasPrefix(taintKey, api.StartupTaintPrefix) && !slices.Contains(slices.Concat(flags["startup-taint"], flags["ignore-taint"]), taintKey) {
		all = append(all, missing{Problem, "does not know the taint's key, so it adds nodes while others are held", "--startup-taint=" + taintKey})
	}
	var balances bool
	for _, value := range flags["balance-similar-node-groups"] {
		balances, _ = strconv.ParseBool(value) // The autoscaler would not start with any other value.
	}
	// With --balancing-label, cluster-autoscaler compares no other labels.
	if !balances || len(flags["balancing-label"]) > 0 {
		return all
	}
	var lacking []string
	for _, label := range []string{api.PhaseLabel, api.ObservingLabel} {
		if !slices.Contains(flags["balancing-ignore-label"], label) {
			lacking = append(lacking, "--balancing-ignore-label="+label)
		}
	}
	if len(lacking) > 0 {
		all = append(all, missing{Warning, "compares nodeinit's labels, so it does not balance a group that is empty or whose node is in another phase", strings.Join(lacking, " ")})
	}
	return all
}
