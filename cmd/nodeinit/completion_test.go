package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Each script prints what its shell offers at the end of the line $2, with the completion in the file $1.
var completers = map[string][]string{
	"bash": {"--norc", "-c", `source "$1"
		read -ra COMP_WORDS <<<"${2//=/ = }"
		[[ $2 == *' ' ]] && COMP_WORDS+=('')
		COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
		_nodeinit
		printf '%s\n' "${COMPREPLY[@]}"`, "bash"},
	"fish": {"--no-config", "-c", `source $argv[1]; complete -C $argv[2] | string replace -r '\t.*' '' | string replace -r '^--.*=' ''; true`},
	// zsh completes only in its line editor, so a second one runs on a terminal, and prints each match that it adds.
	"zsh": {"-f", "-c", `zmodload zsh/zpty
		zpty z zsh -f -i
		zpty -w z "autoload compinit; compinit -u -D; source ${(q)1}"
		zpty -w z 'compadd() { local -a m; [[ " $* " == *" -"[ODA]" "* ]] || { builtin compadd -O m "$@"; print -l "" "match:"$^m }; builtin compadd "$@" }'
		zpty -w z 'comppostfuncs=(finish); finish() { print; print the-$((1+1))-end }; print is-$((1+1))-ready'
		zpty -r -m z out '*is-2-ready*'
		zpty -n -w z "$2"$'\t'
		zpty -r -m z out '*the-2-end*'
		zpty -d z
		print -rl -- ${${(M)${(f)${out//$'\r'}}:#match:*}#match:}`, "zsh"},
}

func TestCompletionInEachShell(t *testing.T) {
	bin := t.TempDir()
	self, err := os.Executable()
	must(t, errors.Join(err, os.Symlink(self, filepath.Join(bin, "nodeinit"))))
	for shell, args := range completers {
		t.Run(shell, func(t *testing.T) {
			if _, err := exec.LookPath(shell); err != nil {
				skipOutsideCI(t, err)
			}
			script := writeFile(t, "only-file", nodeinit(t, "completion", shell).stdout)
			for line, want := range map[string]string{
				"nodeinit un":         "uninstall",
				"nodeinit kubelet-":   "",
				"nodeinit hold --u":   "--undo",
				"nodeinit status --u": "",
				"nodeinit plan --la":  "--labels",
			} {
				cmd := exec.CommandContext(t.Context(), "timeout", slices.Concat([]string{"60", shell}, args, []string{script, line})...)
				cmd.Dir, cmd.Env = filepath.Dir(script), append(cmd.Environ(), "HOME="+t.TempDir(), "PATH="+bin+":"+os.Getenv("PATH"))
				out, err := cmd.CombinedOutput()
				// fish and zsh also offer near misses.
				typed := line[strings.LastIndexAny(line, " =")+1:]
				offered := slices.DeleteFunc(strings.Fields(string(out)), func(word string) bool { return !strings.HasPrefix(word, typed) })
				slices.Sort(offered)
				if got := strings.Join(slices.Compact(offered), " "); err != nil || got != want {
					t.Errorf("%q: got %q, %v; want %q", line, out, err, want)
				}
			}
		})
	}
}

func TestCompletionNeedsOneKnownShell(t *testing.T) {
	for _, args := range []string{"completion", "completion tcsh", "completion bash zsh"} {
		if got := nodeinit(t, strings.Fields(args)...); got.status != statusInvalid || !strings.Contains(got.stderr, "use bash, zsh or fish") {
			t.Errorf("%s: got %+v", args, got)
		}
	}
}
