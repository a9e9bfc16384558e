package kubelet

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func fakeProc(t *testing.T, exe, command string, env ...string) string {
	t.Helper()
	proc := tree(t, map[string]string{
		"7/cmdline": strings.ReplaceAll(command, " ", "\x00"), "7/environ": strings.Join(env, "\x00"), "work/broken": "[",
		"7/stat": "7 (a) 1 (b) S 1 7 7 0 -1 4194560 9 0 0 0 3 2 0 0 20 0 11 0 1234 99 5\n",
	})
	must(t, os.Symlink(exe, proc+"/7/exe"))
	must(t, os.Symlink(proc+"/work", proc+"/7/cwd"))
	return proc
}

func TestInspect(t *testing.T) {
	const ours = "--register-with-taints=ours:NoSchedule --max-pods=16"
	for _, tt := range []struct {
		name, command, env string
		hooked, fails      bool
		reduced, maxPods   int
	}{
		{name: "not hooked", command: "--max-pods=16", env: "A=b", maxPods: 16},
		{name: "hooked with nothing to add", command: "--max-pods=16", env: ArgsVariable + "=", hooked: true, maxPods: 16},
		{name: "reduced", command: "--max-pods=58 " + ours, env: ArgsVariable + "=" + ours, hooked: true, reduced: 16, maxPods: 58},
		{name: "the configured value is the same", command: "--max-pods=16 --max-pods=16", env: ArgsVariable + "=--max-pods=16", hooked: true, reduced: 16, maxPods: 16},
		{name: "a wrapper adds more", command: ours + " --v=2", env: ArgsVariable + "=" + ours, hooked: true, reduced: 16, maxPods: 110},
		{name: "a wrapper drops ours", command: "--v=2", env: ArgsVariable + "=" + ours, hooked: true, maxPods: 110},
		{name: "broken config", command: "--config=broken --max-pods=9 " + ours, env: ArgsVariable + "=" + ours, hooked: true, reduced: 16, maxPods: 9, fails: true},
	} {
		p, err := inspect(fakeProc(t, "/usr/bin/kubelet", "kubelet "+tt.command, tt.env), 7)
		if (err != nil) != tt.fails || p.PID != 7 || p.Started != 12340*time.Millisecond || p.Hooked != tt.hooked || p.ReducedMaxPods != tt.reduced || p.Settings.MaxPods != tt.maxPods || p.Settings.Taints != nil {
			t.Errorf("%s: got %+v, %v", tt.name, p, err)
		}
	}
}

func TestInspectBeforeExec(t *testing.T) {
	for exe, command := range map[string]string{
		"/usr/lib/systemd/systemd":          "(kubelet)",
		"/lib/systemd/systemd (deleted)":    "/sbin/init",
		"/usr/lib/systemd/systemd-executor": "systemd-executor --deserialize 9",
		"/usr/bin/kubelet":                  "",
	} {
		if _, err := inspect(fakeProc(t, exe, command), 7); !errors.Is(err, ErrStarting) {
			t.Errorf("%s: got %v", exe, err)
		}
	}
}

func TestInspectRealProcess(t *testing.T) {
	cmd := exec.Command("/bin/sh", "-c", "echo; read _", "kubelet", "--max-pods=40", "--max-pods=5")
	cmd.Env, cmd.Dir = []string{ArgsVariable + "=--max-pods=5"}, "/"
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	before := bootClock(t).Truncate(10 * time.Millisecond)
	must(t, cmd.Start())
	_, err = stdout.Read(make([]byte, 1))
	must(t, err)

	p, err := Inspect(cmd.Process.Pid)
	if err != nil || p.ReducedMaxPods != 5 || p.Settings.MaxPods != 40 || p.Dir != "/" || !slices.Equal(p.Env, cmd.Env) {
		t.Errorf("got %+v, %v", p, err)
	}
	if now := bootClock(t); p.Started < before || p.Started > now {
		t.Errorf("it started at %s, want between %s and %s", p.Started, before, now)
	}
	must(t, stdin.Close())
	_ = cmd.Wait() // read fails at the end of its input
	if _, err := Inspect(cmd.Process.Pid); !errors.Is(err, ErrStarting) {
		t.Errorf("after its exit: got %v", err)
	}
}

func bootClock(t *testing.T) time.Duration {
	t.Helper()
	var now unix.Timespec
	must(t, unix.ClockGettime(unix.CLOCK_BOOTTIME, &now))
	return time.Duration(now.Nano())
}
