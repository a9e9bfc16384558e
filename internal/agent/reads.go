package agent

import (
	"maps"
	"slices"
	"time"

	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// daemonSetList remembers enough of the last turn to tell when the DaemonSets should be listed ahead of time.
type daemonSetList struct {
	poller *kube.DaemonSetPoller
	// serial grows with each list that is asked for.
	serial int
	// tooOld is the arrival of the last list that a decision found too old.
	tooOld time.Time
	// hadPods has the DaemonSets that had a pod at the last turn.
	hadPods     []string
	hadTokenPod bool
}

// applyReads tells the workers what the decision wants to know. It does not wait for them.
func (a *Agent) applyReads(t Turn) {
	c := a.cluster
	c.client.SetAtRest(t.Reads.AtRest)
	a.readObjects(t)
	c.finder.Set(t.Reads.Mounts)

	var grant kube.GrantQuery
	if t.Reads.Grant {
		grant = kube.GrantQuery{Taint: a.Config.Taint, Serial: int64(t.Seen.Kubelet.Record.Grant.Asked)}
	}
	c.grant.Set(grant)
}

// readObjects is the part of applyReads that a dry run needs too.
func (a *Agent) readObjects(t Turn) {
	a.cluster.daemonSets.follow(t)
	a.watchSlices(t)
	a.readClusterConfig(t)
}

func (l *daemonSetList) follow(t Turn) {
	if !t.Reads.DaemonSets {
		l.poller.Set(0)
		return
	}
	last, groups, hasTokenPod := l.poller.Result(), pods.ByDaemonSet(t.Seen.Pods), pods.ForToken(t.Seen.Pods) != nil
	// Each list that is too old is replaced once, however many decisions find it so.
	tooOld := t.Reads.Relist && !last.Listed.Equal(l.tooOld)
	if tooOld {
		l.tooOld = last.Listed
	}
	// The token's pod arrives when the manifests are applied, and the permission to list DaemonSets arrives with it.
	permitted := hasTokenPod && !l.hadTokenPod && last.Err != nil
	// A pod goes when its DaemonSet is deleted, or no longer targets the node.
	podGone := slices.ContainsFunc(l.hadPods, func(key string) bool { return groups[key] == nil })
	if l.serial == 0 || tooOld || permitted || podGone {
		l.serial++
	}
	l.hadPods, l.hadTokenPod = slices.Collect(maps.Keys(groups)), hasTokenPod
	l.poller.Set(l.serial)
}

// readPendingPods waits until there is a token, which prepareToken gets.
func (a *Agent) readPendingPods(t Turn) {
	pod := pods.ForToken(t.Seen.Pods)
	if !t.Reads.PendingPods || pod == nil || pod.UID != a.taints.tokenFor {
		pod = nil
	}
	a.cluster.pending.Set(kube.TokenRef(pod))
}
