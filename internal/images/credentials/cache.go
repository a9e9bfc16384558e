package credentials

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"time"
)

const (
	pluginTimeout = time.Minute // the same as kubelet's
	killTimeout   = time.Second // how long to wait for a killed plugin that is stuck in the kernel
)

var errTimeout = errors.New("it did not answer within a minute")

// scope is a plugin's cacheKeyType: the repositories that share an answer.
type scope string

const (
	perImage    scope = "Image"
	perRegistry scope = "Registry"
	global      scope = "Global"
)

// scopes are in the order in which the cache is searched.
var scopes = []scope{perImage, perRegistry, global}

// key returns the cache key of a repository. Keys of different scopes never collide: a repository has a slash, and a
// registry has none.
func (s scope) key(repo string) string {
	switch s {
	case global:
		return ""
	case perRegistry:
		registry, _, _ := strings.Cut(repo, "/")
		return registry
	}
	return repo
}

// cache keeps one provider's answers, and lets lookups share a run of its plugin. Failures are not kept.
type cache struct {
	provider provider
	ask      func(ctx context.Context, repo string) (answer, error)

	mu      sync.Mutex
	answers map[string]cachedAnswer
	runs    map[string]*run // by the cache key that the answer is expected to have
	expect  scope           // the scope of the last answer, which is the best guess at the next answer's
}

type cachedAnswer struct {
	entries []entry
	until   time.Time
}

// A run is one execution of a plugin. Several lookups can wait for it, and it is stopped when the last of them has given up.
type run struct {
	key, repo string
	waiters   int // guarded by cache.mu
	stop      context.CancelFunc
	done      chan struct{} // closed once entries and err are set
	entries   []entry
	err       error
}

func newCache(p provider, ask func(context.Context, string) (answer, error)) *cache {
	return &cache{provider: p, ask: ask, answers: map[string]cachedAnswer{}, runs: map[string]*run{}, expect: perImage}
}

func (c *cache) get(ctx context.Context, repo string) ([]entry, error) {
	// A shared run for another repository helps only if its answer is cached under a key that covers this repository.
	// Otherwise the second round starts a run for this repository alone.
	for share := true; ; share = false {
		entries, r := c.join(repo, share)
		if r == nil {
			return entries, nil
		}
		select {
		case <-r.done:
			if r.repo == repo {
				return r.entries, r.err
			}
		case <-ctx.Done():
			c.leave(r)
			return nil, context.Cause(ctx)
		}
	}
}

// join returns a cached answer, or else a run to wait for.
func (c *cache) join(repo string, share bool) ([]entry, *run) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(c.answers, func(_ string, k cachedAnswer) bool { return now.After(k.until) })
	for _, s := range scopes {
		if k, ok := c.answers[s.key(repo)]; ok {
			return k.entries, nil
		}
	}
	key := repo
	if share && c.runs[repo] == nil {
		key = c.expect.key(repo)
	}
	r := c.runs[key]
	if r == nil {
		ctx, stop := context.WithTimeoutCause(context.Background(), pluginTimeout, errTimeout)
		r = &run{key: key, repo: repo, stop: stop, done: make(chan struct{})}
		c.runs[key] = r
		go c.execute(ctx, r)
	}
	r.waiters++
	return nil, r
}

func (c *cache) execute(ctx context.Context, r *run) {
	defer r.stop()
	a, err := c.ask(ctx, r.repo)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.expect = perImage
	if err == nil && a.keep > 0 {
		c.expect = a.scope
		c.answers[a.scope.key(r.repo)] = cachedAnswer{a.entries, time.Now().Add(a.keep)}
	}
	c.forget(r)
	r.entries, r.err = a.entries, err
	close(r.done)
}

// leave stops waiting for a run. The last waiter kills the plugin and waits for its end, so that a command that exits
// afterwards leaves no process behind.
func (c *cache) leave(r *run) {
	c.mu.Lock()
	r.waiters--
	last := r.waiters == 0
	if last {
		c.forget(r)
	}
	c.mu.Unlock()
	if last {
		r.stop()
		select {
		case <-r.done:
		case <-time.After(killTimeout):
		}
	}
}

func (c *cache) forget(r *run) {
	if c.runs[r.key] == r {
		delete(c.runs, r.key)
	}
}
