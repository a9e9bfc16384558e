package gate

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/manifests"
)

// Response is what has been done about the present failure. Its JSON is a stored format.
type Response struct {
	// Tainted says that the node has had a Lease to taint itself, and is not known to have lost it.
	Tainted bool `json:"tainted,omitempty"`
	// Refused names the pool that was last found full, so that the event is sent once.
	Refused manifests.Pool `json:"refused,omitempty"`
	// DrainSince is when the drain began, and Drained how it ended.
	DrainSince Instant `json:"drainSince,omitempty"`
	Drained    string  `json:"drained,omitempty"`
	// Tolerant are the pods that tolerate the taint and were there when the drain began.
	Tolerant []types.UID `json:"tolerant,omitempty"`
}

// A Lease is where the node stands with one pool. The zero value has not answered yet.
type Lease struct {
	Held bool
	// Lasting says that it would outlast the node.
	Lasting bool
	// Full says that other nodes hold all of the pool's Size.
	Full bool
	Size int
	// Problem is why the pool cannot be asked.
	Problem
}

// respond does what the failing checks of a released node ask for, as far as the fleet's Leases allow.
func (d *decision) respond() {
	var taint, drain, confirmed bool
	for _, c := range d.Schedule.Checks {
		health := d.boot.Checks[c.Name]
		if !health.Failing || health.Waived {
			continue
		}
		d.failing = append(d.failing, checkWait(c.Name))
		if c.WhenFailing == config.DrainNode && !health.Passed {
			health.Reason += "; it has never passed here, so it drains nothing"
		}
		d.wait(Wait{Name: checkWait(c.Name), Problem: Problem{health.Reason, checkFix}})
		// The taint would keep away the very pod that could end the failure.
		if health.Intolerant && d.seen.PodSource.Current && len(d.checkedPods(c)) == 0 {
			continue
		}
		taint = taint || c.WhenFailing != config.Report
		if result := d.result(c); c.WhenFailing == config.DrainNode && health.Passed {
			drain, confirmed = true, confirmed || (result.Failures > 0 && result.Unknowns == 0)
		}
	}

	response := &d.boot.Response
	// With no config to go by, the check that tainted the node is not known to pass.
	if d.seen.Config != (Problem{}) && response.Tainted && d.override() != OverrideRelease {
		d.wait(Wait{Name: configWait, Problem: d.seen.Config})
		taint = true
	}
	if !taint || d.observing() {
		*response = Response{}
		return
	}
	d.TaintLease, d.LastingLease = true, drain
	switch lease := d.seen.TaintLease; {
	case lease.Held && !response.Tainted:
		response.Tainted = true
		d.tell(corev1.EventTypeWarning, "Tainted", "Keeping new pods off until "+list(d.failing)+" passes again.")
	case lease.Full:
		*response = Response{Refused: response.Refused}
		d.awaitLease(manifests.TaintPool, lease, "so this node stays untainted")
	case !response.Tainted:
		d.awaitLease(manifests.TaintPool, lease, "")
	}
	if drain {
		d.drain(confirmed)
	} else {
		response.DrainSince, response.Drained, response.Tolerant = 0, "", nil
	}
}

func (d *decision) awaitLease(pool manifests.Pool, lease Lease, consequence string) {
	wait := Wait{Name: fmt.Sprintf("a Lease to %s", pool), Problem: lease.Problem}
	switch {
	case lease.Full:
		wait.Reason = fmt.Sprintf("none of the %d is free, %s", lease.Size, consequence)
		wait.Fix = "see kubectl -n " + manifests.LeaseNamespace + " get leases"
		if d.boot.Response.Refused != pool {
			d.boot.Response.Refused = pool
			d.tell(corev1.EventTypeWarning, "NoLease", fmt.Sprintf("No Lease to %s: %s.", pool, wait.Reason))
		}
	case wait.Problem == Problem{}:
		wait.Reason = "no answer yet"
	}
	d.wait(wait)
}

// responseMessage says what has been done so far.
func (d *decision) responseMessage() string {
	if !d.boot.Response.Tainted {
		return ""
	}
	return strings.TrimSpace("Keeping new pods off. " + d.boot.Response.Drained)
}
