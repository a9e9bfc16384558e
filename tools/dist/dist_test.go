package main

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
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
		got := strings.Replace(semanticVersion(c.described, time.Date(2026, 1, 1, 0, 0, i, 0, time.UTC)), "-", "~", 1)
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

func TestReleaseNotesAreTheTagsSection(t *testing.T) {
	const changelog = "# Changelog\n\n## 0.4.0\n## 0.3.10\n\nNewer.\n\n### Fixed\n\n- A fault.\n\n## 0.3.1\n\nOlder.\n"
	// An empty string stands for a tag that is refused.
	for tag, want := range map[string]string{
		"v0.3.10": "Newer.\n\n### Fixed\n\n- A fault.", "v0.3.1": "Older.",
		"v0.4.0": "", "v0.3": "", "v0.3.2": "", "v0.3.1-rc.1": "", "": "",
	} {
		if got, err := releaseNotes(changelog, tag); got != want || (err != nil) != (want == "") {
			t.Errorf("%s: got %q and %v, want %q", tag, got, err, want)
		}
	}
}

func TestTheChartHasTheVersion(t *testing.T) {
	t.Chdir("../..")
	dir := t.TempDir()
	if err := run([]string{"chart", "1.2.0-rc.1", dir}, io.Discard); err != nil {
		t.Fatal(err)
	}
	if chart, err := os.ReadFile(filepath.Join(dir, "Chart.yaml")); !strings.Contains(string(chart), `version: "1.2.0-rc.1"`) {
		t.Errorf("got %q and %v", chart, err)
	}
}

func TestWrongArgumentsAreRefused(t *testing.T) {
	for _, args := range [][]string{nil, {"notes"}, {"version", "v1.0.0", ""}, {"version", "v1.0.0", "4294967296"}} {
		if err := run(args, io.Discard); err == nil {
			t.Errorf("%q was accepted", args)
		}
	}
}
