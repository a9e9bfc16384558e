package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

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

func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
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
		{[]string{"status", "-o", "yaml"}, 2, "", "use text or json"},
		{[]string{"status", "now"}, 2, "", "takes no argument"},
		{[]string{"validate", "--config", good}, 0, "is valid", ""},
		{[]string{"--config", good, "validate", "-o", "json"}, 0, `"valid": true`, ""},
		{[]string{"validate", "--config", bad}, 2, "", `bad.yaml:4: stabelFor: unknown key; did you mean "stableFor"`},
		{[]string{"validate", "--config", bad, "-o", "json"}, 2, `"line": 3`, "bad.yaml:3: mode"},
		{[]string{"validate", "--config", good + ".typo"}, 2, "", "no such file"},
		{[]string{"manifests", "--config", good}, 0, "example.com/starting", ""},
		{[]string{"manifests", "--config", good, "--pause-image", "not an image"}, 2, "", "not an image reference"},
		{[]string{"install", "--root", good}, 2, "", "is not a folder"},
		{[]string{"install", "--root", t.TempDir(), "--start"}, 2, "", "cannot go with --root"},
	} {
		got := nodeinit(t, c.args...)
		if got.status != c.status || !strings.Contains(got.stdout, c.stdout) || !strings.Contains(got.stderr, c.stderr) ||
			(c.stderr == "") != (got.stderr == "") || strings.Contains(got.stdout+got.stderr, "\x1b") {
			t.Errorf("%q: got %+v, want status %d, %q and %q", c.args, got, c.status, c.stdout, c.stderr)
		}
	}
}

func TestInstallIntoAnImage(t *testing.T) {
	root := t.TempDir()
	if got := nodeinit(t, "install", "--root", root, "--require-config"); got.status != 0 {
		t.Fatalf("got %+v", got)
	}
	unit, err := os.ReadFile(filepath.Join(root, "etc/systemd/system/nodeinit.service"))
	if err != nil || !strings.Contains(string(unit), "ExecStart=/usr/local/bin/nodeinit run --require-config\n") {
		t.Errorf("the unit is %s, %v", unit, err)
	}
	if info, err := os.Stat(filepath.Join(root, binaryInImage)); err != nil || info.Mode().Perm() != 0o755 {
		t.Errorf("the binary is %v, %v", info, err)
	}
}
