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
		{[]string{"--config", good, "--mime"}, 0, "multipart/mixed"},
		{[]string{"--config", good, "--binary-url", "https://files.example/nodeinit", "--sha256", sum}, 0, sum},
		{[]string{"--config", good, "--binary-url", "https://files.example/nodeinit"}, 2, "both or neither"},
		{[]string{"--config", good, "--sha256", sum}, 2, "both or neither"},
		{[]string{"--config", good, "--binary-url", "", "--sha256", ""}, 2, "64 hexadecimal digits"},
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
