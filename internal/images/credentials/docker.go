package credentials

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/input"
)

// FromSecret returns a pull secret's credentials for an image. Kubelet tries them before the node's.
func FromSecret(secret *corev1.Secret, image string) ([]Auth, error) {
	repo, err := repository(image)
	if err != nil {
		return nil, err
	}
	entries, err := parseSecret(secret)
	if err != nil {
		return nil, fmt.Errorf("cannot read pull secret %s/%s: %w", secret.Namespace, secret.Name, err)
	}
	return pick(entries, repo), nil
}

func parseSecret(secret *corev1.Secret) ([]entry, error) {
	data := secret.Data[corev1.DockerConfigJsonKey]
	switch {
	case secret.Type != corev1.SecretTypeDockerConfigJson:
		return nil, fmt.Errorf("its type is %q; use %s", secret.Type, corev1.SecretTypeDockerConfigJson)
	case len(data) == 0:
		return nil, fmt.Errorf("it has nothing under %s", corev1.DockerConfigJsonKey)
	}
	return parseConfigJSON(input.UTF8(data))
}

// findDockerConfig reads the first docker config that parses, even if it holds no credentials, because kubelet does not
// merge these files. The error names the files that were skipped as unreadable.
func findDockerConfig(s Sources, top string) ([]entry, error) {
	var paths []string
	for _, dir := range []string{s.RootDir, s.WorkDir, filepath.Join(s.Home, ".docker"), filepath.Join(top, ".docker")} {
		paths = append(paths, filepath.Join(dir, "config.json"))
	}

	var errs []error
	for i, path := range paths {
		if slices.Contains(paths[:i], path) {
			continue
		}
		entries, err := readDockerConfig(path)
		if err == nil {
			return entries, errors.Join(errs...)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, fmt.Errorf("cannot read docker config %s: %w", path, err))
		}
	}
	return nil, errors.Join(errs...)
}

func readDockerConfig(path string) ([]entry, error) {
	data, err := input.ReadFile(path)
	if err != nil {
		return nil, err
	}

	return parseConfigJSON(data)
}

// login is all that kubelet reads of a registry's entry: no tokens, and no credential helpers.
type login struct {
	Username string `json:"username"`
	Password string `json:"password"`
	Auth     string `json:"auth"`
}

func parseConfigJSON(data []byte) ([]entry, error) {
	var file struct {
		Auths map[string]login `json:"auths"`
	}
	if err := decodeJSON(data, &file); err != nil {
		return nil, err
	}
	return entriesOf(file.Auths)
}

func entriesOf(logins map[string]login) ([]entry, error) {
	var entries []entry
	for _, key := range slices.Sorted(maps.Keys(logins)) {
		l, pattern := logins[key], patternOf(key)
		if l.Auth != "" {
			plain, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(l.Auth, "=\r\n"))
			var found bool
			if l.Username, l.Password, found = strings.Cut(string(plain), ":"); err != nil || !found {
				return nil, fmt.Errorf("the auth of %q must be username:password in base64", pattern)
			}
		}
		entries = append(entries, entry{pattern, Auth{Username: l.Username, Password: l.Password}})
	}
	return entries, nil
}
