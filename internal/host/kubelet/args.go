package kubelet

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/host/systemd/syntax"
)

// ArgsVariable is the variable that ends kubelet's command line in the drop-in.
const ArgsVariable = "NODEINIT_KUBELET_ARGS"

// Args returns the flags to append to kubelet's command line: the taint unless
// it is nil, and maxPods if it is above zero.
func Args(s Settings, taint *corev1.Taint, maxPods int) []string {
	var args []string
	if taint != nil {
		// The flag replaces every earlier list of taints, and kubelet refuses to start if a key and effect appear twice. For
		// such a duplicate, kubelet's own taint is kept.
		var specs []string
		seen := map[corev1.Taint]bool{}
		for _, t := range append(slices.Clone(s.Taints), *taint) {
			if id := (corev1.Taint{Key: t.Key, Effect: t.Effect}); !seen[id] {
				seen[id] = true
				specs = append(specs, t.ToString())
			}
		}
		args = append(args, "--register-with-taints="+strings.Join(specs, ","))
	}
	if maxPods > 0 {
		args = append(args, "--max-pods="+strconv.Itoa(maxPods))
	}
	return args
}

// ParallelPullArgs returns the flags that let kubelet pull images in parallel, or nil if kubelet has its own setting for
// that. With serial pulls, a pod whose image is pre-pulled can wait behind a pod whose image is not. The burst is raised
// because a parallel pull beyond the burst fails instead of waiting.
func ParallelPullArgs(s Settings) []string {
	if s.PullsTuned {
		return nil
	}
	return []string{"--serialize-image-pulls=false", "--registry-burst=100"}
}

// EnvFile returns an environment file from which systemd expands ArgsVariable
// to exactly args.
func EnvFile(args []string) []byte {
	return []byte(syntax.Assignment(ArgsVariable, syntax.JoinVariable(args)))
}

// setTaints replaces the taints with those of --register-with-taints.
func (s *Settings) setTaints(list string) error {
	s.Taints = nil
	if list == "" {
		return nil
	}
	for spec := range strings.SplitSeq(list, ",") {
		// Kubelet shares kubectl's parser, and discards its "key-" removals.
		if strings.HasSuffix(spec, "-") {
			continue
		}
		pair, effect, ok := strings.Cut(spec, ":")
		if !ok {
			return fmt.Errorf("%q is not of the form key[=value]:effect", spec)
		}
		key, value, _ := strings.Cut(pair, "=")
		s.Taints = append(s.Taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
	}
	return nil
}

// checkTaints refuses taints that Args could not write as a flag. A config file may omit a taint's effect, but the same
// taint in a flag would keep kubelet from starting.
func checkTaints(taints []corev1.Taint) error {
	for _, t := range taints {
		switch t.Effect {
		case corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute:
		default:
			return fmt.Errorf("cannot use kubelet's taint %q: its effect is %q; use NoSchedule, PreferNoSchedule or NoExecute", t.Key, t.Effect)
		}
		if t.Key == "" || strings.ContainsAny(t.Key+t.Value, ",:=\x00") {
			return fmt.Errorf("cannot use kubelet's taint %q: write its key and value as for a label", t.ToString())
		}
	}
	return nil
}
