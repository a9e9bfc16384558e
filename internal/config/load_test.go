package config

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestLoad(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := errors.Join(
		os.WriteFile("good", []byte(head+"mode: observe"), 0o600),
		os.WriteFile("secret", []byte(head), 0),
		os.WriteFile("huge", nil, 0o600), os.Truncate("huge", 1<<32),
		os.Symlink("good", "link"), os.Symlink("gone", "dangling"),
		os.Mkdir("directory", 0o700), syscall.Mkfifo("pipe", 0o600),
	); err != nil {
		t.Fatal(err)
	}
	for _, tc := range []struct {
		path     string
		required bool
		mode     Mode
		says     string
	}{
		{path: "good", mode: Observe},
		{path: "link", required: true, mode: Observe},
		{path: "missing", mode: Enforce},
		{path: "missing/config.yaml", mode: Enforce},
		{path: "missing", required: true, says: "cannot read missing: no such file"},
		{path: "dangling", says: "link dangling leads nowhere"},
		{path: filepath.Join("dangling", "config.yaml"), says: "link dangling leads nowhere"},
		{path: "directory", says: "is a directory"},
		{path: "good/config.yaml", says: "not a directory"},
		{path: "secret", says: "permission denied"},
		{path: "pipe", says: "pipe:1: the file is empty"},
		{path: "huge", says: "huge: the file is larger than 1 MiB"},
	} {
		t.Run(tc.path, func(t *testing.T) {
			if tc.path == "secret" && os.Geteuid() == 0 {
				t.Skip("root can read any file")
			}
			c, _, err := File{tc.path, tc.required}.Load()
			if c.Mode != tc.mode || (err != nil) != (tc.says != "") || err != nil && !strings.Contains(err.Error(), tc.says) {
				t.Errorf("got mode %q and error %v, want %q and %q", c.Mode, err, tc.mode, tc.says)
			}
		})
	}
}

func TestNoFileHasNoText(t *testing.T) {
	if _, data, err := (File{Path: t.TempDir() + "/config.yaml"}).Load(); data != nil || err != nil {
		t.Errorf("got %q, %v", data, err)
	}
}
