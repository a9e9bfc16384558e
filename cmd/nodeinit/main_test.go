package main

import (
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/cli/install"
	"github.com/nodeinit/nodeinit/internal/input"
)

// TestMain is nodeinit itself when it is started under that name.
func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "nodeinit" {
		main()
	}
	m.Run()
}

const configHead = "apiVersion: nodeinit/v1\nkind: Config\n"

type result struct {
	status         int
	stdout, stderr string
}

func nodeinit(t *testing.T, args ...string) result {
	t.Helper()
	var stdout, stderr strings.Builder
	status := execute(t.Context(), append([]string{"nodeinit"}, args...), &stdout, &stderr)
	return result{status, stdout.String(), stderr.String()}
}

// process is nodeinit as a process of its own, which is killed if it hangs.
func process(t *testing.T, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, "/proc/self/exe", args...)
	cmd.Args[0] = "nodeinit"
	return cmd
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestFlagsMayFollowArguments(t *testing.T) {
	for line, want := range map[string]string{
		"release a --dry-run b":                  "release --dry-run a b",
		"--config c hold a --timeout 5s -o=json": "--config c hold --timeout 5s -o=json a",
		"release a -- --dry-run":                 "release -- a --dry-run",
		"nodes -ojson -lpool=a -output wide":     "nodes -o json -l pool=a -output wide",
		"release a --context":                    "release --context",
		"kubelet-args -- kubelet --v 2":          "kubelet-args -- kubelet --v 2",
		"--config":                               "--config",
	} {
		if got := flagsFirst(newApp(io.Discard, io.Discard), strings.Fields("nodeinit "+line)); strings.Join(got[1:], " ") != want {
			t.Errorf("%s: got %q", line, got)
		}
	}
}

func TestCommandsForAClusterRefuseWhatIsUnclear(t *testing.T) {
	for want, args := range map[string][]string{
		"which nodes?":          {"release", "--dry-run"},
		"is empty":              {"release", "-l", ""},
		"cannot go together":    {"release", "a", "--all"},
		"--for goes with --all": {"release", "a", "--for", "1m"},
		"which node?":           {"status", "--context", "a"},
		"give one of them":      {"nodes", "--stuck", "--boot-times"},
		"names a program":       {"validate", "--cluster-config", "--config", writeFile(t, "a.yaml", configHead+"deadline: {run: [halt]}")},
		"takes one file":        {"validate", "a", "b"},
		"are for -o config":     {"plan", "--prune"},
	} {
		if got := nodeinit(t, args...); got.status != statusInvalid || got.stdout != "" || !strings.Contains(got.stderr, want) {
			t.Errorf("%q: got %+v, want %q", args, got, want)
		}
	}
}

func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestCommandLine(t *testing.T) {
	good := writeFile(t, "good.yaml", configHead+"taint: {key: example.com/starting}\n")
	bad := writeFile(t, "bad.yaml", configHead+"mode: watch\nstabelFor: 1s\n\"\\e[2J\": 1\n")
	for _, c := range []struct {
		args           []string
		status         int
		stdout, stderr string
	}{
		{[]string{"--version"}, 0, "nodeinit version ", ""},
		{[]string{"--help"}, 0, "uninstall", ""},
		{nil, 2, "COMMANDS", ""},
		{[]string{"rnu"}, 2, "", `no command "rnu"`},
		{[]string{"help", "rnu"}, 2, "", "rnu"},
		{[]string{"--bogus"}, 2, "", "-bogus"},
		{[]string{"status", "--bogus"}, 2, "", "see nodeinit status --help"},
		{[]string{"status", "-o", "xml"}, 2, "", "use text, json or yaml"},
		{[]string{"doctor", "now"}, 2, "", "takes no argument"},
		{[]string{"validate", "--config", good}, 0, "is valid", ""},
		{[]string{"--config", good, "validate", "-o", "json"}, 0, `"valid": true`, ""},
		{[]string{"validate", "--config", bad}, 2, "", `bad.yaml:4: stabelFor: unknown key; did you mean "stableFor"`},
		{[]string{"validate", "--config", bad, "-o", "json"}, 2, `"line": 3`, "bad.yaml:3: mode"},
		{[]string{"validate", "--config", good + ".typo"}, 2, "", "no such file"},
		{[]string{"manifests", "--config", good}, 0, "example.com/starting", ""},
		{[]string{"manifests", "--config", good, "--pause-image", "not an image"}, 2, "", "not an image reference"},
		{[]string{"install", "--root", good}, 2, "", "is not a directory"},
		{[]string{"install", "--root", t.TempDir(), "--start"}, 2, "", "cannot go with --root"},
	} {
		got := nodeinit(t, c.args...)
		if got.status != c.status || !strings.Contains(got.stdout, c.stdout) || !strings.Contains(got.stderr, c.stderr) ||
			(c.stderr == "") != (got.stderr == "") || strings.Contains(got.stdout+got.stderr, "\x1b") {
			t.Errorf("%q: got %+v, want status %d, %q and %q", c.args, got, c.status, c.stdout, c.stderr)
		}
	}
}

