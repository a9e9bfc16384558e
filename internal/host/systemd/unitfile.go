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
	"syscall"
	"time"

	"github.com/nodeinit/nodeinit/internal/host/systemd/syntax"
)

// ErrMasked means that a unit exists only as a mask.
var ErrMasked = errors.New("it is masked")

// UnitFile is a service as the distribution and the operator wrote it.
type UnitFile struct {
	Name    string
	Path    string   // of the main file
	DropIns []string // in the order that they apply

	root        string
	execStart   []setting
	environment []setting
	envFiles    []setting
	unsetEnv    []setting
	// These change which files the service sees. An empty BindPaths or BindReadOnlyPaths resets both.
	rootDirectory, rootImage, binds []setting

	startTimeout time.Duration // 0 for none
}

// setting is a value and the file and line that it came from.
type setting struct{ value, place string }

// searchPath is where the system manager looks for units. Earlier directories win.
func searchPath() []string {
	return []string{
		"/etc/systemd/system.control",
		"/run/systemd/system.control",
		"/run/systemd/transient",
		"/run/systemd/generator.early",
		"/etc/systemd/system",
		"/etc/systemd/system.attached",
		"/run/systemd/system",
		"/run/systemd/system.attached",
		"/run/systemd/generator",
		"/usr/local/lib/systemd/system",
		"/lib/systemd/system",
		"/usr/lib/systemd/system",
		"/run/systemd/generator.late",
	}
}

// ReadUnit reads a service and its drop-ins from the disk as systemd would, but leaves out nodeinit's own drop-in. The error
// is fs.ErrNotExist if there is no such unit.
func ReadUnit(root, name string) (UnitFile, error) {
	if !strings.HasSuffix(name, ".service") || strings.ContainsAny(name, "/ \t\r\n\x00") {
		return UnitFile{}, fmt.Errorf("cannot read the unit %q: give a name such as kubelet.service", name)
	}
	u := UnitFile{Name: name, root: root, startTimeout: defaultStartTimeout(root)}
	main, names, err := findUnit(root, name)
	if err != nil {
		return UnitFile{}, fmt.Errorf("cannot read the unit %s: %w", name, err)
	}
	dropIns, err := readDropIns(root, dropInDirs(names))
	if err != nil {
		return UnitFile{}, fmt.Errorf("cannot read the drop-ins of %s: %w", name, err)
	}
	u.Path = main.Path
	u.add(main)
	for _, f := range dropIns {
		u.DropIns = append(u.DropIns, f.Path)
		u.add(f)
	}
	return u, nil
}

func (u *UnitFile) add(f File) {
	lists := map[string]*[]setting{
		"ExecStart":         &u.execStart,
		"Environment":       &u.environment,
		"EnvironmentFile":   &u.envFiles,
		"UnsetEnvironment":  &u.unsetEnv,
		"RootDirectory":     &u.rootDirectory,
		"RootImage":         &u.rootImage,
		"BindPaths":         &u.binds,
		"BindReadOnlyPaths": &u.binds,
	}
	for _, s := range syntax.Settings(f.Content) {
		switch list := lists[s.Key]; {
		case s.Section != "Service":
		case list != nil && s.Value == "":
			*list = nil
		case list != nil:
			*list = append(*list, setting{s.Value, fmt.Sprintf("%s:%d", f.Path, s.Line)})
		case s.Key == "TimeoutStartSec", s.Key == "TimeoutSec":
			if span, ok := syntax.Timespan(s.Value); ok {
				u.startTimeout = span
			}
		}
	}
}

// findUnit returns a unit's main file, and the names whose drop-ins apply to it.
func findUnit(root, name string) (main File, names []string, err error) {
	names = []string{name}
	for _, candidate := range withTemplate(name) {
		main, err = firstOnPath(root, candidate)
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	if err != nil {
		return main, nil, err
	}
	// A link to a unit of another name is an alias. systemd looks that other name up in the search path, and so may find a
	// different file than the link's target.
	target, _ := targetPath(root, main.Path) // it has just been read
	if other := filepath.Base(target); strings.HasSuffix(other, ".service") && other != filepath.Base(main.Path) {
		if f, err := firstOnPath(root, other); err == nil {
			main, names = f, []string{other, name}
		}
	}
	if main.Content == "" {
		return main, nil, fmt.Errorf(`%w by %s; run "systemctl unmask %s"`, ErrMasked, main.Path, name)
	}
	return main, names, nil
}

func firstOnPath(root, name string) (File, error) {
	for _, dir := range searchPath() {
		path := filepath.Join(dir, name)
		if content, err := readBelow(root, path); !errors.Is(err, fs.ErrNotExist) {
			return File{Path: path, Content: content}, err
		}
	}
	return File{}, fs.ErrNotExist
}

// withTemplate returns name, and after it a@.service if name is a@b.service.
func withTemplate(name string) []string {
	if prefix, _, ok := strings.Cut(name, "@"); ok {
		return []string{name, prefix + "@.service"}
	}
	return []string{name}
}

// dropInDirs lists the directories that may hold drop-ins. Earlier directories win.
func dropInDirs(names []string) (dirs []string) {
	for _, name := range append(slices.Clone(names), "service") {
		forms := withTemplate(name)
		// a-b-c.service also takes the drop-ins of a-b-.service and a-.service.
		prefix, _, _ := strings.Cut(name, "@")
		for i := len(prefix) - 1; i > 0; i-- {
			if prefix[i] == '-' {
				forms = append(forms, prefix[:i+1]+".service")
			}
		}
		for _, dir := range searchPath() {
			for _, form := range forms {
				dirs = append(dirs, filepath.Join(dir, form+".d"))
			}
		}
	}
	return dirs
}

// readDropIns returns drop-ins in the order of their file names. The directory
// matters only between files of the same name.
func readDropIns(root string, dirs []string) ([]File, error) {
	byName := map[string]File{}
	for _, dir := range dirs {
		entries, err := listBelow(root, dir)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			name := entry.Name()
			if _, shadowed := byName[name]; shadowed || entry.IsDir() || name[0] == '.' || filepath.Ext(name) != ".conf" {
				continue
			}
			path := filepath.Join(dir, name)
			content, err := readBelow(root, path)
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
			if generated := strings.HasPrefix(dir, "/run/systemd/generator"); !generated || !strings.HasPrefix(content, dropInHeader) {
				byName[name] = File{Path: path, Content: content}
			}
		}
	}
	var files []File
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		files = append(files, byName[name])
	}
	return files, nil
}

// listBelow lists a directory below root. A missing directory counts as empty.
func listBelow(root, dir string) (entries []fs.DirEntry, err error) {
	name, err := targetPath(root, dir)
	if err == nil {
		entries, err = os.ReadDir(name)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	}
	return entries, err
}

// defaultStartTimeout is the limit for units that set none.
func defaultStartTimeout(root string) time.Duration {
	// Errors are ignored, because systemd uses its built-in default if these files are missing.
	main, _ := readBelow(root, "/etc/systemd/system.conf")
	dropIns, _ := readDropIns(root, []string{
		"/etc/systemd/system.conf.d", "/run/systemd/system.conf.d",
		"/usr/local/lib/systemd/system.conf.d", "/usr/lib/systemd/system.conf.d",
	})
	timeout := 90 * time.Second
	for _, f := range append([]File{{Content: main}}, dropIns...) {
		for _, s := range syntax.Settings(f.Content) {
			if span, ok := syntax.Timespan(s.Value); ok && s.Key == "DefaultTimeoutStartSec" {
				timeout = span
			}
		}
	}
	return timeout
}
