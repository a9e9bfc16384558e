package systemd

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodeinit/nodeinit/internal/host/systemd/syntax"
)

// execLine is a unit's one ExecStart.
type execLine struct {
	place   string
	prefix  string // systemd's modifiers, such as "-" and "@"
	program string
	argv0   []syntax.Word // the word that "@" gives the program as its name
	args    []syntax.Word
}

func (e execLine) has(modifier string) bool { return strings.Contains(e.prefix, modifier) }

func (u UnitFile) execLine() (execLine, error) {
	if len(u.execStart) == 0 {
		return execLine{}, fmt.Errorf("%s has no ExecStart", u.Path)
	}
	last := u.execStart[len(u.execStart)-1]
	words, err := syntax.Words(last.value)
	if err != nil {
		return execLine{}, fmt.Errorf("%s: %w", last.place, err)
	}
	// A bare semicolon separates commands, and may end the last.
	separates := func(w syntax.Word) bool { return w.Raw == ";" }
	if len(words) > 1 && separates(words[len(words)-1]) {
		words = words[:len(words)-1]
	}
	if len(u.execStart) > 1 || slices.ContainsFunc(words, separates) {
		return execLine{}, fmt.Errorf(`%s: there are several ExecStart commands; keep one, with an empty "ExecStart=" before it`, last.place)
	}

	e := execLine{place: last.place, program: strings.TrimLeft(words[0].Text, "@-:+!|"), args: words[1:]}
	e.prefix = strings.TrimSuffix(words[0].Text, e.program)
	if e.program == "" || e.has("@") && len(e.args) == 0 {
		return execLine{}, fmt.Errorf("%s: ExecStart names no program", e.place)
	}
	if e.has("@") {
		e.argv0, e.args = e.args[:1], e.args[1:]
	}
	for i, w := range e.args {
		if w.Raw == `\;` {
			e.args[i].Text = ";"
		}
	}
	return e, nil
}

// Command returns the program and the arguments that systemd would start now.
// The error is fs.ErrNotExist if a required EnvironmentFile is not there yet.
func (u UnitFile) Command() (argv []string, err error) {
	defer func() {
		if err != nil {
			argv, err = nil, fmt.Errorf("cannot work out the command of %s: %w", u.Name, err)
		}
	}()
	e, err := u.execLine()
	if err != nil {
		return nil, err
	}
	env, err := u.variables()
	if err != nil {
		return nil, err
	}
	for _, word := range append([]syntax.Word{{Text: e.program}}, e.args...) {
		text, err := u.specifiers(word.Text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", e.place, err)
		}
		argv = append(argv, text)
	}
	if e.has(":") {
		return argv, nil
	}
	args, err := syntax.ExpandAll(argv[1:], env)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", e.place, err)
	}
	return append(argv[:1], args...), nil
}

// Environment returns the variables that the unit sets, as NAME=value, in order of their names.
func (u UnitFile) Environment() (entries []string) {
	env, _ := u.variables() // Command reports a file that is missing.
	for _, name := range slices.Sorted(maps.Keys(env)) {
		entries = append(entries, name+"="+env[name])
	}
	return entries
}

// variables returns the unit's environment. EnvironmentFile= overrides Environment=, whatever the order of the lines.
func (u UnitFile) variables() (map[string]string, error) {
	env := map[string]string{}
	for _, assignment := range u.wordsOf(u.environment) {
		if name, value, ok := strings.Cut(assignment, "="); ok && syntax.ValidName(name) {
			env[name] = value
		}
	}
	for _, s := range u.envFiles {
		pattern, optional := strings.CutPrefix(s.value, "-")
		if err := u.readEnvFiles(pattern, env); err != nil && !optional {
			return nil, fmt.Errorf("%s: EnvironmentFile %s: %w", s.place, pattern, err)
		}
	}
	for _, word := range u.wordsOf(u.unsetEnv) {
		if name, value, exact := strings.Cut(word, "="); !exact || env[name] == value {
			delete(env, name)
		}
	}
	return env, nil
}

// wordsOf splits the settings into words. Malformed words are skipped, as in systemd.
func (u UnitFile) wordsOf(settings []setting) (texts []string) {
	for _, s := range settings {
		words, _ := syntax.Words(s.value)
		for _, word := range words {
			if text, err := u.specifiers(word.Text); err == nil {
				texts = append(texts, text)
			}
		}
	}
	return texts
}

// readEnvFiles adds to env from the files that match; a name may have wildcards.
func (u UnitFile) readEnvFiles(pattern string, env map[string]string) error {
	pattern, err := u.specifiers(pattern)
	if err != nil || !filepath.IsAbs(pattern) { // systemd ignores a relative path
		return err
	}
	dir, base := filepath.Split(pattern)
	entries, err := listBelow(u.root, dir)
	if err != nil {
		return err
	}
	err = fs.ErrNotExist
	for _, entry := range entries {
		hidden := entry.Name()[0] == '.' && !strings.HasPrefix(base, ".")
		if match, _ := filepath.Match(base, entry.Name()); !match || hidden {
			continue
		}
		var text string
		if text, err = readBelow(u.root, dir+entry.Name()); err != nil {
			return err
		}
		maps.Copy(env, syntax.Environment(text))
	}
	return err
}

// specifiers expands systemd's specifiers, such as %n.
func (u UnitFile) specifiers(text string) (string, error) {
	var b strings.Builder
	for {
		before, after, _ := strings.Cut(text, "%")
		if after == "" {
			return b.String() + text, nil
		}
		value, err := u.specifier(after[0])
		if err != nil {
			return "", fmt.Errorf("specifier %q: %w", "%"+after[:1], err)
		}
		b.WriteString(before + value)
		text = after[1:]
	}
}

func (u UnitFile) specifier(c byte) (string, error) {
	stem := strings.TrimSuffix(u.Name, ".service")
	prefix, instance, _ := strings.Cut(stem, "@")
	if value, ok := map[byte]string{
		'%': "%", 'n': u.Name, 'N': stem, 'p': prefix, 'i': instance,
		't': "/run", 'S': "/var/lib", 'C': "/var/cache", 'L': "/var/log", 'E': "/etc",
		'T': "/tmp", 'V': "/var/tmp", 'h': "/root", 'u': "root", 'U': "0", 'g': "root", 'G': "0",
	}[c]; ok {
		return value, nil
	}
	switch {
	case c == 'H':
		return os.Hostname()
	case c == 'l':
		host, err := os.Hostname()
		short, _, _ := strings.Cut(host, ".")
		return short, err
	case c == 'm':
		id, err := readBelow(u.root, "/etc/machine-id")
		return strings.TrimSpace(id), err
	case 'a' <= c|0x20 && c|0x20 <= 'z':
		return "", errors.ErrUnsupported
	}
	return string([]byte{'%', c}), nil // as in "memory.available<5%,nodefs..."
}
