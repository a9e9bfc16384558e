package systemd

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/host/systemd/syntax"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func usual() Installation { return Installation{Binary: "/usr/local/bin/nodeinit"} }

func dropInFor(t *testing.T, contents files) (string, error) {
	t.Helper()
	u, err := ReadUnit(newRoot(t, contents), "kubelet.service")
	must(t, err)
	content, err := DropIn(u, usual())
	return string(content), err
}

func TestDropInGolden(t *testing.T) {
	for name, vendor := range vendors() {
		got, err := dropInFor(t, vendor.files)
		must(t, err)
		golden := filepath.Join("testdata", name+".conf")
		if *update {
			must(t, os.WriteFile(golden, []byte(got), 0o644))
		}
		want, err := os.ReadFile(golden)
		must(t, err)
		if diff := cmp.Diff(string(want), got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestDropInRefuses(t *testing.T) {
	for line, want := range map[string]string{
		`/bin/sh -c 'exec /usr/bin/kubelet $ARGS'`: `kubelet.service:2: ExecStart has "/bin/sh" where kubelet's binary should be; make ExecStart run`,
		`/usr/bin/env bash -c kubelet`:             `has "bash"`,
		`docker logs -f kubelet`:                   `has "docker"`,
		`/usr/bin/nsenter -t 1 -m kubelet`:         `has "/usr/bin/nsenter"`,
		`/usr/bin/nice $NICE kubelet`:              `has "$NICE"`,
		`/usr/bin/nice -n 1`:                       "does not name kubelet",
		`/usr/local/bin/k3s agent`:                 `has "/usr/local/bin/k3s"`,
		`/usr/bin/env -i /bin/kubelet`:             `has "-i"`,
		`/usr/bin/env --chdir=/a /bin/kubelet`:     `has "--chdir=/a"`,
		`/opt/kubelet-wrapper --v=2`:               "is a script or another program",
		`kubelet`:                                  "is a script or another program",
		`|/bin/kubelet`:                            "runs in a shell",
		"/bin/kubelet\nRootDirectory=/a":           "kubelet.service:3: kubelet sees other files",
		"/bin/kubelet\nRootImage=/a\nBindPaths=":   "kubelet.service:3: kubelet sees other files",
		`/bin/kubelet --v=2 --`:                    "no flag can be added",
		`/bin/kubelet $NODEINIT_KUBELET_ARGS`:      "already uses",
		`/bin/true ; /bin/kubelet`:                 "several ExecStart",
		"/bin/true\nExecStart=/bin/kubelet":        "several ExecStart",
		`/bin/kubelet "--v`:                        "quote is not closed",
		`@/bin/kubelet`:                            "names no program",
		``:                                         "has no ExecStart",
	} {
		_, err := dropInFor(t, files{etc + "kubelet.service": section("ExecStart=" + line), "/opt/kubelet-wrapper": "#!/bin/sh", "/usr/bin/kubelet": "-> /opt/kubelet-wrapper"})
		wantError(t, err, want)
	}
}

func TestHookEndsBeforeTheStartTimeout(t *testing.T) {
	for _, tt := range []struct{ manager, unit, want string }{
		{"", "", "20"},
		{"", "TimeoutSec=10", "5"},
		{"", "TimeoutStartSec=nonsense", "20"},
		{"DefaultTimeoutStartSec=30s", "", "15"},
		{"DefaultTimeoutStartSec=30s", "TimeoutStartSec=infinity", "20"},
	} {
		got, err := dropInFor(t, files{etc + "kubelet.service": starts("") + tt.unit, "/etc/systemd/system.conf.d/a.conf": "[Manager]\n" + tt.manager})
		if err != nil || !strings.Contains(got, "-s KILL "+tt.want+" ") {
			t.Errorf("%+v: got %s, %v", tt, got, err)
		}
	}
}

func TestGenerate(t *testing.T) {
	const generated = "/run/systemd/generator"
	for last, want := range map[string]string{
		"99-site.conf": "zz-nodeinit.conf", "zzz.conf": "zzz.conf-nodeinit.conf", "zz-nodeinit.conf": "zz-nodeinit.conf-nodeinit.conf",
	} {
		root := newRoot(t, files{lib + "kubelet.service": starts(""), etc + "kubelet.service.d/" + last: starts("--v=2")})
		for range 2 { // the second run must not read the first run's drop-in as part of the unit
			must(t, Generate(root, root+generated, "kubelet.service", usual()))
		}
		entries, err := listBelow(root, generated+"/kubelet.service.d")
		if err != nil || len(entries) != 1 || entries[0].Name() != want {
			t.Errorf("after %s: got %v, %v; want %s", last, entries, err, want)
		}
	}
}

func TestGenerateLeavesOtherUnitsAlone(t *testing.T) {
	root := newRoot(t, files{etc + "masked.service": "-> /dev/null", etc + "shell.service": section("ExecStart=/bin/sh -c kubelet")})
	for unit, refused := range map[string]bool{"absent.service": false, "masked.service": false, "shell.service": true} {
		out := t.TempDir()
		err := Generate(root, out, unit, usual())
		if entries, _ := os.ReadDir(out); (err != nil) != refused || len(entries) > 0 {
			t.Errorf("%s: wrote %v, %v", unit, entries, err)
		}
	}
}

// Whatever unit is hooked, the hook sees the unit's command, and kubelet gets
// that command and then the hook's arguments.
func FuzzDropIn(f *testing.F) {
	for _, vendor := range vendors() {
		for _, content := range vendor.files {
			f.Add(content)
		}
	}
	root := f.TempDir()
	added := []string{"--max-pods=4", "two words"}
	if _, err := (File{Path: EnvFile, Content: string(kubelet.EnvFile(added))}).apply(root); err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, text string) {
		u := UnitFile{Name: "kubelet.service", root: root}
		u.add(File{Content: text})
		dropIn, refusal := DropIn(u, usual())
		vendor, err := u.Command()
		if refusal != nil || err != nil || strings.Contains(text, kubelet.ArgsVariable) {
			return
		}

		hook := u
		for _, s := range syntax.Settings(string(dropIn)) {
			if s.Key == "ExecStartPre" {
				hook.execStart = []setting{{value: s.Value}}
			}
		}
		got, err := hook.Command()
		if err != nil || !slices.Equal(got[slices.Index(got, "--")+1:], vendor) {
			t.Errorf("the hook is %q, %v; the unit's command is %q", got, err, vendor)
		}
		u.add(File{Content: string(dropIn)})
		if got, err := u.Command(); err != nil || !slices.Equal(got, slices.Concat(vendor, added)) {
			t.Errorf("kubelet is %q, %v; the unit's command is %q", got, err, vendor)
		}
	})
}

func BenchmarkGenerate(b *testing.B) {
	root := b.TempDir()
	for path, content := range vendors()["kubeadm"].files {
		if _, err := (File{Path: path, Content: content}).apply(root); err != nil {
			b.Fatal(err)
		}
	}
	for b.Loop() {
		if err := Generate(root, b.TempDir(), "kubelet.service", usual()); err != nil {
			b.Fatal(err)
		}
	}
}
