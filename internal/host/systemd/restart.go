package systemd

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// RestartEffect describes what a restart of the service would do besides restarting its process, as in "run
// /usr/bin/pre-start again". It returns "" if a restart is known to have no side effect that matters.
func (m *Manager) RestartEffect(ctx context.Context, unit string) (effect string, err error) {
	var properties map[string]any
	if err := m.call(ctx, callTimeout, func(ctx context.Context, l *link) (err error) {
		properties, err = l.GetAllPropertiesContext(ctx, unit)
		return err
	}); err != nil {
		return "", fmt.Errorf("cannot read the settings of %s: %w", unit, err)
	}
	if effect := ownEffect(properties); effect != "" {
		return effect, nil
	}
	// Each start of a unit also starts the units that it depends on, unless they are active.
	for _, needed := range names(properties, "Requires", "Wants", "BindsTo") {
		if !strings.HasSuffix(needed, ".service") || needed == Unit {
			continue
		}
		state, err := m.State(ctx, needed)
		if err != nil {
			return "", err
		}
		if ended := state.Exited && state.Active != "active" && !state.HasJob; state.Loaded && (state.Oneshot || state.MayEnd || ended) {
			return "run " + needed + " again", nil
		}
	}
	return "", nil
}

func ownEffect(properties map[string]any) string {
	for _, key := range []string{"ExecCondition", "ExecStartPre", "ExecStartPost", "ExecStop", "ExecStopPost"} {
		for _, argv := range commands(properties, key) {
			if !slices.Contains(argv, hookCommand) && !slices.Contains(argv, EnvFile) && !repeatable(argv) {
				return fmt.Sprintf("run its %s, %.80q", key, strings.Join(argv, " "))
			}
		}
	}
	if units := names(properties, "RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf", "PropagatesStopTo"); len(units) > 0 {
		return "stop " + units[0]
	}
	if units := names(properties, "OnSuccess"); len(units) > 0 {
		return "start " + units[0]
	}
	if dirs := names(properties, "RuntimeDirectory"); len(dirs) > 0 && property[string](properties, "RuntimeDirectoryPreserve") == "no" {
		return "delete /run/" + dirs[0]
	}
	return ""
}

// repeatable reports whether a command is known to do no harm when it runs again after the node's services have started. A script could do anything.
func repeatable(argv []string) bool {
	has := func(words ...string) bool {
		return slices.ContainsFunc(argv, func(word string) bool { return slices.Contains(words, word) })
	}
	switch filepath.Base(argv[0]) {
	case "echo", "mkdir", "sleep", "test", "true", "swapoff":
		return true
	case "modprobe":
		return !has("-r", "--remove")
	case "mount":
		return len(argv) == 3 && has("--make-shared", "--make-rshared")
	case "iptables", "ip6tables", "ebtables":
		return has("-L", "--list") || has("-P", "--policy") && has("ACCEPT")
	}
	return false
}

func names(properties map[string]any, keys ...string) (all []string) {
	for _, key := range keys {
		all = append(all, slices.Sorted(slices.Values(property[[]string](properties, key)))...)
	}
	return all
}

// commands returns the unexpanded arguments of each command in a property such as ExecStartPre. systemd sends each command
// as a path, the arguments, and data about its last run.
func commands(properties map[string]any, key string) (all [][]string) {
	for _, command := range property[[][]any](properties, key) {
		if len(command) > 1 {
			if argv, _ := command[1].([]string); len(argv) > 0 {
				all = append(all, argv)
			}
		}
	}
	return all
}