func TestAnEmptyValueIsRefused(t *testing.T) {
	for line, want := range map[string]string{
		"install --root=": "is empty", "validate --config=": "is empty", "--config= cloud-init": "is empty", "plan --kubeconfig=": "is empty",
		"uninstall --timeout=-1s": "leaves no time",
	} {
		app := newApp(io.Discard, io.Discard)
		// Or a failure of this test would install nodeinit on the machine.
		for _, command := range app.Commands {
			command.Action = func(*cli.Context) error { return nil }
		}
		err := app.RunContext(t.Context(), strings.Fields("nodeinit "+line))
		if !input.IsInvalid(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", line, err)
		}
	}
}

func TestInstallIntoAnImage(t *testing.T) {
	root := t.TempDir()
	if got := nodeinit(t, "install", "--root", root, "--config", os.DevNull); got.status != 2 || !strings.Contains(got.stderr, "not a regular file") {
		t.Errorf("with a config that cannot be read twice: got %+v", got)
	}
	if got := nodeinit(t, "install", "--root", root, "--require-config"); got.status != 0 {
		t.Fatalf("got %+v", got)
	}
	unit, err := os.ReadFile(filepath.Join(root, "etc/systemd/system/nodeinit.service"))
	if err != nil || !strings.Contains(string(unit), "ExecStart=/usr/local/bin/nodeinit run --require-config\n") {
		t.Errorf("the unit is %s, %v", unit, err)
	}
	if info, err := os.Stat(filepath.Join(root, install.BinaryInImage)); err != nil || info.Mode().Perm() != 0o755 {
		t.Errorf("the binary is %v, %v", info, err)
	}
}

func TestASignalEndsAWaitForInput(t *testing.T) {
	for _, args := range [][]string{
		{"plan", "--config", writeFile(t, "c.yaml", configHead), "-f", "-"},
		{"validate", "--config", "/dev/stdin"},
	} {
		cmd := process(t, args...)
		stdin, err := cmd.StdinPipe()
		must(t, err)
		must(t, cmd.Start())
		// More than a pipe holds, so that the write returns only once nodeinit is reading.
		_, err = stdin.Write([]byte(strings.Repeat("# more\n", 20_000)))
		must(t, err)
		must(t, cmd.Process.Signal(syscall.SIGTERM))
		if err := cmd.Wait(); cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGTERM {
			t.Errorf("%q ended with %v, want SIGTERM", args, err)
		}
	}
}

func TestASignalLetsCheckTidyUp(t *testing.T) {
	// The check's program sends the signal, and would outlive a nodeinit that died of it.
	cfg := writeFile(t, "c.yaml", configHead+"checks: [{name: slow, timeout: 2m, exec: {command: [sh, -c, 'kill $PPID; exec sleep 120']}}]")
	cmd := process(t, "check", "--config", cfg)
	if out, err := cmd.Output(); cmd.ProcessState.ExitCode() != statusNo || !strings.Contains(string(out), "slow: the check was interrupted") {
		t.Errorf("got %q, %v", out, err)
	}
}

func TestCheckCommand(t *testing.T) {
	there := writeFile(t, "there", "")
	for checks, want := range map[string]result{
		"": {0, "There is no check to run.\n", ""},
		"{name: a, timeout: 1m, file: {path: %s}}":      {0, "ok       a\n", ""},
		"{name: a, timeout: 1m, file: {path: %s.gone}}": {1, "failing  a: " + there + ".gone does not exist\n", ""},
	} {
		cfg := writeFile(t, "c.yaml", configHead+"checks: ["+strings.ReplaceAll(checks, "%s", there)+"]")
		if got := nodeinit(t, "check", "--config", cfg); got != want {
			t.Errorf("%s: got %+v, want %+v", checks, got, want)
		}
	}
}
