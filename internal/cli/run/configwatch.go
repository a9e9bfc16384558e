package run

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/state"
)

// rereadEvery is how often the config file is read. A new config must be read twice in a row, so that a half-written file is
// not used.
const rereadEvery = 250 * time.Millisecond

// A configWatch detects when the running config must be replaced. User data may write the file after nodeinit has started,
// so the file is polled until the node is released. After that, a change needs a reload.
type configWatch struct {
	file    config.File
	current state.Loaded
	log     *slog.Logger
	// working is signaled once the node is released.
	working chan struct{}
}

func newConfigWatch(file config.File, current state.Loaded, log *slog.Logger) *configWatch {
	return &configWatch{file: file, current: current, log: log, working: make(chan struct{}, 1)}
}

// follow passes each new config to take. It returns when take returns false, or when ctx ends.
func (w *configWatch) follow(ctx context.Context, reloads <-chan os.Signal, take func(state.Loaded) bool, reloaded func()) {
	running := fingerprint(w.current)
	reread, last := time.Tick(rereadEvery), running
	for {
		var reload bool
		select {
		case <-reread:
		case <-reloads:
			reload = true
			reloaded()
		case <-w.working:
			if w.current.Err == nil {
				reread = nil
			}
			continue
		case <-ctx.Done():
			return
		}
		var cfg state.Loaded
		cfg.Config, cfg.Text, cfg.Err = w.file.Load()
		now := fingerprint(cfg)
		switch settled := reload || now == last; {
		case reload && cfg.Err != nil:
			w.log.Warn("the config is not reloaded", "err", cfg.Err)
		case settled && now != running:
			w.log.Info("the config has changed", "path", w.file.Path)
			if !take(cfg) {
				return
			}
			running = now
		}
		last = now
	}
}

func fingerprint(cfg state.Loaded) string {
	if cfg.Err != nil {
		return cfg.Err.Error()
	}
	return cfg.Hash() + cfg.ConfigFrom.ConfigMap
}
