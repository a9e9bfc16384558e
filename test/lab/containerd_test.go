package lab

import (
	"os"
	"regexp"
	"testing"
)

func TestTheLabRunsTheContainerdThatNodeinitIsBuiltWith(t *testing.T) {
	var versions []string
	for _, path := range []string{"../../go.mod", "containerd/go.mod"} {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		versions = append(versions, regexp.MustCompile(`containerd/v2 v\S+`).FindString(string(text)))
	}
	if versions[0] == "" || versions[0] != versions[1] {
		t.Errorf("the two go.mod files have %q", versions)
	}
}
