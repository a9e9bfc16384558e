package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/nodeinit/nodeinit/internal/gate"
	"github.com/nodeinit/nodeinit/internal/state"
)

// rereadEvery is also how long a new config must stay the same, so that a half-written file is not taken for one.
const rereadEvery = 250 * time.Millisecond

// A configWatch says when the running config is to be replaced. User data may write the file after nodeinit has
// started, so it is read again until the node is at work. After that, an edit must not take effect by surprise.
type configWatch struct {
	file    configFile
	current state.Loaded
	log     *slog.Logger
	working chan struct{}
}

func newConfigWatch(file configFile, current state.Loaded, log *slog.Logger) *configWatch {
	return &configWatch{file: file, current: current, log: log, working: make(chan struct{}, 1)}
}

// follow tells the watch of the node's phase. It never blocks.
func (w *configWatch) follow(phase gate.Phase) {
	if phase.Working() && w.current.Err == nil {
		select {
		case w.working <- struct{}{}:
		default:
		}
	}
}

// awaitChange returns when there is a new config, or ctx ends.
func (w *configWatch) awaitChange(ctx context.Context) {
	running := fingerprint(w.current)
	reread, last := time.Tick(rereadEvery), running
	for {
		select {
		case <-reread:
		case <-w.working:
			reread = nil
			continue
		case <-ctx.Done():
			return
		}
		cfg, err := w.file.load()
		now := fingerprint(state.Loaded{Config: cfg, Err: err})
		if now != running && now == last {
			w.log.Info("the config has changed", "path", w.file.path)
			return
		}
		last = now
	}
}

func fingerprint(cfg state.Loaded) string {
	if cfg.Err != nil {
		return cfg.Err.Error()
	}
	return cfg.Hash()
}
