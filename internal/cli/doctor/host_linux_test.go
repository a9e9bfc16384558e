package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodeinit/nodeinit/internal/config"
)

func TestOnlyListedImagesCountForCredentials(t *testing.T) {
	root := t.TempDir()
	if err := os.WriteFile(filepath.Join(root, "config.json"), []byte(`{"auths": {"*.*": {"username": "a", "password": "b"}}}`), 0o600); err != nil {
		t.Fatal(err)
	}
	for want, images := range map[string][]string{
		"0 of the 0": nil,
		"1 of the 2": {"registry.example/a:1", "other.registry.example/b:1"},
	} {
		var e exam
		e.Kubelet.Settings.RootDir, e.Config.Images.Pull = root, config.ImagesOf(images...)
		e.registryCredentials(t.Context())
		if got := e.Findings; len(got) != 1 || got[0].Level != OK || !strings.Contains(got[0].Detail, want) {
			t.Errorf("got %+v, want %q", got, want)
		}
	}
}
