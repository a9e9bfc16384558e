// Package registry pushes images to a registry, and stands in front of it to make it slow, broken or private.
package registry

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"
)

// Rule changes how some requests are answered.
type Rule struct {
	// Repository is a prefix of the repositories that the rule is for. Empty means all.
	Repository string
	// Client is the IP address that the rule is for. Empty means all.
	Client string

	// Delay comes before each answer.
	Delay time.Duration
	// BytesPerSecond limits each stream. Zero means no limit.
	BytesPerSecond int
	// Down drops the connection without an answer.
	Down bool
	// Status, such as 429, is the answer to everything.
	Status int
	// RetryAfter goes with Status, and with the 429 that a request gets if more than MostStreams are under way.
	RetryAfter  time.Duration
	MostStreams int
	// IgnoreRange sends each blob whole, and Corrupt each gzip blob with a byte changed.
	IgnoreRange, Corrupt bool
	// Garble sends zeros for each range but a blob's first.
	Garble bool
	// WrongRange answers each range above offset 0 with the blob's start, and says so.
	WrongRange bool
	// CDN is a URL at which the front also listens. Blobs are redirected there, with a signature that lasts for SignedFor.
	CDN       string
	SignedFor time.Duration
	// Username and Password are demanded, by basic authentication, if Password is set.
	Username, Password string
}

// Request is one request that the front received.
type Request struct {
	Client, Method, UserAgent string
	// Authorized says that it came with credentials, and Signed that it went to the CDN.
	Authorized, Signed bool
	Repository         string
	// Kind is "manifests" or "blobs", and Reference is a tag or a digest.
	Kind, Reference string
	// From is the first byte that was asked for.
	From int
	// End is zero while the request is being served.
	Start, End time.Time
	// Status is zero if there was no answer.
	Status int
	Bytes  int
}

// Front is an http.Handler that passes requests on to a registry.
type Front struct {
	proxy *httputil.ReverseProxy

	mu       sync.Mutex
	rules    []*Rule
	requests []Request
}

// NewFront returns a front with no rules.
func NewFront(upstream *url.URL, transport http.RoundTripper) *Front {
	return &Front{proxy: &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(upstream) },
		Transport: transport,
		ErrorLog:  log.New(io.Discard, "", 0), // Nodes lose power in the middle of pulls.
	}}
}

// Add applies rule to new requests until remove is called. Of the rules that match a request, the newest counts.
func (f *Front) Add(rule Rule) (remove func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.rules = append(f.rules, &rule)
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.rules = slices.DeleteFunc(f.rules, func(r *Rule) bool { return r == &rule })
	}
}

// Requests returns the log, in order of arrival.
func (f *Front) Requests() []Request {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.requests)
}

func (f *Front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	index, rule := f.admit(r)
	out := &meter{ResponseWriter: w, ctx: r.Context(), rate: rule.BytesPerSecond}
	blob := strings.Contains(r.URL.Path, "/blobs/")
	expires, signed := r.URL.Query()["expires"]
	out.garble = rule.Garble && r.Header.Get("Range") != "" && !strings.HasPrefix(r.Header.Get("Range"), "bytes=0-")
	if rule.WrongRange && r.Header.Get("Range") != "" {
		r.Header.Set("Range", "bytes=0-")
	}
	if out.corrupt = rule.Corrupt && blob; rule.IgnoreRange {
		r.Header.Del("Range")
	}
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		entry := &f.requests[index]
		entry.End, entry.Status, entry.Bytes = time.Now(), out.status, out.bytes
	}()
	if sleep(r.Context(), rule.Delay) != nil || rule.Down {
		panic(http.ErrAbortHandler) // This is how net/http is told to hang up.
	}
	username, password, _ := r.BasicAuth()
	switch {
	case rule.Status != 0:
		if rule.RetryAfter > 0 {
			out.Header().Set("Retry-After", fmt.Sprintf("%.0f", rule.RetryAfter.Seconds()))
		}
		http.Error(out, http.StatusText(rule.Status), rule.Status)
	case signed && expires[0] < fmt.Sprint(time.Now().UnixMilli()):
		http.Error(out, "the signature has expired", http.StatusForbidden)
	case !signed && rule.Password != "" && (username != rule.Username || password != rule.Password):
		out.Header().Set("WWW-Authenticate", `Basic realm="lab"`)
		http.Error(out, "this repository is private", http.StatusUnauthorized)
	case !signed && blob && rule.CDN != "":
		http.Redirect(out, r, fmt.Sprintf("%s%s?expires=%d", rule.CDN, r.URL.Path, time.Now().Add(rule.SignedFor).UnixMilli()), http.StatusTemporaryRedirect)
	default:
		out.start = time.Now()
		f.proxy.ServeHTTP(out, r)
	}
}

// admit logs a request and finds its rule.
func (f *Front) admit(r *http.Request) (index int, rule Rule) {
	entry := Request{Method: r.Method, UserAgent: r.UserAgent(), Start: time.Now(), Authorized: r.Header.Get("Authorization") != "", Signed: r.URL.Query().Has("expires")}
	_, _ = fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &entry.From) // Without the header, it is 0.
	entry.Client, _, _ = net.SplitHostPort(r.RemoteAddr)
	if parts := strings.Split(strings.TrimPrefix(r.URL.Path, "/v2/"), "/"); len(parts) >= 3 {
		kind := len(parts) - 2
		entry.Repository, entry.Kind, entry.Reference = strings.Join(parts[:kind], "/"), parts[kind], parts[kind+1]
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.requests = append(f.requests, entry)
	for _, candidate := range f.rules {
		if strings.HasPrefix(entry.Repository, candidate.Repository) && (candidate.Client == "" || candidate.Client == entry.Client) {
			rule = *candidate
		}
	}
	if rule.MostStreams > 0 {
		others := slices.DeleteFunc(slices.Clone(f.requests), func(r Request) bool { return !r.End.IsZero() || r.Repository != entry.Repository })
		if len(others) > rule.MostStreams {
			rule.Status = http.StatusTooManyRequests
		}
	}
	return len(f.requests) - 1, rule
}

// meter counts an answer and holds it to a rate.
type meter struct {
	http.ResponseWriter
	ctx                 context.Context
	start               time.Time
	rate, status, bytes int
	corrupt, garble     bool
}

func (m *meter) WriteHeader(status int) {
	m.status = status
	m.ResponseWriter.WriteHeader(status)
}

func (m *meter) Write(p []byte) (int, error) {
	if m.rate > 0 {
		due := m.start.Add(time.Duration(m.bytes+len(p)) * time.Second / time.Duration(m.rate))
		if err := sleep(m.ctx, time.Until(due)); err != nil {
			return 0, err
		}
	}
	// The operating system's byte of a gzip header, which no decompressor minds.
	if m.corrupt && m.bytes == 0 && len(p) > 9 && p[0] == 0x1f {
		p = slices.Concat(p[:9], []byte{p[9] ^ 1}, p[10:])
	}
	if m.garble {
		p = make([]byte, len(p))
	}
	n, err := m.ResponseWriter.Write(p)
	m.bytes += n
	return n, err
}

func sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return nil
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
