package e2e

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/nodeinit/nodeinit/test/lab"
)

// A loop repeats one request, so each has a budget of its own. Both are well below the client's own limit, which would otherwise hide the loop.
func newBudget(r request, more int) *rate.Limiter {
	if r.clusterWide {
		return rate.NewLimiter(rate.Every(3*time.Second), 12+more)
	}
	return rate.NewLimiter(rate.Every(time.Second), 30+more)
}

type request struct {
	at          time.Time
	what        string
	clusterWide bool
}

func newRequest(at time.Time, verb, uri string) request {
	path, rawQuery, _ := strings.Cut(uri, "?")
	query, _ := url.ParseQuery(rawQuery) // client-go has written it.
	// The path of a kind's objects in all namespaces is /api/VERSION/KIND or /apis/GROUP/VERSION/KIND.
	all := strings.Count(strings.Replace(path, "/api/", "/apis//", 1), "/") == 4
	return request{at, verb + " " + path, all && !query.Has("fieldSelector") && !query.Has("labelSelector")}
}

type requestLog struct {
	mu       sync.Mutex
	requests []request
}

func (l *requestLog) add(r request) {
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
		all = append(all, newRequest(event.At, event.Verb, event.RequestURI))
	}
	slices.SortFunc(all, func(a, b request) int { return a.at.Compare(b.at) })

	budgets, counts := map[string]*rate.Limiter{}, map[string]int{}
	for _, r := range all {
		if counts[r.what]++; budgets[r.what] == nil {
			budgets[r.what] = newBudget(r, n.repeats)
		}
		if !budgets[r.what].AllowN(r.at, 1) {
			return fmt.Errorf("nodeinit is over its budget of requests: %s, %d times in %s", r.what, counts[r.what], r.at.Sub(n.created).Round(time.Second))
		}
	}
	return nil
}
