// Package credentials finds registry credentials as kubelet does: in its docker config, from its
// credential provider plugins, and in pull secrets.
//
// Its errors never quote a file's values or a plugin's output, since either may hold a credential.
package credentials

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"sync"
)

// Sources are kubelet's settings. Any may be empty. Relative paths start from WorkDir.
type Sources struct {
	ProviderConfig string   // --image-credential-provider-config, a file or a directory
	ProviderBinDir string   // --image-credential-provider-bin-dir
	RootDir        string   // --root-dir; /var/lib/kubelet by default
	Home           string   // kubelet's $HOME; /root by default
	WorkDir        string   // kubelet's working directory; / by default
	Env            []string // kubelet's environment; nil means this process's
}

// Keyring gives the credentials that every pod on the node has. It is safe for concurrent use.
type Keyring struct {
	sources Sources
	top     string // the last directory searched for a docker config; "/" except in tests

	mu     sync.Mutex
	caches map[string]*cache // by provider name
}

// New returns a Keyring, without doing any I/O. Files are read at each lookup, because a bootstrapper may write them later.
func New(s Sources) *Keyring {
	s.WorkDir = cmp.Or(s.WorkDir, "/")
	s.RootDir = cmp.Or(s.RootDir, "/var/lib/kubelet")
	s.Home = cmp.Or(s.Home, "/root")
	for _, path := range []*string{&s.ProviderConfig, &s.ProviderBinDir, &s.RootDir, &s.Home} {
		if *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(s.WorkDir, *path)
		}
	}
	return &Keyring{sources: s, top: "/", caches: map[string]*cache{}}
}

// Lookup returns the credentials for an image in the order in which kubelet would try them: the docker
// config's, then the providers'. With an error it still returns what the other sources gave.
func (k *Keyring) Lookup(ctx context.Context, image string) ([]Auth, error) {
	repo, err := repository(image)
	if err != nil {
		return nil, err
	}
	docker, dockerErr := findDockerConfig(k.sources, k.top)
	provided, providerErr := k.provide(ctx, repo)
	return append(pick(docker, repo), pick(provided, repo)...), errors.Join(dockerErr, providerErr)
}

// provide returns the credentials from all the providers that serve a repository.
func (k *Keyring) provide(ctx context.Context, repo string) ([]entry, error) {
	if k.sources.ProviderConfig == "" {
		return nil, nil
	}
	providers, err := readProviders(k.sources.ProviderConfig)
	if err != nil {
		return nil, err
	}
	var pool []entry
	var errs []error
	for _, p := range providers {
		if !p.serves(repo) {
			continue
		}
		entries, err := k.cacheOf(p).get(ctx, repo)
		if err != nil {
			errs = append(errs, fmt.Errorf("cannot get credentials for %s from provider %q: %w", repo, p.Name, err))
		}
		pool = append(pool, entries...)
	}
	return pool, errors.Join(errs...)
}

// cacheOf returns a provider's cache, which starts empty again when the provider's config has changed.
func (k *Keyring) cacheOf(p provider) *cache {
	k.mu.Lock()
	defer k.mu.Unlock()
	c := k.caches[p.Name]
	if c == nil || !reflect.DeepEqual(c.provider, p) {
		c = newCache(p, func(ctx context.Context, repo string) (answer, error) {
			return askPlugin(ctx, k.sources, p, repo)
		})
		k.caches[p.Name] = c
	}
	return c
}
