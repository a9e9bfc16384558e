package main

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// skipOutsideCI is for a program that is missing. In CI, a skip would pass for success.
func skipOutsideCI(t *testing.T, err error) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(err)
	}
	t.Skip(err)
}

func TestTheManPageHasEveryCommandFlagAndExample(t *testing.T) {
	if _, err := exec.LookPath("groff"); err != nil {
		skipOutsideCI(t, err)
	}
	var warnings strings.Builder
	groff := exec.CommandContext(t.Context(), "groff", "-man", "-Tascii", "-P-cbou", "-rLL=200n")
	groff.Stdin, groff.Stderr = strings.NewReader(nodeinit(t, "man").stdout), &warnings
	page, err := groff.Output()
	if err != nil || warnings.Len() > 0 {
		t.Fatalf("groff: %v: %s", err, &warnings)
	}
	want := []string{"--output, -o", "(default: 1m0s)"}
	for _, command := range newApp(io.Discard, io.Discard).VisibleCommands() {
		want = append(want, "nodeinit "+command.Name+" [OPTION]")
		for _, flag := range command.VisibleFlags() {
			want = append(want, "--"+flag.Names()[0])
		}
		want = append(want, command.Description[strings.LastIndexByte(command.Description, '\n')+1:])
	}
	for _, text := range want {
		if !strings.Contains(string(page), text) {
			t.Errorf("the page lacks %q", text)
		}
	}
	if strings.Contains(string(page), "kubelet-args") {
		t.Error("the page has a hidden command")
	}
}
