package main

import (
	"flag"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"
)

var update = flag.Bool("update", false, "write the generated files")

func TestTheReferenceIsUpToDate(t *testing.T) {
	const path = "../../docs/reference/commands.md"
	text, err := documented(newApp(io.Discard, io.Discard)).ToMarkdown()
	must(t, err)
	text = "<!-- Written by go generate, from cmd/nodeinit. -->\n" + text
	if *update {
		must(t, os.WriteFile(path, []byte(text), 0o644))
	}
	if written, err := os.ReadFile(path); err != nil || string(written) != text {
		t.Errorf("%s is out of date (%v); run: go generate ./...", path, err)
	}
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	call := regexp.MustCompile(`(?m)(?:^|[|&] |\()(nodeinit [^|&>)\n]*)`)
	for _, described := range newApp(io.Discard, io.Discard).VisibleCommands() {
		_, examples, _ := strings.Cut("\n"+described.Description, "\n# ")
		ran := map[string]bool{}
		for _, match := range call.FindAllStringSubmatch(examples, -1) {
			app := newApp(io.Discard, io.Discard)
			for _, command := range app.Commands {
				command.Action = func(c *cli.Context) error {
					// Flags after an argument are taken for arguments.
					ran[command.Name] = !strings.Contains(strings.Join(c.Args().Slice(), " "), " -")
					return nil
				}
			}
			if err := app.RunContext(t.Context(), strings.Fields(match[1])); err != nil {
				t.Errorf("%s: %v", match[1], err)
			}
			if help := nodeinit(t, described.Name, "--help"); !strings.Contains(help.stdout, match[1]) {
				t.Errorf("the help lacks %s: %+v", match[1], help)
			}
		}
		if !ran[described.Name] {
			t.Errorf("%s has no example that works", described.Name)
		}
	}
}
