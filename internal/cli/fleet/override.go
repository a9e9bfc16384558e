package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// nodeinit counts as dead if it has not written for this long after an override. It
// watches its Node, but lists DaemonSets only each minute.
const nodeAnswers, fleetAnswers = 15 * time.Second, 75 * time.Second

// A Change is what release or hold asks for.
type Change struct {
	// Override is the annotation's new value. "" ends a hold.
	Override string
	// Force removes the taint for a dead nodeinit even while maxPods is reduced.
	Force, DryRun bool
	Timeout       time.Duration
}

// A Result says what has become of one node. Its JSON is a public format.
type Result struct {
	Name    string `json:"name"`
	Done    bool   `json:"done"`
	Message string `json:"message"`
}

// Override annotates each Node, and waits for its taints to follow.
func (c Cluster) Override(ctx context.Context, nodes []Node, change Change) []Result {
	var value *string
	if change.Override != "" {
		value = &change.Override
	}
	results, writes := make([]*Result, len(nodes)), errgroup.Group{}
	writes.SetLimit(10)
	for i, n := range nodes {
		if results[i] = change.withoutWriting(n); results[i] == nil {
			writes.Go(func() error {
				if _, err := c.user.Annotate(ctx, n.Object, api.OverrideAnnotation, value); err != nil {
					results[i] = &Result{n.Name, false, "is unchanged: " + err.Error()}
				}
				return nil
			})
		}
	}
	_ = writes.Wait() // Each has put its error in its result.
	return c.await(ctx, nodes, results, change.Timeout, c.following(change, nodeAnswers))
}

// ReleaseAll sets the fleet's override until a time, and waits for the nodes that it frees now.
func (c Cluster) ReleaseAll(ctx context.Context, until time.Time, change Change) ([]Result, error) {
	nodes, err := c.Nodes(ctx, "")
	if err == nil && !change.DryRun {
		err = c.user.AnnotateDaemonSet(ctx, map[string]*string{
			api.OverrideAnnotation: new(api.OverrideRelease), api.OverrideUntilAnnotation: new(until.UTC().Format(time.RFC3339)),
		})
	}
	if err != nil {
		return nil, err
	}
	nodes = slices.DeleteFunc(nodes, func(n Node) bool { return !n.Held() || n.Phase.Working() || n.OnHold() })
	results := make([]*Result, len(nodes))
	for i, n := range nodes {
		results[i] = change.withoutWriting(n)
	}
	return c.await(ctx, nodes, results, change.Timeout, c.following(change, fleetAnswers)), nil
}

// EndReleaseAll removes the fleet's override.
func (c Cluster) EndReleaseAll(ctx context.Context) error {
	return c.user.AnnotateDaemonSet(ctx, map[string]*string{api.OverrideAnnotation: nil, api.OverrideUntilAnnotation: nil})
}

// withoutWriting returns nil if the Node is to be changed.
func (change Change) withoutWriting(n Node) *Result {
	say := func(done bool, message string) *Result { return &Result{n.Name, done, message} }
	switch release, hold := change.Override == api.OverrideRelease, change.Override == api.OverrideHold; {
	case release && !n.Held() && n.Phase != api.Degraded && !n.OnHold():
		return say(true, "is not held")
	case !release && !hold && !n.OnHold():
		return say(true, "is not on hold")
	case hold && n.Phase == "":
		return say(false, "cannot be held, since nodeinit is not running there; run: kubectl cordon "+n.Name)
	case hold && n.Observing:
		return say(false, "cannot be held, since nodeinit only observes it")
	case !change.DryRun:
		return nil
	case release && n.Silent && n.Reduced && !change.Force:
		return say(false, "would keep its taint: "+deadAndReduced)
	case release && n.Silent:
		return say(true, "would have its taint removed from here, since nodeinit is not running there")
	case release:
		return say(true, "would be released, without waiting for "+n.WaitNames())
	case hold:
		return say(true, "would be held")
	}
	return say(true, "would be left to its checks")
}

const deadAndReduced = "nodeinit does not answer, and maxPods may still be reduced. An autoscaler would take the node for full and add another; " +
	"start nodeinit there, delete the Node, or give --force"

// A follower returns a node's result, or nil while there is more to wait for.
type follower func(ctx context.Context, was, now Node) *Result

func (c Cluster) following(change Change, answers time.Duration) follower {
	began := time.Now()
	return func(ctx context.Context, was, now Node) *Result {
		return c.follow(ctx, was, now, change, time.Since(began) > answers)
	}
}

