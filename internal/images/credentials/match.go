package credentials

import (
	"cmp"
	_ "crypto/sha256" // A digest parses only if its hash is linked in.
	"fmt"
	"net"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/distribution/reference"
)

// entry is a credential, and the pattern of the repositories that it is for.
type entry struct {
	pattern string
	auth    Auth
}

// repository returns an image's name without its tag and digest. Kubelet neither matches on those nor passes them to a
// plugin.
func repository(image string) (string, error) {
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		// The error shows neither the name nor the parser's message, which quotes it: the name may contain
		// user:password@host.
		return "", fmt.Errorf("cannot look up credentials: %w", reference.ErrReferenceInvalidFormat)
	}
	return named.Name(), nil
}

// patternOf turns a key of a docker config or of a plugin's answer, which may be a URL, into a pattern.
// A key that does not parse gives the empty pattern, which matches nothing.
func patternOf(key string) string {
	if !strings.HasPrefix(key, "https://") && !strings.HasPrefix(key, "http://") {
		key = "https://" + key
	}
	u, err := url.Parse(key)
	if err != nil {
		return ""
	}
	prefix := u.Path
	if strings.HasPrefix(prefix, "/v1/") || strings.HasPrefix(prefix, "/v2/") {
		prefix = prefix[len("/v1"):]
	}
	if prefix == "/" {
		return u.Host
	}
	return u.Host + prefix
}

// pick returns the credentials for a repository. Patterns go in reverse order of their text, which puts
// longer paths before shorter and names before globs. Equal patterns keep their order.
func pick(entries []entry, repo string) []Auth {
	found := slices.DeleteFunc(slices.Clone(entries), func(e entry) bool { return !matches(e.pattern, repo) })
	if len(found) == 0 && onDockerHub(repo) {
		// `docker login` stores Docker Hub's credentials under this key.
		found = slices.DeleteFunc(slices.Clone(entries), func(e entry) bool { return e.pattern != "index.docker.io" })
	}
	slices.SortStableFunc(found, func(a, b entry) int { return cmp.Compare(b.pattern, a.pattern) })
	var auths []Auth
	for _, e := range found {
		auths = append(auths, e.auth)
	}
	return auths
}

// onDockerHub reports whether a repository is on Docker Hub. Kubelet also counts "localhost/app", because that host has no
// dot and no port. nodeinit does not, so that Docker Hub's password is never sent to another registry.
func onDockerHub(repo string) bool { return strings.HasPrefix(repo, "docker.io/") }

// matches reports whether a pattern covers a repository: the ports are equal, each label of the host matches its glob, and
// the pattern's path is a prefix of the repository's.
func matches(pattern, repo string) bool {
	want, wantOK := locate(pattern)
	got, gotOK := locate(repo)
	return wantOK && gotOK && want.port == got.port && strings.HasPrefix(got.path, want.path) &&
		slices.EqualFunc(want.labels, got.labels, func(glob, label string) bool {
			ok, _ := path.Match(glob, label) // A bad glob matches nothing.
			return ok
		})
}

type location struct {
	labels     []string
	port, path string
}

func locate(s string) (location, bool) {
	u, err := url.Parse("https://" + s)
	if err != nil {
		return location{}, false
	}
	host, port, err := net.SplitHostPort(u.Host)
	if err != nil {
		host = u.Host
	}
	return location{strings.Split(host, "."), port, u.Path}, true
}
