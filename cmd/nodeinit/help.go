package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/input"
)

//go:generate go test -run TestTheReferenceIsUpToDate -update

// example is a line for a shell, and what it is for.
type example struct{ purpose, line string }

// described is a command's description, as --help, the man page and the manual show it.
func described(text string, examples ...example) string {
	for _, e := range examples {
		text += fmt.Sprintf("\n\n# %s\n%s", e.purpose, e.line)
	}
	return strings.TrimSpace(text)
}

// documented prepares the app for urfave/cli's man page and Markdown. Those show a command's UsageText verbatim, and leave
// out its Description.
func documented(app *cli.App) *cli.App {
	app.UsageText, app.Description = "nodeinit [--config FILE] COMMAND [OPTION]... [ARGUMENT]...\n\n"+app.Description, ""
	app.Commands = slices.DeleteFunc(app.VisibleCommands(), func(command *cli.Command) bool { return command.Name == "help" })
	for _, command := range app.Commands {
		command.UsageText = strings.TrimSpace("nodeinit "+command.Name+" [OPTION]... "+command.ArgsUsage) + "\n\n" + command.Description
		command.Flags = slices.DeleteFunc(command.Flags, func(flag cli.Flag) bool { return flag.Names()[0] == "config" || flag == cli.HelpFlag })
	}
	return app
}

func manCommand() *cli.Command {
	return &cli.Command{
		Name:  "man",
		Usage: "print the man page, nodeinit(8)",
		Description: described("",
			example{"Read the page", "nodeinit man | man -l -"},
			example{"Install it", "nodeinit man > /usr/local/share/man/man8/nodeinit.8"}),
		Action: func(c *cli.Context) error {
			page, err := documented(c.App).ToMan()
			return printIfOK(c, err, page)
		},
	}
}

// These scripts ask nodeinit for its commands or, after a dash, for a command's flags. They pass no other word of the
// command line, so completing a line can never run it.
const (
	bashCompletion = `_nodeinit() {
	local word=${COMP_WORDS[COMP_CWORD]} command=()
	[[ $COMP_CWORD -gt 1 && ${COMP_WORDS[1]} != -* ]] && command=("${COMP_WORDS[1]}")
	[[ $word == -* ]] && command+=(-)
	mapfile -t COMPREPLY < <(compgen -W "$(SHELL=bash nodeinit "${command[@]}" --generate-bash-completion 2>/dev/null)" -- "$word")
}
complete -o default -F _nodeinit nodeinit
`
	zshCompletion = `#compdef nodeinit
_nodeinit() {
	local -a command offers
	[[ $CURRENT -gt 2 && $words[2] != -* ]] && command=($words[2])
	[[ $words[CURRENT] == -* ]] && command+=(-)
	offers=(${(f)"$(SHELL=bash nodeinit $command --generate-bash-completion 2>/dev/null)"})
	compadd -a offers || _files
}
if [[ $funcstack[1] == _nodeinit ]]; then _nodeinit; else compdef _nodeinit nodeinit; fi
`
)

func completionCommand() *cli.Command {
	shells := []string{"bash", "fish", "zsh"}
	return &cli.Command{
		Name: "completion", ArgsUsage: strings.Join(shells, "|"),
		Usage: "print a script that completes nodeinit's commands and flags in a shell",
		Description: described("",
			example{"For this bash", "source <(nodeinit completion bash)"},
			example{"For every zsh", "nodeinit completion zsh > /usr/local/share/zsh/site-functions/_nodeinit"},
			example{"For every fish", "nodeinit completion fish > ~/.config/fish/completions/nodeinit.fish"}),
		BashComplete: func(c *cli.Context) { printLines(c.App.Writer, strings.Join(shells, "\n")) },
		Action: func(c *cli.Context) error {
			switch shell := strings.Join(c.Args().Slice(), " "); shell {
			case "bash":
				return printIfOK(c, nil, bashCompletion)
			case "zsh":
				return printIfOK(c, nil, zshCompletion)
			case "fish":
				script, err := c.App.ToFishCompletion()
				return printIfOK(c, err, script)
			default:
				return input.Invalidf("completion takes one shell, but got %q; use bash, zsh or fish", shell)
			}
		},
	}
}
