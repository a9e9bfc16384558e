package userdata

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/nodeinit/nodeinit/internal/config"
)

func TestTheExamplesWriteValidConfigs(t *testing.T) {
	paths, err := filepath.Glob("../../../cloud-init/*.yaml")
	if err != nil || len(paths) == 0 {
		t.Fatalf("there are no examples: %v", err)
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		must(t, err)
		_, err = config.Parse(path, []byte(configOf(t, CloudConfig, data)))
		must(t, err)
	}
}
