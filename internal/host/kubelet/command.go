package kubelet

import (
	"debug/buildinfo"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A flag that reaches another program can keep the node from joining, and a flag that reaches a script can override what the
// script passes to kubelet. So nodeinit adds flags only to a command line that is known to be kubelet's own, and complete.

// mainPackage is in the build information of every kubelet, whoever has built it.
const mainPackage = "k8s.io/kubernetes/cmd/kubelet"

var (
	// wrappers are programs that exec the program that they are given, with the same arguments, files and environment.
	wrappers = []string{"chrt", "env", "ionice", "nice", "numactl", "taskset"}
	// wrapperSetting matches a wrapper's option, or an option's value. env is only allowed to set variables.
	wrapperSetting = regexp.MustCompile(`^[-0-9][^$]*$`)
	assignment     = regexp.MustCompile(`^\w+=`)
)

// ErrUnknownCommand is for a command line to which no flag may be added.
var ErrUnknownCommand = errors.New("make ExecStart run kubelet's binary itself, and move other steps to ExecStartPre and EnvironmentFile")

// Program returns the index of kubelet in a command line, without reading any file. It fails unless appended flags are
// certain to reach kubelet.
func Program(argv []string) (int, error) {
	var wrapper string
	for i, word := range argv {
		switch name := filepath.Base(word); {
		case wrapper == "env" && assignment.MatchString(word), wrapper != "" && wrapper != "env" && wrapperSetting.MatchString(word):
		case slices.Contains(wrappers, name):
			wrapper = name
		case !strings.HasPrefix(name, "kubelet") || strings.Contains(word, "$"):
			return 0, fmt.Errorf("has %q where kubelet's binary should be; %w", word, ErrUnknownCommand)
		case slices.Contains(argv[i:], "--"):
			return i, errors.New(`has "--" among kubelet's arguments, after which no flag can be added; remove it`)
		default:
			return i, nil
		}
	}
	return 0, fmt.Errorf("does not name kubelet; %w", ErrUnknownCommand)
}

// CheckBinary fails if the file is not kubelet's binary, but a script or a launcher of the same name. The error is
// fs.ErrNotExist if there is no such file.
func CheckBinary(path string) error {
	info, err := buildinfo.ReadFile(path)
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return err
	}
	if err != nil || info.Path != mainPackage {
		return fmt.Errorf("runs %s, which is a script or another program, and may give kubelet arguments of its own; %w", path, ErrUnknownCommand)
	}
	return nil
}
