package e2e

import (
	"slices"
	"sync"

	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

type requestLog struct {
	mu       sync.Mutex
	requests []history.Request
}

func (l *requestLog) add(r history.Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.requests = append(l.requests, r)
}

// withinBudget judges all that nodeinit has asked of the API server from this node.
func (n *node) withinBudget() error {
	audited, err := n.s.cluster.Audit(lab.AuditFilter{UserAgent: "nodeinit/", Node: n.Node})
	if err != nil {
		return err
	}
	n.fronted.mu.Lock()
	all := slices.Clone(n.fronted.requests)
	n.fronted.mu.Unlock()
	for _, event := range audited {
		all = append(all, history.Request{At: event.At, Verb: event.Verb, URI: event.RequestURI})
	}
	return history.WithinBudget(all, n.repeats)
}
