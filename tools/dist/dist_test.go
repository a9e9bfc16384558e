package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"
)

func TestPackageVersionsRiseWithTheCommits(t *testing.T) {
	_, noDpkg := exec.LookPath("dpkg")
	previous := "0"
	for i, c := range []struct{ described, want string }{
		{"f2d24ea", "0.0.0+20260101000000.f2d24ea"},
		{"1234567-dirty", "0.0.0+20260101000001.1234567.dirty"},
		{"dev", "0.0.0+20260101000002.dev"},
		{"some/tag_1-4-gabc1234", "0.0.0+20260101000003.some.tag.1.4.gabc1234"},
		{"v0.1.0-rc.1", "0.1.0~rc.1"},
		{"v0.1.0-rc.1-2-gabc1234", "0.1.0~rc.1+2.gabc1234"},
		{"v0.1.0-rc.2", "0.1.0~rc.2"},
		{"v0.1.0", "0.1.0"},
		{"v0.1.0-dirty", "0.1.0+0.dirty"},
		{"v0.1.0-9-gfff1234", "0.1.0+9.gfff1234"},
		{"v0.1.0-10-gabc1234-dirty", "0.1.0+10.gabc1234.dirty"},
		{"0.1.1", "0.1.1"},
	} {
		got := packageVersion(c.described, time.Date(2026, 1, 1, 0, 0, i, 0, time.UTC))
		if got != c.want {
			t.Errorf("%s: got %s, want %s", c.described, got, c.want)
		}
		if noDpkg == nil {
			if out, err := exec.Command("dpkg", "--compare-versions", previous, "lt", got).CombinedOutput(); err != nil || len(out) > 0 {
				t.Errorf("to dpkg, %s is no upgrade of %s: %s", got, previous, out)
			}
		}
		previous = got
	}
}

func TestTheSBOMDescribesTheBinary(t *testing.T) {
	binary, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	to := filepath.Join(t.TempDir(), "sbom.json")
	if err := (release{described: "v1.0.0"}).writeSBOM(binary, to); err != nil {
		t.Fatal(err)
	}
	text, _ := os.ReadFile(to)
	program, _ := os.ReadFile(binary)
	for _, want := range []string{"pkg:golang/github.com/nodeinit/nodeinit@v1.0.0", fmt.Sprintf("%x", sha256.Sum256(program)), "pkg:golang/std@" + runtime.Version()} {
		if !strings.Contains(string(text), want) {
			t.Errorf("no %s in %s", want, text)
		}
	}
	if err := (release{}).writeSBOM(to, to); err == nil {
		t.Error("a file that is no program has an SBOM")
	}
}
