package main

import (
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"
)

func TestEveryCommandShowsExamples(t *testing.T) {
	names := []string{""}
	for _, command := range newApp(io.Discard, io.Discard).VisibleCommands() {
		names = append(names, command.Name)
	}
	for _, name := range names {
		if len(examples[name]) == 0 {
			t.Errorf("%q has no examples; add some to help.go", name)
		}
		for _, args := range []string{name + " --help", "help " + name} {
			got := nodeinit(t, strings.Fields(args)...)
			for _, e := range examples[name] {
				if got.status != 0 || strings.Count(got.stdout, "# "+e.purpose+"\n   "+e.line+"\n") != 1 {
					t.Errorf("nodeinit %s does not show %q once: %+v", args, e.line, got)
				}
			}
		}
	}
}

func TestExamplesParse(t *testing.T) {
	call := regexp.MustCompile(`(?:^|[|&] |\()(nodeinit [^|&>)]*)`)
	for name, list := range examples {
		for _, e := range list {
			ran := map[string]bool{}
			for _, match := range call.FindAllStringSubmatch(e.line, -1) {
				app := newApp(io.Discard, io.Discard)
				for _, command := range app.Commands {
					command.Action = func(c *cli.Context) error {
						ran[command.Name] = true
						// Flags after an argument are taken for arguments.
						if strings.Contains(strings.Join(c.Args().Slice(), " "), " -") {
							t.Errorf("%s: a flag follows an argument", e.line)
						}
						return nil
					}
				}
				if err := app.RunContext(t.Context(), strings.Fields(match[1])); err != nil {
					t.Errorf("%s: %v", e.line, err)
				}
			}
			if name != "" && !ran[name] {
				t.Errorf("%s is no example of %s", e.line, name)
			}
		}
	}
}
