// Package manifests renders the cluster's side of nodeinit: the objects that let a node lift its own taint.
package manifests

import (
	"bytes"
	"cmp"
	_ "embed"
	"fmt"
	"slices"
	"strconv"
	"text/template"

	"github.com/nodeinit/nodeinit/internal/config"
)

const (
	// Namespace holds the service account and the DaemonSet.
	Namespace = "kube-system"
	// Name is that of the service account, the DaemonSet and the policy.
	Name = "nodeinit"
	// PhaseLabel is on every node that runs nodeinit.
	PhaseLabel = "nodeinit/phase"
	// DefaultPauseImage is what the token's pod runs.
	DefaultPauseImage = "registry.k8s.io/pause:3.10"
)

// Options are the parts that differ between clusters. An empty text means its default.
type Options struct {
	TaintKey   string
	PauseImage string
	// MaxTainted and MaxDraining are how many nodes may act on a failing check at a time.
	MaxTainted, MaxDraining int
}

//go:embed manifests.yaml.tmpl
var source string

// Render returns commented YAML for `kubectl apply -f -`.
func Render(o Options) ([]byte, error) {
	o.TaintKey = cmp.Or(o.TaintKey, config.DefaultTaintKey)
	o.PauseImage = cmp.Or(o.PauseImage, DefaultPauseImage)
	// These checks leave only ASCII with no quote, backslash or space, which Go, YAML and CEL quote alike.
	if err := config.CheckTaintKey(o.TaintKey); err != nil {
		return nil, fmt.Errorf("cannot use the taint key: %w", err)
	}
	if err := config.CheckImage(o.PauseImage); err != nil {
		return nil, fmt.Errorf("cannot use the pause image: %w", err)
	}
	for _, size := range []int{o.MaxTainted, o.MaxDraining} {
		if size < 0 || size > LargestPool {
			return nil, fmt.Errorf("cannot make a pool of %d Leases; use a number from 0 to %d", size, LargestPool)
		}
	}

	t, err := template.New("manifests").Funcs(template.FuncMap{"quote": strconv.Quote}).Parse(source)
	if err != nil {
		return nil, fmt.Errorf("cannot read the manifests' template: %w", err)
	}
	var out bytes.Buffer
	err = t.Execute(&out, struct {
		Namespace, Name, PhaseLabel, PauseImage   string
		LeaseNamespace, PoolLabel, SizeAnnotation string
		Keys                                      []string
		Leases                                    []lease
	}{
		Namespace, Name, PhaseLabel, o.PauseImage,
		LeaseNamespace, PoolLabel, SizeAnnotation,
		// A node that cannot read its configuration registers with the default key.
		slices.Compact([]string{o.TaintKey, config.DefaultTaintKey, config.StatusTaintKey}),
		slices.Concat(TaintPool.leases(o.MaxTainted), DrainPool.leases(o.MaxDraining)),
	})
	if err != nil {
		return nil, fmt.Errorf("cannot render the manifests: %w", err)
	}
	return out.Bytes(), nil
}