// await follows the nodes that have no result yet, until each has or the time is up.
func (c Cluster) await(ctx context.Context, nodes []Node, results []*Result, timeout time.Duration, follow follower) (all []Result) {
	began, open, standing := time.Now(), map[string]int{}, map[string]string{}
	for i, n := range nodes {
		if results[i] == nil {
			open[n.Name] = i
		}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for pause := 250 * time.Millisecond; len(open) > 0 && background.Sleep(ctx, pause); {
		asked := time.Now()
		found, err := c.existing(ctx, slices.Collect(maps.Keys(open)))
		// The API server may be in trouble already, so the pause is at least four times as long as the last request took.
		pause = max(min(2*pause, time.Second), 4*time.Since(asked))
		for name, i := range open {
			switch {
			case ctx.Err() != nil:
			case err != nil:
				standing[name] = err.Error()
			case found[name] == nil:
				results[i] = &Result{name, false, "has been deleted"}
			default:
				now := c.read(found[name])[0]
				results[i], standing[name] = follow(ctx, nodes[i], now), "it waits for "+now.WaitNames()
			}
			if results[i] != nil {
				delete(open, name)
			}
		}
	}
	for name, i := range open {
		results[i] = &Result{name, false, fmt.Sprintf("has been asked, but has not followed in %s: %s", time.Since(began).Round(time.Second), standing[name])}
	}
	all = []Result{}
	for _, result := range results {
		all = append(all, *result)
	}
	return all
}

// follow returns nil while there is more to wait for. overdue says that a running nodeinit would have answered by now.
func (c Cluster) follow(ctx context.Context, was, n Node, change Change, overdue bool) *Result {
	say := func(done bool, message string) *Result { return &Result{n.Name, done, message} }
	// A running nodeinit writes the condition for each change of phase, and for each wait that begins or ends.
	dead := n.Silent || overdue && n.Heartbeat.Equal(was.Heartbeat) && n.WaitNames() == was.WaitNames() && n.Phase == was.Phase
	switch change.Override {
	case api.OverrideHold:
		if n.Tainted {
			return say(true, "is held")
		} else if dead {
			return c.setStatusTaint(ctx, n, true, "is held: its taint was set from here, since nodeinit does not answer")
		}
		return nil
	case "":
		if !n.Tainted {
			return say(true, "is open to workloads again")
		} else if dead && n.HasStartupTaint() {
			return say(false, "keeps its taint, since it was not released and nodeinit does not answer; run: nodeinit release "+n.Name)
		} else if dead {
			return c.setStatusTaint(ctx, n, false, "is no longer on hold: its taint was removed from here, since nodeinit does not answer")
		} else if n.Phase != "" && !n.waitsFor(waits.Override.ID()) && !n.OnlyLacksPermission() && !n.Heartbeat.Equal(was.Heartbeat) {
			return say(true, "is no longer on hold, and waits for "+n.WaitNames())
		}
		return nil
	}
	switch {
	case !n.Held(), dead && len(n.Object.Spec.Taints) == 0:
		return say(true, "is released")
	case !dead && (!overdue || !n.OnlyLacksPermission()):
		return nil
	case n.Reduced && !change.Force:
		return say(false, "keeps its taint: "+deadAndReduced)
	}
	want, differs := scheduling.MergeScheduling(n.Object, n.TaintKeys, nil, c.endOfWindow(ctx, n))
	if !differs {
		return say(false, "has no taint that is known to be nodeinit's, and nodeinit does not answer; see kubectl describe node "+n.Name)
	}
	switch err := c.user.SetScheduling(ctx, n.Object, want); {
	case errors.Is(err, kube.ErrStale):
		return nil
	case err != nil:
		return say(false, "keeps its taint: "+err.Error())
	}
	return say(true, "is released: its taint was removed from here, since nodeinit did not do that")
}

func (c Cluster) setStatusTaint(ctx context.Context, n Node, with bool, message string) *Result {
	var own []corev1.Taint
	if with {
		own = append(own, scheduling.StatusTaint())
	}
	want, _ := scheduling.MergeScheduling(n.Object, []string{api.StatusTaintKey}, own, c.endOfWindow(ctx, n))
	switch err := c.user.SetScheduling(ctx, n.Object, want); {
	case errors.Is(err, kube.ErrStale):
		return nil
	case err != nil:
		return &Result{n.Name, false, "keeps its taints as they are: " + err.Error()}
	}
	return &Result{n.Name, true, message}
}

// endOfWindow says what to do with a cordon that a dead agent has left. The rule is the agent's own: the cordon stays if a drain has begun under it.
func (c Cluster) endOfWindow(ctx context.Context, n Node) scheduling.Cordon {
	if !scheduling.HasCordonRecord(n.Object) {
		return scheduling.Uncordon
	}
	bound, _ := c.user.PodsOn(ctx, n.Name) // As in the agent, a failure must not keep the node cordoned.
	if scheduling.SignOfDrain(n.Object, bound).Code != "" {
		return scheduling.LeaveCordon
	}
	return scheduling.Uncordon
}
