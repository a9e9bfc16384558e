package gate

import (
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/nodeinit/nodeinit/internal/plan"
)

const (
	// OverrideAnnotation is the operator's switch, on a Node or on nodeinit's DaemonSet.
	OverrideAnnotation = "nodeinit/override"
	// OverrideUntilAnnotation names the end of the DaemonSet's.
	OverrideUntilAnnotation = OverrideAnnotation + "-until"

	// The values of the override.
	OverrideRelease = "release"
	OverrideHold    = "hold"

	// fleetOverrideLife keeps a forgotten override from letting every later node open unchecked.
	fleetOverrideLife = time.Hour
)

func overrideOf(annotations map[string]string) string {
	return strings.ToLower(strings.TrimSpace(annotations[OverrideAnnotation]))
}

func (d *decision) override() string {
	if d.seen.Node == nil {
		return ""
	}
	return overrideOf(d.seen.Node.Annotations)
}

func (d *decision) heldByOperator() bool { return d.override() == OverrideHold && !d.observing() }

// A FleetOverride is what the annotations on nodeinit's DaemonSet ask for. The zero value is nothing.
type FleetOverride struct {
	Releases bool
	// Problem describes it, whether it is in force or not.
	Problem
}

// FleetOverrideAt reads the override as it stands at a moment.
func FleetOverrideAt(daemonSets []*appsv1.DaemonSet, now time.Time) FleetOverride {
	const (
		subject = OverrideAnnotation + " on DaemonSet " + ownDaemonSet
		remove  = "to remove it, run: kubectl -n kube-system annotate daemonset nodeinit " + OverrideAnnotation + "- " + OverrideUntilAnnotation + "-"
	)
	for _, ds := range daemonSets {
		value := overrideOf(ds.Annotations)
		if plan.Key(ds) != ownDaemonSet || value == "" {
			continue
		}
		end, err := annotatedAt(ds).Add(fleetOverrideLife), error(nil)
		until, named := ds.Annotations[OverrideUntilAnnotation]
		if named {
			end, err = time.Parse(time.RFC3339, until)
		}
		switch when := end.UTC().Format(time.RFC3339); {
		case value != OverrideRelease:
			return FleetOverride{false, Problem{fmt.Sprintf("%s is ignored: its value is %.64q, and only release works there", subject, value), remove}}
		case err != nil:
			return FleetOverride{false, Problem{fmt.Sprintf("%s is ignored: %s is %.64q, not a time such as 2030-01-02T15:04:05Z", subject, OverrideUntilAnnotation, until), remove}}
		case !now.Before(end):
			return FleetOverride{false, Problem{subject + " is ignored: it ended at " + when, remove + "; it can then be set again"}}
		default:
			return FleetOverride{true, Problem{subject + " releases every node without waiting for its services, until " + when, remove}}
		}
	}
	return FleetOverride{}
}

// annotatedAt is when whoever set the override last wrote to the DaemonSet, as the API server has recorded it.
func annotatedAt(ds *appsv1.DaemonSet) time.Time {
	for _, entry := range ds.ManagedFields {
		if entry.Time != nil && entry.FieldsV1 != nil && strings.Contains(entry.FieldsV1.GetRawString(), `"f:`+OverrideAnnotation+`"`) {
			return entry.Time.Time
		}
	}
	return ds.CreationTimestamp.Time
}

func (d *decision) fleetOverride() FleetOverride {
	return FleetOverrideAt(d.seen.DaemonSets, d.wallTime(d.now))
}

// reviewOverrides tells of each that has no effect.
func (d *decision) reviewOverrides() {
	ignored := func(p Problem) {
		message := p.Reason + " (" + p.Fix + ")"
		d.Warnings = append(d.Warnings, message)
		d.warnOnce("OverrideIgnored", p.Reason, message+".")
	}
	if value := d.override(); value != "" && value != OverrideRelease && value != OverrideHold {
		ignored(Problem{fmt.Sprintf("%s on the Node is ignored: its value is %.64q", OverrideAnnotation, value), "use release or hold"})
	}
	if fleet := d.fleetOverride(); fleet.Reason != "" && !fleet.Releases {
		ignored(fleet.Problem)
	}
}
