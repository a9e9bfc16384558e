package main

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"
)

func completionCommand() *cli.Command {
	return &cli.Command{
		Name: "completion", ArgsUsage: "bash|zsh|fish",
		Usage: "print a script that completes nodeinit's commands and flags in a shell",
		Action: func(c *cli.Context) error {
			script := map[string]func(topic, []topic) string{"bash": bashCompletion, "zsh": zshCompletion, "fish": fishCompletion}[c.Args().First()]
			if script == nil || c.NArg() != 1 {
				return invalid("completion takes one shell, but got %q; use bash, zsh or fish", strings.Join(c.Args().Slice(), " "))
			}
			_, err := fmt.Fprint(c.App.Writer, script(topics(c.App)))
			return err
		},
	}
}

const bashFormat = `# Completion of nodeinit for bash. Written by "nodeinit completion bash".
_nodeinit() {
	local cur=${COMP_WORDS[COMP_CWORD]} prev=${COMP_WORDS[COMP_CWORD - 1]} command='' words='' files='' i
	# Bash splits --flag=value into three words.
	if [[ $cur == = ]]; then
		cur=''
	elif [[ $prev == = ]]; then
		prev=${COMP_WORDS[COMP_CWORD - 2]}
	fi
	for ((i = 1; i < COMP_CWORD; i++)); do
		case ${COMP_WORDS[i]} in
		--config | =) [[ ${COMP_WORDS[i + 1]} == = ]] || ((i += 1)) ;;
		-*) ;;
		*) command=${COMP_WORDS[i]} && break ;;
		esac
	done
	case "$command $prev $cur" in
%s	esac
	if [[ $files ]]; then
		compopt -o filenames 2>/dev/null
		mapfile -t COMPREPLY < <(compgen -f -- "$cur")
	else
		mapfile -t COMPREPLY < <(compgen -W "$words" -- "$cur")
	fi
}
complete -F _nodeinit nodeinit
`

func bashCompletion(program topic, commands []topic) string {
	var cases strings.Builder
	for _, t := range append(commands, program) {
		var flags []string
		for _, o := range t.Options {
			flags = append(flags, o.Names...)
			if o.Value == "" {
				continue
			}
			var patterns []string
			for _, name := range o.Names {
				patterns = append(patterns, shellQuoted(t.Name+" "+name+" ")+"*")
			}
			reply := "words=" + shellQuoted(strings.Join(o.Choices, " "))
			if o.File {
				reply = "files=yes"
			}
			fmt.Fprintf(&cases, "\t%s) %s ;;\n", strings.Join(patterns, " | "), reply)
		}
		command := shellQuoted(t.Name + " ")
		if t.Choices != nil {
			fmt.Fprintf(&cases, "\t%s*' -'*) words=%s ;;\n", command, shellQuoted(strings.Join(flags, " ")))
			flags = t.Choices
		}
		fmt.Fprintf(&cases, "\t%s*) words=%s ;;\n", command, shellQuoted(strings.Join(flags, " ")))
	}
	return fmt.Sprintf(bashFormat, &cases)
}

const zshFormat = `#compdef nodeinit
# Completion of nodeinit for zsh. Written by "nodeinit completion zsh".
_nodeinit() {
	local curcontext=$curcontext state state_descr line
	local -A opt_args
	local -a commands=(%s
	)
	_arguments -C%s \
		'1:command:{_describe command commands}' '*::argument:->command' && return
	[[ $state == command ]] || return
	case $words[1] in
%s	esac
}
# From fpath, this file is the function's body. Sourced, it has to register the function.
if [[ $funcstack[1] == _nodeinit ]]; then
	_nodeinit "$@"
else
	compdef _nodeinit nodeinit
fi
`

func zshCompletion(program topic, commands []topic) string {
	var list, cases strings.Builder
	for _, t := range commands {
		fmt.Fprintf(&list, "\n\t\t%s", shellQuoted(t.Name+":"+t.Usage))
		arguments := ""
		if t.Choices != nil {
			arguments = " " + shellQuoted("1:argument:("+strings.Join(t.Choices, " ")+")")
		} else if t.Arguments != "" {
			arguments = " '*:argument: '"
		}
		fmt.Fprintf(&cases, "\t%s) _arguments%s%s ;;\n", t.Name, zshOptions(t.Options), arguments)
	}
	return fmt.Sprintf(zshFormat, &list, zshOptions(program.Options), &cases)
}

func zshOptions(options []option) string {
	escape := strings.NewReplacer(`\`, `\\`, "[", `\[`, "]", `\]`, ":", `\:`).Replace
	var specs strings.Builder
	for _, o := range options {
		prefix, equals, value := "("+strings.Join(o.Names, " ")+")", "", ""
		if o.Repeats {
			prefix = "*"
		}
		if o.Value != "" {
			action := " "
			if o.File {
				action = "_files"
			} else if o.Choices != nil {
				action = "(" + strings.Join(o.Choices, " ") + ")"
			}
			equals, value = "=", ":"+escape(o.Value)+":"+action
		}
		for _, name := range o.Names {
			fmt.Fprintf(&specs, " \\\n\t\t%s", shellQuoted(prefix+name+equals+"["+escape(o.Usage)+"]"+value))
		}
	}
	return specs.String()
}

const fishHead = `# Completion of nodeinit for fish. Written by "nodeinit completion fish".
function __nodeinit_in --argument-names command
	set -l words (commandline -opc)
	set -e words[1]
	# A flag that still lacks its value leaves no command to find.
	argparse --stop-nonopt config= h/help v/version -- $words 2>/dev/null; or set argv
	test "$argv[1]" = "$command"
end
complete -c nodeinit -f
`

func fishCompletion(program topic, commands []topic) string {
	quote := func(s string) string { return "'" + strings.NewReplacer(`\`, `\\`, "'", `\'`).Replace(s) + "'" }
	var script strings.Builder
	script.WriteString(fishHead)
	complete := func(t topic, words ...string) {
		fmt.Fprintf(&script, "complete -c nodeinit -n %s %s\n", quote(strings.TrimSpace("__nodeinit_in "+t.Name)), strings.Join(words, " "))
	}
	for _, t := range commands {
		complete(program, "-a", t.Name, "-d", quote(t.Usage))
		if t.Choices != nil {
			complete(t, "-a", quote(strings.Join(t.Choices, " ")))
		}
	}
	for _, t := range append(commands, program) {
		for _, o := range t.Options {
			var words []string
			for _, name := range o.Names {
				if long, ok := strings.CutPrefix(name, "--"); ok {
					words = append(words, "-l", long)
				} else {
					// With -s, fish would offer -ojson, which Go's flags do not read.
					words = append(words, "-o", name[1:])
				}
			}
			if o.File {
				words = append(words, "-rF")
			} else if o.Value != "" {
				words = append(words, "-xa", quote(strings.Join(o.Choices, " ")))
			}
			complete(t, append(words, "-d", quote(o.Usage))...)
		}
	}
	return script.String()
}

// shellQuoted makes one word of s, for bash and zsh.
func shellQuoted(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }
