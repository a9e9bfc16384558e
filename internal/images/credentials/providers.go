package credentials

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	kubeletconfig "k8s.io/kubelet/config/v1"

	"github.com/nodeinit/nodeinit/internal/input"
)

const (
	configGroup   = "kubelet.config.k8s.io"
	protocolGroup = "credentialprovider.kubelet.k8s.io"
)

// provider is an item of a CredentialProviderConfig, in any of its versions. Unknown keys are accepted, because the file is
// kubelet's and kubelet may be newer than nodeinit.
type provider kubeletconfig.CredentialProvider

// serves reports whether kubelet would run the provider for a pod that has no service account.
func (p provider) serves(repo string) bool {
	token := p.TokenAttributes
	return (token == nil || token.RequireServiceAccount == nil || !*token.RequireServiceAccount) &&
		slices.ContainsFunc(p.MatchImages, func(pattern string) bool { return matches(pattern, repo) })
}

// readProviders reads the providers from a file or a directory. Any mistake fails the whole config, just as it keeps kubelet
// from starting.
func readProviders(path string) ([]provider, error) {
	const problem = "cannot read credential provider config %s: %w"
	files, err := providerFiles(path)
	if err != nil {
		return nil, fmt.Errorf(problem, path, err)
	}
	var all []provider
	for _, file := range files {
		if all, err = appendProviders(all, file); err != nil {
			return nil, fmt.Errorf(problem, file, err)
		}
	}
	if len(all) == 0 {
		return nil, fmt.Errorf(problem, path, errors.New("providers: at least one is required"))
	}
	return all, nil
}

func providerFiles(path string) ([]string, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, input.WithoutPath(err)
	}
	items, err := os.ReadDir(path)
	if err != nil {
		return nil, input.WithoutPath(err)
	}
	var files []string
	for _, item := range items {
		if !item.IsDir() && slices.Contains([]string{".json", ".yaml", ".yml"}, filepath.Ext(item.Name())) {
			files = append(files, filepath.Join(path, item.Name()))
		}
	}
	if len(files) == 0 {
		return nil, errors.New("the directory has no .json, .yaml or .yml file")
	}
	return files, nil
}

func appendProviders(all []provider, path string) ([]provider, error) {
	data, err := input.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if data, err = toJSON(data); err != nil {
		return nil, err
	}
	var file kubeletconfig.CredentialProviderConfig
	if err := decodeJSON(data, &file); err != nil {
		return nil, err
	}
	if file.Kind != "CredentialProviderConfig" || !knownVersion(configGroup, file.APIVersion) {
		return nil, fmt.Errorf("it must be a CredentialProviderConfig of %s/v1 or v1beta1", configGroup)
	}
	var errs []error
	for i, item := range file.Providers {
		p := provider(item)
		for _, problem := range p.problems(all) {
			errs = append(errs, fmt.Errorf("providers[%d].%s", i, problem))
		}
		all = append(all, p)
	}
	return all, errors.Join(errs...)
}

func (p provider) problems(earlier []provider) (problems []string) {
	if p.Name == "" || p.Name == "." || p.Name == ".." || strings.ContainsAny(p.Name, "/ ") {
		problems = append(problems, "name: must be a file's name, with no slash or space")
	} else if slices.ContainsFunc(earlier, func(other provider) bool { return other.Name == p.Name }) {
		problems = append(problems, fmt.Sprintf("name: %q is used twice", p.Name))
	}
	if !knownVersion(protocolGroup, p.APIVersion) {
		problems = append(problems, "apiVersion: must be "+protocolGroup+"/v1 or v1beta1")
	}
	if len(p.MatchImages) == 0 {
		problems = append(problems, "matchImages: at least one is required")
	}
	for i, pattern := range p.MatchImages {
		if _, ok := locate(pattern); !ok {
			problems = append(problems, fmt.Sprintf("matchImages[%d]: must look like *.example.com:5000/path", i))
		}
	}
	if d := p.DefaultCacheDuration; d == nil || d.Duration < 0 {
		problems = append(problems, "defaultCacheDuration: must be a duration of 0s or more, such as 10m")
	}
	return problems
}

func knownVersion(group, apiVersion string) bool {
	return apiVersion == group+"/v1" || apiVersion == group+"/v1beta1"
}

func toJSON(data []byte) ([]byte, error) {
	out, err := input.FirstDocument(data)
	if err == nil {
		return out, nil
	}
	// The parser's message is dropped, because it may quote a value, and the values under env and args may be secrets.
	var line int
	if _, err := fmt.Sscanf(err.Error(), "yaml: line %d:", &line); err == nil {
		return nil, fmt.Errorf("line %d is not valid YAML", line)
	}
	return nil, errors.New("it is not valid YAML; quote values that start with ! or *")
}
