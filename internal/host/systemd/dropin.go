package systemd

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/host/systemd/syntax"
)

const (
	dropInHeader = "# Written by " + GeneratorName + " at every daemon-reload.\n"
	dropInName   = "zz-nodeinit.conf"
	hookCommand  = "kubelet-args"
	hookTimeout  = 20 * time.Second
)

// dropInFormat is written so that nodeinit can never keep kubelet from starting:
//   - There is no After=, because a hanging nodeinit would then block kubelet.
//   - The prefix "-" ignores a failure but not a hang, so the hook runs under timeout.
//   - The previous start's file is removed first, because its reduced maxPods would get pods rejected.
//   - The prefix "+" runs the hook as root, even if kubelet runs as another user.
//   - rm and timeout are at these paths whether or not /usr is merged.
const dropInFormat = dropInHeader + `
[Unit]
Wants=` + Unit + `

[Service]
ExecStartPre=-+/bin/rm -f ` + EnvFile + `
ExecStartPre=-+/usr/bin/timeout -s KILL %g %s -- %s
EnvironmentFile=-` + EnvFile + `
ExecStart=
ExecStart=%s $` + kubelet.ArgsVariable + "\n"

// DropIn returns the drop-in that runs nodeinit's hook before each start of
// kubelet, and appends the hook's arguments to the unit's own.
func DropIn(u UnitFile, in Installation) ([]byte, error) {
	if err := in.check(); err != nil {
		return nil, err
	}
	e, err := u.execLine()
	if err == nil {
		err = u.checkHookable(e)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot hook %s: %w", u.Name, err)
	}

	// A unit's start timeout applies to each ExecStartPre, and fails the start.
	timeout := hookTimeout
	if u.startTimeout > 0 {
		timeout = max(min(timeout, u.startTimeout/2), time.Millisecond)
	}
	// The prefix ":" turns off variable expansion, also for ArgsVariable. So the prefix is dropped, and render escapes the
	// unit's own "$".
	prefix := strings.ReplaceAll(e.prefix, ":", "")
	return fmt.Appendf(nil, dropInFormat, timeout.Seconds(), in.commandLine(hookCommand),
		e.render("", e.args), e.render(prefix, slices.Concat(e.argv0, e.args))), nil
}

// render returns the command line with each argument spelled as in the unit.
func (e execLine) render(prefix string, args []syntax.Word) string {
	words := []string{syntax.Quote(prefix + e.program)}
	for _, w := range args {
		switch {
		case e.has(":"):
			words = append(words, syntax.Quote(strings.ReplaceAll(w.Text, "$", "$$")))
		case syntax.Continues(w.Raw): // A trailing backslash would join the next word.
			words = append(words, syntax.Quote(w.Text))
		default:
			words = append(words, w.Raw)
		}
	}
	return strings.Join(words, " ")
}

// checkHookable refuses a unit in which appended flags might not reach kubelet, might keep kubelet from starting, or might
// be computed from other files than kubelet reads.
func (u UnitFile) checkHookable(e execLine) error {
	if other := slices.Concat(u.rootDirectory, u.rootImage, u.binds); len(other) > 0 {
		return fmt.Errorf("%s: kubelet sees other files than the host has, so its settings cannot be known; remove that line", other[0].place)
	}
	argv := []string{e.program}
	for _, w := range e.args {
		argv = append(argv, w.Text)
	}
	at, err := kubelet.Program(argv)
	switch {
	case e.has("|"):
		err = fmt.Errorf("runs in a shell; %w", kubelet.ErrUnknownCommand)
	case err != nil:
	case strings.Contains(strings.Join(argv, " "), kubelet.ArgsVariable):
		err = errors.New("already uses " + kubelet.ArgsVariable + "; remove it")
	default:
		err = u.checkBinary(argv[at])
	}
	if err != nil {
		return fmt.Errorf("%s: ExecStart %w", e.place, err)
	}
	return nil
}

// checkBinary fails if the program is not kubelet. A missing file is accepted, because a bootstrapper may download it later,
// and the hook checks again at each start.
func (u UnitFile) checkBinary(program string) error {
	paths := []string{program}
	if !filepath.IsAbs(program) {
		paths = []string{"/usr/local/sbin/" + program, "/usr/local/bin/" + program, "/usr/sbin/" + program, "/usr/bin/" + program}
	}
	for _, path := range paths {
		target, err := targetPath(u.root, path)
		if err == nil {
			err = kubelet.CheckBinary(target)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Generate does the work of the systemd generator: it writes kubelet's drop-in
// below outDir, which is not relative to root. While the unit is absent or
// masked it writes nothing.
func Generate(root, outDir, kubeletUnit string, in Installation) error {
	u, err := ReadUnit(root, kubeletUnit)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrMasked) {
		return nil
	}
	if err != nil {
		return err
	}
	content, err := DropIn(u, in)
	if err != nil {
		return err
	}
	// nodeinit's drop-in must sort last. A later drop-in could replace ExecStart, and a drop-in of the same name would hide
	// nodeinit's.
	name := dropInName
	if n := len(u.DropIns); n > 0 && filepath.Base(u.DropIns[n-1]) >= name {
		name = filepath.Base(u.DropIns[n-1]) + "-nodeinit.conf"
	}
	// The write is atomic, because half a drop-in could leave kubelet with no ExecStart.
	f := File{Path: filepath.Join("/", kubeletUnit+".d", name), Content: string(content)}
	if _, err := f.apply(outDir); err != nil {
		return fmt.Errorf("cannot write the drop-in for %s: %w", kubeletUnit, err)
	}
	return nil
}
