package main

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// topic is a command as the man page and the completions see it. The program itself has no name.
type topic struct {
	Name, Usage, Description, Arguments string
	// Choices are the words that its argument can be, if they are known.
	Choices []string
	Options []option
}

// option is a flag.
type option struct {
	// Names have their dashes.
	Names []string
	// Value is the placeholder for what the flag takes, or "" for a switch.
	Value, Usage, Default string
	Choices               []string
	File, Repeats         bool
}

// topics describes the program, and each command that its help lists.
func topics(app *cli.App) (program topic, commands []topic) {
	program = topic{Usage: app.Usage, Options: options(app.VisibleFlags())}
	for _, command := range app.VisibleCommands() {
		program.Choices = append(program.Choices, command.Name)
	}
	for _, command := range app.VisibleCommands() {
		t := topic{
			Name: command.Name, Usage: command.Usage, Description: command.Description, Arguments: command.ArgsUsage,
			Options: options(command.VisibleFlags()),
		}
		if command.Name == "help" {
			t.Choices = program.Choices
		} else if strings.Contains(t.Arguments, "|") {
			t.Choices = strings.Split(t.Arguments, "|")
		}
		commands = append(commands, t)
	}
	return program, commands
}

func options(flags []cli.Flag) []option {
	// The library adds --help only to the command that runs.
	if !slices.Contains(flags, cli.HelpFlag) {
		flags = append(slices.Clip(flags), cli.HelpFlag)
	}
	var all []option
	for _, flag := range flags {
		if flag, ok := flag.(cli.DocGenerationFlag); ok {
			all = append(all, optionOf(flag))
		}
	}
	return all
}

func optionOf(flag cli.DocGenerationFlag) option {
	o := option{Usage: strings.ReplaceAll(flag.GetUsage(), "`", "")}
	for _, name := range flag.Names() {
		o.Names = append(o.Names, strings.Repeat("-", min(len(name), 2))+name)
	}
	if !flag.TakesValue() {
		return o
	}
	_, quoted, _ := strings.Cut(flag.GetUsage(), "`")
	placeholder, _, _ := strings.Cut(quoted, "`")
	o.Value, o.Default = cmp.Or(placeholder, "VALUE"), flag.GetDefaultText()
	// A flag has no field for its choices, so they are read from a usage that ends as in ": text, json or config".
	if match := regexp.MustCompile(`: ((?:[\w-]+, )*[\w-]+) or ([\w-]+)$`).FindStringSubmatch(o.Usage); match != nil {
		o.Choices = append(strings.Split(match[1], ", "), match[2])
	}
	switch flag := flag.(type) {
	case *cli.StringFlag:
		o.File = flag.TakesFile
	case *cli.StringSliceFlag:
		o.File, o.Repeats = flag.TakesFile, true
	}
	return o
}
