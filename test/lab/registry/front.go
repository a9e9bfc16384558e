// Package registry pushes images to a registry, and stands in front of it to make it slow, broken or private.
package registry

import (
	"context"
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
	// Username and Password are demanded, by basic authentication, if Password is set.
	Username, Password string
}

// Request is one request that the front received.
type Request struct {
	Client, Method, UserAgent string
	Repository                string
	// Kind is "manifests" or "blobs", and Reference is a tag or a digest.
	Kind, Reference string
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
		http.Error(out, http.StatusText(rule.Status), rule.Status)
	case rule.Password != "" && (username != rule.Username || password != rule.Password):
		out.Header().Set("WWW-Authenticate", `Basic realm="lab"`)
		http.Error(out, "this repository is private", http.StatusUnauthorized)
	default:
		out.start = time.Now()
		f.proxy.ServeHTTP(out, r)
	}
}

// admit logs a request and finds its rule.
func (f *Front) admit(r *http.Request) (index int, rule Rule) {
	entry := Request{Method: r.Method, UserAgent: r.UserAgent(), Start: time.Now()}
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
	return len(f.requests) - 1, rule
}

// meter counts an answer and holds it to a rate.
type meter struct {
	http.ResponseWriter
	ctx                 context.Context
	start               time.Time
	rate, status, bytes int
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
