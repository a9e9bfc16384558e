package startup

import (
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
)

// fleetOverrideLife keeps a forgotten override from letting every later node open unchecked.
const fleetOverrideLife = time.Hour

func overrideOf(annotations map[string]string) string {
	return strings.ToLower(strings.TrimSpace(annotations[api.OverrideAnnotation]))
}

// NodeOverride returns the value of the Node's override, if there is a Node.
func NodeOverride(node *corev1.Node) string {
	if node == nil {
		return ""
	}
	return overrideOf(node.Annotations)
}

func (s *step) heldByOperator() bool {
	return NodeOverride(s.seen.Node) == api.OverrideHold && !s.observing()
}

// A FleetOverride is what the annotations on nodeinit's DaemonSet say. The zero value is none.
type FleetOverride struct {
	// Value and Until are the annotations' own text.
	Value, Until string
	// End is zero if Until is not a time.
	End time.Time
}

// Releases reports whether the override is in force.
func (o FleetOverride) Releases(now time.Time) bool {
	return o.Value == api.OverrideRelease && now.Before(o.End)
}

// FleetOverrideOf finds the override among the cluster's DaemonSets.
func FleetOverrideOf(daemonSets []*appsv1.DaemonSet) (o FleetOverride) {
	for _, ds := range daemonSets {
		if value := overrideOf(ds.Annotations); value != "" && scheduling.Key(ds) == api.DaemonSet {
			o = FleetOverride{Value: value, End: annotatedAt(ds).Add(fleetOverrideLife)}
			if until, named := ds.Annotations[api.OverrideUntilAnnotation]; named {
				o.Until = until
				o.End, _ = time.Parse(time.RFC3339, until)
			}
		}
	}
	return o
}

// annotatedAt is when whoever set the override last wrote to the DaemonSet, as the API server has recorded it.
func annotatedAt(ds *appsv1.DaemonSet) time.Time {
	for _, entry := range ds.ManagedFields {
		if entry.Time != nil && entry.FieldsV1 != nil && strings.Contains(entry.FieldsV1.GetRawString(), `"f:`+api.OverrideAnnotation+`"`) {
			return entry.Time.Time
		}
	}
	return ds.CreationTimestamp.Time
}

func (s *step) fleetOverrideReleases() bool {
	return FleetOverrideOf(s.seen.DaemonSets).Releases(s.seen.WallTime(s.clock.Now))
}
