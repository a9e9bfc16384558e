package userdata

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// machines maps each Go architecture to what uname -m prints there. "" stands for any architecture.
var machines = map[string]string{"amd64": "x86_64", "arm64": "aarch64", "": "*"}

// Binary is where a node downloads nodeinit.
type Binary struct {
	// Arch is "" for a node of any architecture.
	Arch   string
	URL    string
	SHA256 string
}

// ParseBinaries pairs URLs with checksums. Each value has the form ARCH=VALUE, but a single URL and checksum may omit ARCH=.
func ParseBinaries(urls, sums []string) (binaries []Binary, err error) {
	urlOf, urlErr := byArch("--binary-url", urls)
	sumOf, sumErr := byArch("--sha256", sums)
	if err := errors.Join(urlErr, sumErr); err != nil {
		return nil, err
	}
	arches := slices.Sorted(maps.Keys(urlOf))
	if !slices.Equal(arches, slices.Sorted(maps.Keys(sumOf))) {
		return nil, errors.New("--binary-url and --sha256 go together; give both or neither, for the same architectures")
	}
	for _, arch := range arches {
		binaries = append(binaries, Binary{arch, urlOf[arch], sumOf[arch]})
	}
	return binaries, nil
}

func byArch(flag string, values []string) (map[string]string, error) {
	found := map[string]string{}
	for _, value := range values {
		prefix := regexp.MustCompile(`^\w+=`).FindString(value)
		arch := strings.TrimSuffix(prefix, "=")
		switch _, twice := found[arch]; {
		case machines[arch] == "":
			return nil, fmt.Errorf("%s names the architecture %.20q; use amd64 or arm64", flag, arch)
		case twice || arch == "" && len(values) > 1:
			return nil, fmt.Errorf("%s is given more than once; give it once for each architecture, as amd64=... and arm64=...", flag) //nolint:staticcheck // The dots stand for a value.
		}
		found[arch] = strings.TrimPrefix(value, prefix)
	}
	return found, nil
}

// check validates the URL and the checksum. Its errors never quote the URL, whose query may be a signature.
func (b Binary) check() error {
	var errs []error
	switch u, err := url.Parse(b.URL); {
	case !isPrintable(b.URL) || strings.Contains(b.URL, " "):
		errs = append(errs, errors.New("cannot use the binary's URL: it has a space, or a character that is not printable ASCII; percent-encode it"))
	case err != nil || (u.Scheme != "https" && u.Scheme != "http") || u.Hostname() == "":
		errs = append(errs, errors.New("cannot use the binary's URL: write it as https://HOST/PATH or http://HOST/PATH"))
	case u.User != nil:
		errs = append(errs, errors.New("cannot use the binary's URL: its user and password would be stored on every node; serve the binary without them"))
	}
	if sum, err := hex.DecodeString(b.SHA256); err != nil || len(sum) != sha256.Size {
		errs = append(errs, errors.New("cannot use the binary's SHA-256: give the 64 hexadecimal digits that sha256sum prints"))
	}
	return errors.Join(errs...)
}
