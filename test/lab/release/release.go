// Package release downloads the programs of a Kubernetes release.
package release

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// OfficialURL is the folder in which the Kubernetes project publishes a version's programs.
func OfficialURL(version, arch string) string {
	return fmt.Sprintf("https://dl.k8s.io/release/v%s/bin/linux/%s", version, arch)
}

// Download fetches programs from baseURL into dir. A program appears only if it matches the .sha256 file beside it.
func Download(ctx context.Context, baseURL, dir string, programs []string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for _, program := range programs {
		url := baseURL + "/" + program
		if err := download(ctx, url, filepath.Join(dir, program)); err != nil {
			return fmt.Errorf("cannot download %s: %w; NODEINIT_LAB_KUBE_DIR can name a folder to use instead", url, err)
		}
	}
	return nil
}

func download(ctx context.Context, url, path string) error {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Minute)
	defer cancel()
	var published strings.Builder
	if err := get(ctx, url+".sha256", &published, 1<<10); err != nil {
		return fmt.Errorf("no checksum: %w", err)
	}
	want, _, _ := strings.Cut(strings.TrimSpace(published.String()), " ")

	partial, err := os.OpenFile(path+".partial", os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	defer os.Remove(partial.Name())
	hash := sha256.New()
	if err := errors.Join(get(ctx, url, io.MultiWriter(partial, hash), 1<<30), partial.Close()); err != nil {
		return err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != want {
		return fmt.Errorf("its SHA-256 is %s, but %q was published", got, want)
	}
	return os.Rename(partial.Name(), path)
}

func get(ctx context.Context, url string, to io.Writer, limit int64) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	_, err = io.Copy(to, io.LimitReader(response.Body, limit))
	return err
}
