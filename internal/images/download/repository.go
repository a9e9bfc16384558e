package download

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	hostsconfig "github.com/containerd/containerd/v2/core/remotes/docker/config"
	"github.com/containerd/containerd/v2/pkg/labels"
	"github.com/containerd/containerd/v2/pkg/reference"
	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"github.com/pelletier/go-toml/v2"
	"github.com/sirupsen/logrus"

	"github.com/nodeinit/nodeinit/internal/images/credentials"
)

// A repository is an image's repository, with the hosts that containerd would ask for it. containerd's own library reads
// hosts.toml and logs in.
type repository struct {
	name    reference.Spec
	hosts   []docker.RegistryHost
	headers http.Header
	// redirects is true once a blob has come from another host, such as a CDN, where requests do not count against a quota.
	redirects atomic.Bool
}

func newRepository(ctx context.Context, request Request, userAgent string, auth credentials.Auth) (*repository, error) {
	name, err := reference.Parse(request.Image)
	if err != nil {
		return nil, err
	}
	if err := request.checkHostsFiles(name.Hostname()); err != nil {
		return nil, err
	}
	r := &repository{name: name, headers: http.Header{"User-Agent": {userAgent}}}
	for key, values := range request.Headers {
		r.headers[http.CanonicalHeaderKey(key)] = values
	}
	var login []docker.AuthorizerOpt
	if request.Major > 1 {
		login = append(login, docker.WithAuthHeader(r.headers))
	}
	// If containerd's library cannot read a hosts.toml, it only logs that and continues without the mirrors. So the log is
	// captured.
	var logged strings.Builder
	logger := &logrus.Logger{Out: &logged, Formatter: &logrus.TextFormatter{DisableTimestamp: true}, Level: logrus.ErrorLevel}
	r.hosts, err = hostsconfig.ConfigureHosts(log.WithLogger(ctx, logrus.NewEntry(logger)), hostsconfig.HostOptions{
		HostDir: func(host string) (string, error) { return hostDir(request.HostDirs, host) },
		Credentials: func(string) (string, string, error) {
			if auth.Username == "" {
				return "", auth.IdentityToken, nil
			}
			return auth.Username, auth.Password, nil
		},
		UpdateClient:   request.tune,
		AuthorizerOpts: login,
	})(name.Hostname())
	if logged.Len() > 0 {
		return nil, fmt.Errorf("cannot read the hosts.toml for %s: %s", name.Hostname(), strings.TrimSpace(logged.String()))
	}
	for i := range r.hosts {
		host := &r.hosts[i]
		host.Client = &http.Client{Transport: transport{host.Client.Transport, r, host}}
	}
	return r, err
}

func (s Settings) tune(client *http.Client) error {
	if t, bare := client.Transport.(*http.Transport); bare {
		// containerd's transport uses HTTP/1.1, so each stream has its own connection, which is worth reusing.
		t.MaxIdleConns, t.MaxIdleConnsPerHost = 2*maxStreams, maxStreams
		// Before version 2.3, containerd does not skip a mirror that is slow to answer.
		if s.Major == 1 || s.Major == 2 && s.Minor < 3 {
			t.ResponseHeaderTimeout = 0
		}
	}
	return nil
}

// checkHostsFiles fails if the running containerd may read the host's hosts.toml differently from the library that nodeinit
// is built with.
func (s Settings) checkHostsFiles(host string) error {
	if dir, _ := hostDir(s.UnsureHostDirs, host); dir != "" {
		return fmt.Errorf("whether it reads %s depends on its version; set registry.config_path to that directory's parent alone", dir)
	}
	dir, err := hostDir(s.HostDirs, host)
	if dir == "" || s.Major > 1 {
		return err
	}
	var file struct{ Host *struct{} }
	name := filepath.Join(dir, "hosts.toml")
	text, _ := os.ReadFile(name) // The library reports a file that cannot be read.
	switch {
	case len(text) > 0 && toml.Unmarshal(text, &file) == nil && file.Host == nil:
		return fmt.Errorf("some versions of 1.7 ignore %s, since it has no [host] table", name)
	case bytes.Contains(bytes.ToLower(text), []byte("referrers")):
		return fmt.Errorf("1.7 ignores %s if it has the capability referrers", name)
	}
	return nil
}

func hostDir(roots []string, host string) (string, error) {
	for _, root := range roots {
		if dir, err := hostsconfig.HostDirFromRoot(root)(host); !errdefs.IsNotFound(err) {
			return dir, err
		}
	}
	return "", nil
}

func (r *repository) resolver(hosts ...docker.RegistryHost) remotes.Resolver {
	return docker.NewResolver(docker.ResolverOptions{Headers: r.headers.Clone(), Hosts: func(string) ([]docker.RegistryHost, error) { return hosts, nil }})
}

func (r *repository) sourceLabel() content.Opt {
	host := r.name.Hostname()
	return content.WithLabels(map[string]string{labels.LabelDistributionSource + "." + host: strings.TrimPrefix(r.name.Locator, host+"/")})
}
