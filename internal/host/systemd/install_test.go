package systemd

import (
	"errors"
	"fmt"
	"os"
	"testing"
)

func TestInstallAndUninstall(t *testing.T) {
	root := newRoot(t, files{etc + "multi-user.target.wants/other.service": "-> /other"})
	odd := Installation{Binary: "/opt/100% mine/nodeinit", Config: "/etc/a \"$b\" %n\nUser=x\\", RequireConfig: true}
	for i, step := range []struct {
		in      Installation
		changes bool
	}{{usual(), true}, {usual(), false}, {odd, true}, {odd, false}} {
		if changed, err := Install(root, step.in); err != nil || changed != step.changes {
			t.Fatalf("step %d: changed %v, %v", i, changed, err)
		}
		if got, ok, err := Installed(root); err != nil || !ok || got != step.in {
			t.Errorf("step %d: read back %+v, %v, %v", i, got, ok, err)
		}
		for path, want := range map[string]string{persistent + generatorPath: step.in.Binary, persistent + wantsPath: etc + Unit} {
			if got, err := os.Readlink(root + path); got != want {
				t.Errorf("step %d: %s links to %q, %v", i, path, got, err)
			}
		}
	}

	for _, want := range []bool{true, false} {
		if changed, err := Uninstall(root); err != nil || changed != want {
			t.Errorf("Uninstall: changed %v, %v; want %v", changed, err, want)
		}
	}
	if _, ok, err := Installed(root); ok || err != nil {
		t.Errorf("still installed: %v, %v", ok, err)
	}
	for dir, want := range map[string]int{etc + "multi-user.target.wants": 1, "/etc/systemd/system-generators": 0} {
		if entries, _ := listBelow(root, dir); len(entries) != want {
			t.Errorf("%s holds %v", dir, entries)
		}
	}
}

func TestInstallStaysBelowRoot(t *testing.T) {
	outside := t.TempDir()
	root := newRoot(t, files{"/etc": "-> " + outside})
	_, err := Install(root, usual())
	must(t, err)
	if entries, _ := os.ReadDir(outside); len(entries) > 0 {
		t.Errorf("wrote %v outside the root", entries)
	}
}

func TestInstallRefuses(t *testing.T) {
	for _, in := range []Installation{{}, {Binary: "nodeinit"}, {Binary: "/a\nb"}, {Binary: "/$HOME/a"}, {Binary: "/a", Config: "c.yaml"}} {
		_, err := Install(t.TempDir(), in)
		wantError(t, err, "absolute path")
	}
	masked := newRoot(t, files{persistent + unitPath: "-> /dev/null"})
	_, err := Install(masked, usual())
	wantError(t, err, "systemctl unmask nodeinit.service")
	if _, ok, err := Installed(masked); ok || err != nil {
		t.Errorf("a masked unit is installed: %v, %v", ok, err)
	}
}

func TestInstalledFollowsADropIn(t *testing.T) {
	root := newRoot(t, files{persistent + unitPath + ".d/override.conf": section("ExecStart=", "ExecStart=/bin/nice /opt/nodeinit run --config=/c")})
	_, err := Install(root, usual())
	must(t, err)
	if got, _, err := Installed(root); got != (Installation{Binary: "/opt/nodeinit", Config: "/c"}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestLock(t *testing.T) {
	path := t.TempDir() + "/new/lock"
	release, err := Lock(path)
	must(t, err)
	if _, err = Lock(path); !errors.Is(err, ErrLocked) {
		t.Errorf("second lock: got %v", err)
	}
	wantError(t, err, fmt.Sprint("process ", os.Getpid()))
	release()
	release, err = Lock(path)
	must(t, err)
	release()
}

func TestAProgramThatCannotBeRunIsWrittenAgain(t *testing.T) {
	root, f := t.TempDir(), File{Path: "/nodeinit", Content: "binary"}
	for i, want := range []bool{true, true, false} {
		f.Program = i > 0
		if changed, err := f.apply(root); err != nil || changed != want {
			t.Errorf("write %d: changed=%t, err=%v", i, changed, err)
		}
	}
}
