// Package manifests renders the cluster's side of nodeinit: the objects that let a node remove its own taint.
package manifests

import (
	"bytes"
	"cmp"
	"embed"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/plan"
)

const (
	// Namespace holds the service account and the DaemonSet.
	Namespace = "kube-system"
	// Name is that of the service account, the DaemonSet and the policy.
	Name = "nodeinit"
	// DaemonSet is the DaemonSet's namespace/name.
	DaemonSet = Namespace + "/" + Name
	// PhaseLabel is on every node that runs nodeinit.
	PhaseLabel = "nodeinit/phase"
	// ObservingLabel is on those of them that only observe, and so need no pod for a token.
	ObservingLabel = "nodeinit/observing"
	// TaintKeysAnnotation lists, on the role's binding, the keys that the policy lets a node change.
	TaintKeysAnnotation = "nodeinit/taint-keys"
	// PendingPodsAnnotation, on the DaemonSet, tells nodes that their token may list pods.
	PendingPodsAnnotation = "nodeinit/pending-pods"
	// OptionsAnnotation holds the Options, on the role OptionsRole.
	OptionsAnnotation, OptionsRole = "nodeinit/options", Name + "-list-daemonsets"
	// ProbeName names the Node and the Lease that the policies let no one create, which shows that they are in force.
	ProbeName = "nodeinit-policy-probe"
	// LifterGroup is the group of the identity in taint.kubeconfig.
	LifterGroup = "nodeinit:lifters"
	// DefaultPauseImage is what the token's pod runs.
	DefaultPauseImage = "registry.k8s.io/pause:3.10"
)

// Options are the parts that differ between clusters. An empty text means its default. Its JSON is a stored format.
type Options struct {
	TaintKey   string          `json:"taintKey"`
	LiftedBy   config.LiftedBy `json:"liftedBy"`
	PauseImage string          `json:"pauseImage"`
	// ConfigMaps are those that nodes may read, besides the one that has nodeinit's name.
	ConfigMaps []string `json:"configMaps"`
	// MaxTainted and MaxDraining are how many nodes may act on a failing check at a time.
	MaxTainted  int `json:"maxTainted"`
	MaxDraining int `json:"maxDraining"`
	// PendingPods lets the token list the pods of all namespaces.
	PendingPods bool `json:"pendingPods"`
	// NoGrant leaves out the role bindings that only the policies make safe.
	NoGrant bool `json:"-"`
}

// Size is how many Leases the pool has.
func (o Options) Size(pool Pool) int {
	return min(max(map[Pool]int{TaintPool: o.MaxTainted, DrainPool: o.MaxDraining}[pool], 0), LargestPool)
}

//go:embed templates
var templates embed.FS

// Render returns commented YAML, in the order in which to apply it.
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
	for _, key := range o.ConfigMaps {
		if err := config.CheckConfigMap(key); err != nil {
			return nil, fmt.Errorf("cannot use the ConfigMap: %w", err)
		}
	}
	if o.PendingPods && cmp.Or(o.LiftedBy, config.ByToken) != config.ByToken {
		return nil, fmt.Errorf("cannot grant the list of pending pods: only the token may have it, and taint.liftedBy is %s", o.LiftedBy)
	}
	for _, size := range []int{o.MaxTainted, o.MaxDraining} {
		if size < 0 || size > LargestPool {
			return nil, fmt.Errorf("cannot make a pool of %d Leases; use a number from 0 to %d", size, LargestPool)
		}
	}

	t, err := template.New("manifests").Funcs(template.FuncMap{"quote": strconv.Quote}).ParseFS(templates, "templates/*")
	if err != nil {
		return nil, fmt.Errorf("cannot read the manifests' templates: %w", err)
	}
	var out bytes.Buffer
	for i, part := range o.parts() {
		if i > 0 {
			out.WriteString("---\n")
		}
		if err := t.ExecuteTemplate(&out, part, o.values()); err != nil {
			return nil, fmt.Errorf("cannot render the manifests: %w", err)
		}
	}
	return out.Bytes(), nil
}

func (o Options) parts() []string {
	switch {
	case o.LiftedBy == config.ByController:
		return []string{"controller.yaml", "list.yaml", "config.yaml"}
	case o.NoGrant:
		return []string{"taints.yaml", "list.yaml", "config.yaml", "leases.yaml", "daemonset.yaml"}
	}
	return []string{"taints.yaml", "list.yaml", "config.yaml", "leases.yaml", "grants.yaml", "daemonset.yaml"}
}

// Keys are those of the taints that nodes may have. One that cannot read its configuration registers with the default key.
func (o Options) Keys() []string {
	return slices.Compact([]string{cmp.Or(o.TaintKey, config.DefaultTaintKey), config.DefaultTaintKey, config.StatusTaintKey})
}

// values is what the templates see.
type values struct {
	Namespace, Name, PhaseLabel, Group                 string
	LeaseNamespace, PoolLabel, SizeAnnotation          string
	ObservingLabel, ProbeName                          string
	CordonAnnotation, TaintKeysAnnotation              string
	PauseImage, Key                                    string
	PendingPodsAnnotation, OptionsAnnotation, LiftedBy string
	MaxTainted, MaxDraining                            int
	ByToken, PendingPods                               bool
	Keys                                               []string
	Leases                                             []lease
	ConfigMaps                                         []configMap
}

type configMap struct{ Namespace, Name string }

func (o Options) values() values {
	maps := []configMap{{Namespace, Name}}
	for _, key := range o.ConfigMaps {
		if namespace, name, _ := strings.Cut(key, "/"); !slices.Contains(maps, configMap{namespace, name}) {
			maps = append(maps, configMap{namespace, name})
		}
	}
	return values{
		ConfigMaps: maps, OptionsAnnotation: OptionsAnnotation, LiftedBy: string(cmp.Or(o.LiftedBy, config.ByToken)), MaxTainted: o.MaxTainted, MaxDraining: o.MaxDraining,
		Namespace: Namespace, Name: Name, PhaseLabel: PhaseLabel, Group: LifterGroup,
		LeaseNamespace: LeaseNamespace, PoolLabel: PoolLabel, SizeAnnotation: SizeAnnotation,
		ObservingLabel: ObservingLabel, ProbeName: ProbeName, CordonAnnotation: plan.CordonAnnotation, TaintKeysAnnotation: TaintKeysAnnotation,
		PauseImage: o.PauseImage, Key: o.TaintKey, ByToken: o.LiftedBy != config.ByKubeconfig,
		PendingPodsAnnotation: PendingPodsAnnotation, PendingPods: o.PendingPods,
		Keys:   o.Keys(),
		Leases: slices.Concat(TaintPool.leases(o.MaxTainted), DrainPool.leases(o.MaxDraining)),
	}
}
