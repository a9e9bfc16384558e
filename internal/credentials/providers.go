package credentials

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

const (
	configGroup   = "kubelet.config.k8s.io"
	protocolGroup = "credentialprovider.kubelet.k8s.io"
)

// provider is an item of a CredentialProviderConfig, in any of its versions.
// Unknown keys pass, since the file is kubelet's and kubelet may be newer than nodeinit.
type provider struct {
	Name                 string   `json:"name"`
	APIVersion           string   `json:"apiVersion"`
	MatchImages          []string `json:"matchImages"`
	DefaultCacheDuration string   `json:"defaultCacheDuration"`
	Args                 []string `json:"args"`
	Env                  []struct {
		Name  string `json:"name"`
		Value string `json:"value"`
	} `json:"env"`
	TokenAttributes struct {
		RequireServiceAccount bool `json:"requireServiceAccount"`
	} `json:"tokenAttributes"`
}

// serves reports whether kubelet would run the provider for a pod that has no service account.
func (p provider) serves(repo string) bool {
	return !p.TokenAttributes.RequireServiceAccount &&
		slices.ContainsFunc(p.MatchImages, func(pattern string) bool { return matches(pattern, repo) })
}

// readProviders reads a file or a folder. One mistake spoils it all, as it stops kubelet.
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
		return []string{path}, withoutPath(err)
	}
	items, err := os.ReadDir(path)
	if err != nil {
		return nil, withoutPath(err)
	}
	var files []string
	for _, item := range items {
		if !item.IsDir() && slices.Contains([]string{".json", ".yaml", ".yml"}, filepath.Ext(item.Name())) {
			files = append(files, filepath.Join(path, item.Name()))
		}
	}
	if len(files) == 0 {
		return nil, errors.New("the folder has no .json, .yaml or .yml file")
	}
	return files, nil
}

func appendProviders(all []provider, path string) ([]provider, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	if data, err = toJSON(data); err != nil {
		return nil, err
	}
	var file struct {
		APIVersion string     `json:"apiVersion"`
		Kind       string     `json:"kind"`
		Providers  []provider `json:"providers"`
	}
	if err := decodeJSON(data, &file); err != nil {
		return nil, err
	}
	if file.Kind != "CredentialProviderConfig" || !knownVersion(configGroup, file.APIVersion) {
		return nil, fmt.Errorf("it must be a CredentialProviderConfig of %s/v1, v1beta1 or v1alpha1", configGroup)
	}
	var errs []error
	for i, p := range file.Providers {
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
		problems = append(problems, "apiVersion: must be "+protocolGroup+"/v1, v1beta1 or v1alpha1")
	}
	if len(p.MatchImages) == 0 {
		problems = append(problems, "matchImages: at least one is required")
	}
	for i, pattern := range p.MatchImages {
		if _, ok := locate(pattern); !ok {
			problems = append(problems, fmt.Sprintf("matchImages[%d]: must look like *.example.com:5000/path", i))
		}
	}
	if d, err := time.ParseDuration(p.DefaultCacheDuration); err != nil || d < 0 {
		problems = append(problems, "defaultCacheDuration: must be a duration of 0s or more, such as 10m")
	}
	return problems
}

func knownVersion(group, apiVersion string) bool {
	return slices.Contains([]string{group + "/v1", group + "/v1beta1", group + "/v1alpha1"}, apiVersion)
}

// toJSON converts the first document that holds anything.
func toJSON(data []byte) ([]byte, error) {
	if json.Valid(data) {
		return data, nil
	}
	// The whole file goes first, so that an error has the file's line numbers.
	out, err := yaml.YAMLToJSON(data)
	documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(data)))
	for err == nil && string(out) == "null" {
		if data, err = documents.Read(); errors.Is(err, io.EOF) {
			return out, nil
		} else if err == nil {
			out, err = yaml.YAMLToJSON(data)
		}
	}
	if err == nil {
		return out, nil
	}
	// The parser may quote a value, and those under env and args may be secrets.
	var line int
	if _, err := fmt.Sscanf(err.Error(), "yaml: line %d:", &line); err == nil {
		return nil, fmt.Errorf("line %d is not valid YAML", line)
	}
	return nil, errors.New("it is not valid YAML; quote values that start with ! or *")
}
