package main

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestCloudInit(t *testing.T) {
	good, sum := writeFile(t, "good.yaml", configHead+"# kept\n"), strings.Repeat("ab", 32)
	read, write, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer read.Close()
	fmt.Fprint(write, configHead+"# piped\n")
	write.Close()

	for _, c := range []struct {
		args   []string
		status int
		text   string
	}{
		{[]string{"--config", good}, 0, "      # kept\n"},
		{[]string{"--config", fmt.Sprint("/dev/fd/", read.Fd())}, 0, "      # piped\n"},
		{[]string{"--config", good, "--format", "mime"}, 0, "multipart/mixed"},
		{[]string{"--config", good, "--binary-url", "https://files.example/nodeinit", "--sha256", sum}, 0, sum},
		{[]string{"--config", good, "--binary-url", "https://files.example/nodeinit"}, 2, "both or neither"},
		{[]string{"--config", good, "--sha256", sum}, 2, "both or neither"},
		{[]string{"--config", good, "--binary-url", "", "--sha256", ""}, 2, "64 hexadecimal digits"},
		{[]string{"--format", "ignition", "--binary-url", "arm64=https://files.example/a?b=c,d", "--sha256", "arm64=" + sum}, 0, "nodeinit-install.service"},
		{[]string{"--format", "shell", "--binary-path", "/opt/my bin/nodeinit"}, 0, "'/opt/my bin/nodeinit' install"},
		{[]string{"--format", "yaml"}, 2, "use cloud-config, mime"},
		{[]string{"--binary-path", "bin/nodeinit"}, 2, "absolute path"},
		{[]string{"--binary-path", "/${a}"}, 2, "no braces"},
		{[]string{"--binary-url", "x86_64=https://files.example/a", "--sha256", "amd64=" + sum}, 2, "use amd64 or arm64"},
		{[]string{"--binary-url", "arm64=https://files.example/a", "--sha256", "amd64=" + sum}, 2, "for the same architectures"},
		{[]string{"--binary-url", "https://files.example/a", "--binary-url", "https://files.example/b", "--sha256", sum}, 2, "once for each architecture"},
		{[]string{"--config", good + ".typo"}, 2, "no such file"},
		{[]string{"--config", t.TempDir()}, 2, "is a directory"},
		{[]string{"--config", "/dev/zero"}, 2, "larger than 1 MiB"},
		{[]string{"--config", writeFile(t, "empty.yaml", "")}, 2, "the file is empty"},
		{[]string{"--config", writeFile(t, "bad.yaml", configHead+"mode: watch\n")}, 2, "bad.yaml:3: mode"},
	} {
		got := nodeinit(t, append([]string{"cloud-init"}, c.args...)...)
		said, silent := got.stdout, got.stderr
		if c.status != 0 {
			said, silent = silent, said
		}
		if got.status != c.status || !strings.Contains(said, c.text) || silent != "" {
			t.Errorf("%q: got %+v, want status %d and %q", c.args, got, c.status, c.text)
		}
	}
}
