package kube

import (
	"cmp"
	"errors"
	"net/http"
	"path"

	"golang.org/x/time/rate"
)

// A boot takes about 25 requests, and the busiest lasting state, a drain, about one a second.
const requestsPerSecond, requestBurst = 2, 50

var errRateLimit = errors.New("nodeinit has reached its own limit on requests")

// A RateLimit bounds what one node can ask of the API server, whatever goes wrong in nodeinit. Each loop has a pace of its own, and
// none should reach this. It is not client-go's limiter, which lets watches through and ends with each connection.
type RateLimit struct {
	// taints is for all that a change of taints takes, so that no other request can keep a node held or cordoned.
	taints, others *rate.Limiter
}

// NewRateLimit returns one for all of a node's clients to share.
func NewRateLimit() *RateLimit {
	return &RateLimit{rate.NewLimiter(requestsPerSecond, requestBurst), rate.NewLimiter(requestsPerSecond, requestBurst)}
}

func (l *RateLimit) wrap(next http.RoundTripper) http.RoundTripper {
	if l == nil {
		return next
	}
	return limitedTransport{l, next}
}

type limitedTransport struct {
	limit *RateLimit
	next  http.RoundTripper
}

func (t limitedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	limiter := t.limit.others
	if dir, last := path.Split(r.URL.Path); path.Base(dir) == "nodes" || r.Method == http.MethodPost && last == "token" {
		limiter = t.limit.taints
	}
	if err := limiter.Wait(r.Context()); err != nil {
		if r.Body != nil {
			r.Body.Close()
		}
		return nil, cmp.Or(r.Context().Err(), errRateLimit)
	}
	return t.next.RoundTrip(r)
}
