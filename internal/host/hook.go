package host

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/nodeinit/nodeinit/internal/gate"
	"github.com/nodeinit/nodeinit/internal/kubelet"
	"github.com/nodeinit/nodeinit/internal/service"
	"github.com/nodeinit/nodeinit/internal/state"
)

// Hook runs before each start of kubelet, whose command line argv is, and writes
// the arguments to add. If it fails, kubelet starts as its vendor set it up.
func Hook(store state.Store, cfg state.Loaded, argv []string, log *slog.Logger) error {
	settings, err := kubelet.Resolve(argv)
	if err != nil {
		// A taint flag replaces the vendor's taints, so they must be known.
		return fmt.Errorf("cannot add to kubelet's arguments: %w", err)
	}
	flags, doubt := decideFlags(store, cfg, settings)
	if err := store.SaveRecord(flags.Record); err != nil {
		doubt, flags.Cap = errors.Join(doubt, err), 0
	}
	if doubt != nil {
		log.Warn("kubelet gets no cap", "err", doubt)
	}

	args := arguments(settings, flags)
	if err := state.WriteFile(service.EnvFile, kubelet.EnvFile(args), 0o644); err != nil {
		return err
	}
	log.Info("kubelet's arguments extended", "added", args)
	return nil
}

// PreviewHook returns the arguments that Hook would add now.
func PreviewHook(store state.Store, cfg state.Loaded, settings kubelet.Settings) []string {
	flags, _ := decideFlags(store, cfg, settings) // Doubt shows as a missing cap.
	return arguments(settings, flags)
}

func decideFlags(store state.Store, cfg state.Loaded, settings kubelet.Settings) (flags gate.Flags, doubt error) {
	saved, savedErr := store.Load()
	record, recordErr := store.Record()
	pods, podsErr := settings.PodsOnDisk()
	doubt = errors.Join(cfg.Err, savedErr, recordErr, podsErr)
	flags = gate.Hook(cfg.Config, gate.Launch{
		Vendor: vendor(settings), Startable: len(settings.Missing) == 0,
		PodsOnDisk: pods, Doubt: doubt != nil, Record: record,
	}, saved, Now())
	flags.Record.NodeName = settings.NodeName
	return flags, doubt
}

func arguments(settings kubelet.Settings, flags gate.Flags) []string {
	args := kubelet.Args(settings, flags.Taint, flags.Cap)
	if flags.ParallelPulls && flags.Cap > 0 {
		args = append(args, kubelet.ParallelPullArgs(settings)...)
	}
	return args
}
