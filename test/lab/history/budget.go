package history

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"
)

// A Request is one that nodeinit has sent to the API server.
type Request struct {
	At        time.Time
	Verb, URI string
}

// WithinBudget returns an error if one node has repeated a request as only a loop would. more is added to each budget.
func WithinBudget(requests []Request, more int) error {
	requests = slices.SortedFunc(slices.Values(requests), func(a, b Request) int { return a.At.Compare(b.At) })
	budgets, counts := map[string]*rate.Limiter{}, map[string]int{}
	for _, r := range requests {
		path, query, _ := strings.Cut(r.URI, "?")
		what := r.Verb + " " + path
		if budgets[what] == nil {
			budgets[what] = newBudget(path, query, more)
		}
		counts[what]++
		if !budgets[what].AllowN(r.At, 1) {
			return fmt.Errorf("nodeinit is over its budget of requests: %s, %d times in %s", what, counts[what], r.At.Sub(requests[0].At).Round(time.Second))
		}
	}
	return nil
}

// A loop repeats one request, so each has a budget of its own. Both are well below the client's own limit, which would otherwise hide the loop.
func newBudget(path, rawQuery string, more int) *rate.Limiter {
	query, _ := url.ParseQuery(rawQuery) // client-go has written it.
	// The path of a kind's objects in all namespaces is /api/VERSION/KIND or /apis/GROUP/VERSION/KIND.
	all := strings.Count(strings.Replace(path, "/api/", "/apis//", 1), "/") == 4
	if all && !query.Has("fieldSelector") && !query.Has("labelSelector") {
		return rate.NewLimiter(rate.Every(3*time.Second), 12+more)
	}
	return rate.NewLimiter(rate.Every(time.Second), 30+more)
}
