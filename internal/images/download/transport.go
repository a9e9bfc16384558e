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

// errNoRanges is a host's answer to a range that is not that range.
var errNoRanges = errors.New("it does not serve ranges")

// An exchange passes through containerd's fetcher in a context, to tell the transport what to ask for and to learn how it was answered.
type exchange struct {
	// isRange accepts only the bytes up to until. Any other request is left as containerd makes it, unless mayEnd says so for the host.
	isRange bool
	until   int64
	mayEnd  func(host string) bool
	// again says that the last try has failed, so that any error may be one that the host gives for a range alone.
	again bool
	// ends says that the answer ends at until.
	ends bool
	// host is the last that was asked, and location where it redirected to. A range goes straight to a location that is given.
	host     *docker.RegistryHost
	location string
	// throttled is set if that host asked for fewer requests.
	throttled *Throttled
	// authorization is what the host itself was sent.
	authorization string
}

type exchangeKey struct{}

func (x *exchange) in(ctx context.Context) context.Context {
	return context.WithValue(ctx, exchangeKey{}, x)
}

// cause prefers the last host's 429 to the fetcher's error, which is the first host's.
func (x *exchange) cause(err error) error {
	if err != nil && x.throttled != nil {
		return x.throttled
	}
	return err
}

// A transport adds to containerd's requests to one host what the fetcher lacks.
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
			// Go would send the credentials to another port.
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
	// S3 throttles with a 503. An error also keeps the fetcher from asking again at once.
	case status == http.StatusTooManyRequests, status == http.StatusServiceUnavailable && x.isRange:
		response.Body.Close()
		x.throttled = &Throttled{request.URL.Host, retryAfter(response.Header.Get("Retry-After"), time.Now())}
		// A range goes to one host, and a mirror's pause must not keep the registry behind it from being asked.
		// Any other request goes on to the next host, so its 429 counts only if no host has served it.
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
	// The host cannot go on from an offset, but may serve the whole blob. The fetcher then skips what it has.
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
