package check

import (
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/nodeinit/nodeinit/internal/input"
)

func TestExec(t *testing.T) {
	t.Setenv("NOTIFY_SOCKET", socketPath(t))
	for script, want := range map[string]string{
		"echo fine":                             "pass",
		"echo no route; echo noise >&2; exit 1": "fail: sh failed: no route",
		`printf 'on\n\033[1;31mstderr\033(B\033[m' >&2; exit 1`: "fail: sh failed: on stderr",
		"echo unsure; exit 2":                     "fail: sh exited with 2: unsure",
		"kill -TERM $$":                           "fail: ended by a signal: terminated",
		`[ "$0" = '$HOME; *' ]`:                   "pass",
		`[ -z "$NOTIFY_SOCKET" ] && [ $PWD = / ]`: "pass",
		"cat":                           "pass",
		"yes | head -c 5000000; exit 1": "fail: y y y",
	} {
		if reason := expect(t, build(t, Env{}, "exec: {command: [sh, -c, %q, '$HOME; *']}", script), want); len(reason) > input.LongestReason {
			t.Errorf("%s: the reason has %d bytes", script, len(reason))
		}
	}
}

func TestNodeProblemDetectorsExitCodes(t *testing.T) {
	for script, want := range map[string]string{
		"exit 0": "pass", "exit 1": "fail: sh failed", "exit 2": "unknown: exited with 2", "kill -TERM $$": "unknown: ended by a signal",
	} {
		expect(t, build(t, Env{}, "exec: {command: [sh, -c, %q], exitCodes: node-problem-detector}", script), want)
	}
	expect(t, build(t, Env{}, "timeout: 10ms, exec: {command: [sleep, 60], exitCodes: node-problem-detector}"), "unknown: did not finish")
}

func TestProgramsThatCannotRun(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/plain", []byte("#!/bin/sh\n"), 0o600))
	must(t, os.WriteFile(dir+"/crlf", []byte("#!/bin/sh\r\nexit 0\r\n"), 0o700))
	must(t, os.WriteFile(dir+"/bare", []byte("exit 0\n"), 0o700))
	for program, want := range map[string]string{
		"nodeinit-absent": "not in PATH",
		dir + "/absent":   "no such file",
		dir + "/plain":    "permission denied",
		dir + "/crlf":     "its interpreter does not exist",
		dir + "/bare":     "needs a #! line",
	} {
		expect(t, build(t, Env{}, "exec: {command: [%s]}", program), "fail: "+want)
	}
}

func TestOutputIsBounded(t *testing.T) {
	var stdout, stderr head
	state, err := runGroup(t.Context(), []string{"sh", "-c", "head -c 1000000 /dev/zero && head -c 1000000 /dev/zero >&2"}, &stdout, &stderr)
	must(t, err)
	if !state.Success() || len(stdout) != maxOutput || len(stderr) != maxOutput {
		t.Errorf("%s, with %d and %d bytes kept", state, len(stdout), len(stderr))
	}
}

// leavesNothing runs a script with a FIFO open, which reads to its end only once each of the script's processes has died.
// It reports whether the script got as far as to write to it.
func leavesNothing(t *testing.T, timeout time.Duration, script, want string) bool {
	t.Helper()
	path := filepath.Join(t.TempDir(), "fifo")
	must(t, syscall.Mkfifo(path, 0o600))
	fifo, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	must(t, err)
	defer fifo.Close()
	expect(t, build(t, Env{}, "timeout: %s, exec: {command: [sh, -c, %q, %s]}", timeout, `exec >"$0"; `+script, path), want)
	must(t, fifo.SetReadDeadline(time.Now().Add(30*time.Second)))
	written, err := io.ReadAll(fifo)
	if err != nil {
		t.Fatalf("a process outlived the check: %v", err)
	}
	return len(written) > 0
}

func TestTheWholeGroupEnds(t *testing.T) {
	if !leavesNothing(t, time.Minute, "sleep 60 & echo started", "pass") {
		t.Error("the script did not run")
	}
	// A busy machine may need longer to start the script.
	for timeout := 100 * time.Millisecond; !t.Failed(); timeout *= 2 {
		if leavesNothing(t, timeout, "trap '' TERM; sleep 60 & echo started; wait", "fail: sh did not finish within") {
			break
		}
	}
}
