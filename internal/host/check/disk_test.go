package check

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestFile(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/10-a.conflist", nil, 0o600))
	must(t, os.WriteFile(dir+"/[odd]", nil, 0o600))
	must(t, os.Symlink("nowhere", dir+"/dead.link"))
	for path, want := range map[string]string{
		"":                 "pass",
		"/10-a.conflist":   "pass",
		"/*.conflist":      "pass",
		"/[odd]":           "pass",
		"/absent":          "fail: /absent does not exist",
		"/*.conf":          "fail: nothing matches",
		"/dead.link":       "fail: does not exist",
		"/*.link":          "fail: nothing matches",
		"/10-a.conflist/x": "fail: not a directory",
	} {
		expect(t, build(t, Env{}, "file: {path: %q}", dir+path), want)
	}
}

// ownWriter has TestMain stand in for nodeinit.
var ownWriter = Env{DiskWriter: []string{"/proc/self/exe", writerArgument}}

// scriptedWriter has the check's path as its $0.
func scriptedWriter(script string) Env { return Env{DiskWriter: []string{"sh", "-c", script}} }

func writerOf(c Checker) *writerProcess {
	w := c.(*bounded).kind.(diskCheck).writer
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.current
}

func wantEmpty(t *testing.T, dir string) {
	t.Helper()
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("%s holds %v (%v), want nothing", dir, left, err)
	}
}

func TestDisk(t *testing.T) {
	dir, file := t.TempDir(), filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, nil, 0o600))
	for keys, want := range map[string]string{
		dir:                                  "pass",
		dir + ", minFree: 1Ki":               "pass",
		dir + ", minFree: 7Ei":               "fail: less than 7Ei of free space",
		dir + ", mounted: true":              "fail: nothing is mounted",
		"/, mounted: true, write: false":     "pass",
		dir + "/absent":                      "fail: does not exist",
		file:                                 "fail: is not a directory",
		dir + "/absent/deeper, write: false": "fail: does not exist",
	} {
		expect(t, build(t, ownWriter, "disk: {path: %s}", keys), want)
	}
	wantEmpty(t, dir)

	unmounted := build(t, ownWriter, "disk: {path: %s, mounted: true}", dir)
	if expect(t, unmounted, "fail"); writerOf(unmounted) != nil {
		t.Error("it wrote to the disk beneath a missing mount")
	}
}

func TestRoom(t *testing.T) {
	c := diskCheck{DiskCheck: *parse(t, "disk: {path: /d, minFree: 10%%, minFreeInodes: 5%%}").Disk}
	for _, tc := range []struct {
		fs     unix.Statfs_t
		enough bool
	}{
		{unix.Statfs_t{Frsize: 4096, Blocks: 100, Bavail: 10, Files: 100, Ffree: 5}, true},
		{unix.Statfs_t{Frsize: 4096, Blocks: 100, Bavail: 9, Bfree: 14, Files: 100, Ffree: 5}, false},
		{unix.Statfs_t{Frsize: 4096, Blocks: 100, Bavail: 10, Files: 100, Ffree: 4}, false},
		{unix.Statfs_t{Frsize: 4096, Blocks: 100, Bavail: 10}, true},
	} {
		if err := c.room(&tc.fs); (err == nil) != tc.enough {
			t.Errorf("%+v: got %v", tc.fs, err)
		}
	}
}

func TestTheWriterIsKeptReplacedAndEnded(t *testing.T) {
	c := build(t, ownWriter, "disk: {path: %s}", t.TempDir())
	expect(t, c, "pass")
	first := writerOf(c)
	if expect(t, c, "pass"); writerOf(c) != first {
		t.Error("a second writer was started")
	}
	first.kill()
	expect(t, c, "pass")
	must(t, c.(io.Closer).Close())
	<-writerOf(c).reaped
}

func TestWritersInTrouble(t *testing.T) {
	dir := t.TempDir()
	// This one is given a directory that is not there, which not even root can write to.
	misled := scriptedWriter(`exec "/proc/$PPID/exe" ` + writerArgument + ` "$0/absent"`)
	expect(t, build(t, misled, "disk: {path: %s}", dir), "fail: cannot write to "+dir+": no such file or directory")
	expect(t, build(t, scriptedWriter("exit 3"), "disk: {path: %s}", dir), "unknown: cannot run the process that writes")

	c := build(t, scriptedWriter("exec sleep 600"), "timeout: 100ms, disk: {path: %s}", dir)
	var writers []*writerProcess
	for tries := 0; len(writers) < 2; tries++ {
		if tries == 300 {
			t.Fatal("the writer is never replaced")
		}
		if expect(t, c, "fail: did not answer within 100ms: it may be frozen"); t.Failed() {
			return
		}
		// On a busy machine, an attempt may run out before it has started one.
		if p := writerOf(c); p != nil && (len(writers) == 0 || p != writers[0]) {
			writers = append(writers, p)
		}
	}
	if writers[0].alive() {
		t.Error("there are two writers at once")
	}
}

func TestWritingWithoutTmpfileClearsUp(t *testing.T) {
	dir := t.TempDir()
	host, _ := os.Hostname()
	must(t, os.WriteFile(filepath.Join(dir, ".nodeinit-check-"+host), nil, 0o600))
	f, err := openAndUnlink(dir)
	must(t, err)
	_, err = f.WriteString("x")
	must(t, err)
	must(t, f.Close())
	wantEmpty(t, dir)
}
