package main

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/state"
)

func manCommand() *cli.Command {
	return &cli.Command{
		Name:  "man",
		Usage: "print the man page, nodeinit(8)",
		Action: func(c *cli.Context) error {
			_, err := fmt.Fprint(c.App.Writer, manPage(c.App))
			return err
		},
	}
}

// manPage has no date, so that a release can be reproduced. The library's own page lacks descriptions and placeholders.
func manPage(app *cli.App) string {
	program, commands := topics(app)
	var p roff
	p.request(`TH NODEINIT 8 "" "nodeinit ` + roffEscaped(app.Version) + `" "System Administration"`)
	p.request("nh")
	p.request("ad l")
	p.request("SH NAME")
	p.text("nodeinit - " + program.Usage)
	p.request("SH SYNOPSIS")
	p.text("nodeinit [--config FILE] COMMAND [OPTION]... [ARGUMENT]...")
	p.request("SH DESCRIPTION")
	p.text("nodeinit pre-pulls the DaemonSets' images, starts kubelet with a startup taint and a reduced maxPods,\n" +
		"and lifts both when the node's services are healthy. Then it keeps watching them.")
	p.request("SH OPTIONS")
	p.options(program.Options)
	p.request("SH COMMANDS")
	for _, t := range commands {
		if t.Name != "help" {
			p.command(t)
		}
	}
	p.request("SH EXIT STATUS")
	p.item("0", "Yes: done, released, valid.")
	p.item(fmt.Sprint(statusNo), "No: held, unhealthy, failed.")
	p.item(fmt.Sprint(statusInvalid), "Wrong usage or invalid input.")
	p.request("SH FILES")
	p.item(config.DefaultPath, "The config. No file there means the defaults. nodeinit schema describes every key.")
	p.item(state.RunDir, "The state of this boot.")
	p.item(state.LibDir, "The state that outlasts a boot.")
	p.request("SH EXAMPLES")
	p.examples(examples[""])
	p.request("SH SEE ALSO")
	p.text("systemctl(1), systemd.generator(7)")
	return p.String()
}

// roff is a page in the man macros.
type roff struct{ strings.Builder }

func (p *roff) request(line string) { p.WriteString("." + line + "\n") }

func (p *roff) text(text string) {
	for line := range strings.SplitSeq(text, "\n") {
		// A line that starts with a dot would be a request.
		p.WriteString(`\&` + roffEscaped(line) + "\n")
	}
}

func (p *roff) item(tag, text string) {
	p.request("TP")
	p.WriteString(`\fB` + roffEscaped(tag) + `\fR` + "\n")
	p.text(text)
}

func (p *roff) command(t topic) {
	p.request(`SS "` + roffEscaped(strings.TrimSpace("nodeinit "+t.Name+" "+t.Arguments)) + `"`)
	p.text(strings.ToUpper(t.Usage[:1]) + t.Usage[1:] + ".")
	if t.Description != "" {
		p.text(t.Description)
	}
	var own []option
	for _, o := range t.Options {
		if o.Names[0] != "--config" && o.Names[0] != "--help" {
			own = append(own, o)
		}
	}
	p.options(own)
	p.examples(examples[t.Name])
}

func (p *roff) options(options []option) {
	for _, o := range options {
		usage := o.Usage
		if o.Default != "" {
			usage += " (default: " + o.Default + ")"
		}
		p.item(strings.TrimSpace(strings.Join(o.Names, ", ")+" "+o.Value), usage)
	}
}

func (p *roff) examples(examples []example) {
	for _, e := range examples {
		p.request("PP")
		p.text(e.purpose + ":")
		p.request("RS 4")
		p.request("EX")
		p.text(e.line)
		p.request("EE")
		p.request("RE")
	}
}

// roffEscaped keeps the characters that roff would make typographic as they are typed, so that examples can be pasted.
func roffEscaped(text string) string {
	return strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, `"`, `\(dq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`).Replace(text)
}
