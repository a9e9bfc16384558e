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

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
)

// DefaultPauseImage is the image of nodeinit's DaemonSet. That pod does nothing: the node's token is only bound to it.
const DefaultPauseImage = "registry.k8s.io/pause:3.10"

// Options are the settings that differ between clusters. An empty string means the default. The JSON form is stored in the
// cluster, so it must stay compatible.
type Options struct {
	TaintKey   string          `json:"taintKey"`
	LiftedBy   config.LiftedBy `json:"liftedBy"`
	PauseImage string          `json:"pauseImage"`
	// ConfigMaps are the ConfigMaps that nodes may read, besides kube-system/nodeinit.
	ConfigMaps []string `json:"configMaps"`
	// MaxTainted and MaxDraining are how many nodes may act on a failing check at a time.
	MaxTainted  int `json:"maxTainted"`
	MaxDraining int `json:"maxDraining"`
	// PendingPods lets the token list the pods of all namespaces.
	PendingPods bool `json:"pendingPods"`
	// NoGrant leaves out the role bindings, which are safe only once the admission policies are in force.
	NoGrant bool `json:"-"`
}

// Size returns the number of Leases in the pool.
func (o Options) Size(pool api.Pool) int {
	return min(max(map[api.Pool]int{api.TaintPool: o.MaxTainted, api.DrainPool: o.MaxDraining}[pool], 0), LargestPool)
}

//go:embed templates
var templates embed.FS

// Render returns commented YAML, in the order in which to apply it.
func Render(o Options) ([]byte, error) {
	o.TaintKey = cmp.Or(o.TaintKey, api.DefaultTaintKey)
	o.PauseImage = cmp.Or(o.PauseImage, DefaultPauseImage)
	// These checks allow only ASCII without quotes, backslashes or spaces, so Go's quoting is also valid in YAML and CEL.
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

// Keys returns the keys of the taints that nodes may change. The default key is always included, because a node that cannot
// read its config registers with that key.
func (o Options) Keys() []string {
	return slices.Compact([]string{cmp.Or(o.TaintKey, api.DefaultTaintKey), api.DefaultTaintKey, api.StatusTaintKey})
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
	maps := []configMap{{api.Namespace, api.Name}}
	for _, key := range o.ConfigMaps {
		if namespace, name, _ := strings.Cut(key, "/"); !slices.Contains(maps, configMap{namespace, name}) {
			maps = append(maps, configMap{namespace, name})
		}
	}
	return values{
		ConfigMaps: maps, OptionsAnnotation: api.OptionsAnnotation, LiftedBy: string(cmp.Or(o.LiftedBy, config.ByToken)), MaxTainted: o.MaxTainted, MaxDraining: o.MaxDraining,
		Namespace: api.Namespace, Name: api.Name, PhaseLabel: api.PhaseLabel, Group: api.LifterGroup,
		LeaseNamespace: api.LeaseNamespace, PoolLabel: api.PoolLabel, SizeAnnotation: api.SizeAnnotation,
		ObservingLabel: api.ObservingLabel, ProbeName: api.ProbeName, CordonAnnotation: api.CordonAnnotation, TaintKeysAnnotation: api.TaintKeysAnnotation,
		PauseImage: o.PauseImage, Key: o.TaintKey, ByToken: o.LiftedBy != config.ByKubeconfig,
		PendingPodsAnnotation: api.PendingPodsAnnotation, PendingPods: o.PendingPods,
		Keys:   o.Keys(),
		Leases: slices.Concat(leasesOf(api.TaintPool, o.MaxTainted), leasesOf(api.DrainPool, o.MaxDraining)),
	}
}
