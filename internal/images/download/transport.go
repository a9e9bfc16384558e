package download

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/remotes/docker"
)

// errNoRanges means that a host has answered a range request with something other than that range.
var errNoRanges = errors.New("it does not serve ranges")

// An exchange travels through containerd's fetcher in a context. It tells the transport what to request, and records how the
// request was answered.
type exchange struct {
	// isRange marks a range request, which must be answered with exactly the bytes up to until. Any other request stays as
	// containerd's fetcher made it, unless mayEnd returns true for the host: then it also ends at until.
	isRange bool
	until   int64
	mayEnd  func(host string) bool
	// again is true if the last try has failed. Any error may then be caused by the Range header, so the header is dropped.
	again bool
	// ends is true if the response ends at until.
	ends bool
	// host is the last host that was asked, and location is the URL that it redirected to. If location is set beforehand, a
	// range request goes straight there.
	host     *docker.RegistryHost
	location string
	// throttled is set if that host asked for fewer requests.
	throttled *Throttled
	// authorization is the Authorization header that was sent to the host itself, before any redirect.
	authorization string
}

type exchangeKey struct{}

func (x *exchange) in(ctx context.Context) context.Context {
	return context.WithValue(ctx, exchangeKey{}, x)
}

// cause returns the last host's 429 if there was one, and otherwise err. The fetcher itself reports only the first host's
// error.
func (x *exchange) cause(err error) error {
	if err != nil && x.throttled != nil {
		return x.throttled
	}
	return err
}

// A transport wraps containerd's requests to one host. It adds what the fetcher lacks: bounded ranges, reuse of redirects,
// and Retry-After.
type transport struct {
	next       http.RoundTripper
	repository *repository
	host       *docker.RegistryHost
}

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	x := request.Context().Value(exchangeKey{}).(*exchange)
	request = request.Clone(request.Context())
	switch first := request.Response == nil; {
	case first && x.isRange && x.location != "":
		x.authorization = request.Header.Get("Authorization")
		return &http.Response{StatusCode: http.StatusTemporaryRedirect, Header: http.Header{"Location": {x.location}}, Body: http.NoBody, Request: request}, nil
	case first:
		x.host, x.location, x.throttled, x.authorization = t.host, "", nil, request.Header.Get("Authorization")
	default:
		x.location = request.URL.String()
		if request.URL.Host != t.host.Host {
			t.repository.redirects.Store(true)
			// On a redirect, net/http keeps the Authorization header if only the port differs.
			if request.Header.Get("Authorization") == x.authorization {
				request.Header.Del("Authorization")
			}
		}
	}

	var from int64
	_, _ = fmt.Sscanf(request.Header.Get("Range"), "bytes=%d-", &from) // Without the header, it is 0.
	bounded := x.isRange || x.mayEnd != nil && x.mayEnd(t.host.Host) && from < x.until
	if bounded {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", from, x.until-1))
	}
	if request.Header.Get("Range") != "" {
		request.Header.Set("Accept-Encoding", "identity")
	}
	response, err := t.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	status := response.StatusCode
	asAsked := status == http.StatusPartialContent && strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", from))
	switch x.ends = bounded && asAsked; {
	// S3 throttles with a 503. Returning an error also keeps the fetcher from retrying at once.
	case status == http.StatusTooManyRequests, status == http.StatusServiceUnavailable && x.isRange:
		response.Body.Close()
		x.throttled = &Throttled{request.URL.Host, retryAfter(response.Header.Get("Retry-After"), time.Now())}
		// A range request goes to one host only. If that host is a mirror, its Retry-After must not pause requests to the
		// registry behind it. Any other request moves on to the next host, so its 429 counts only if no host has served it.
		if hosts := t.repository.hosts; x.isRange && t.host != &hosts[len(hosts)-1] {
			x.throttled.RetryAfter = 0
		}
		return nil, x.throttled
	case asAsked, status/100 == 3, status == http.StatusUnauthorized, !x.isRange && (request.Header.Get("Range") == "" || status == http.StatusOK):
		return response, nil
	}
	noRanges := status/100 == 2 || slices.Contains([]int{http.StatusRequestedRangeNotSatisfiable, http.StatusNotImplemented, http.StatusNotFound}, status)
	if !x.isRange && !noRanges && !x.again {
		return response, nil
	}
	response.Body.Close()
	if x.isRange && noRanges {
		return nil, fmt.Errorf("%s answers %s: %w", request.URL.Host, response.Status, errNoRanges)
	} else if x.isRange {
		return nil, fmt.Errorf("%s answers %s", request.URL.Host, response.Status)
	}
	// The host cannot resume from an offset, but may serve the whole blob. The fetcher then skips the bytes that it already
	// has.
	request.Header.Del("Range")
	return t.next.RoundTrip(request)
}

// retryAfter reads seconds or a date. It returns 0 for anything else.
func retryAfter(header string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 31); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(header); err == nil {
		return max(at.Sub(now), 0)
	}
	return 0
}
