// Package metrics shows nodeinit's status to Prometheus, as a file for node-exporter's textfile collector or on a listener.
// Nothing in this package can fail or block the agent's loop.
package metrics

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/config"
)

// BeatEvery is the longest time that the agent may let pass between two calls of Beat.
const BeatEvery = 30 * time.Second

const (
	// listenAgain is the pause before an address that could not be used is tried again.
	listenAgain = 10 * time.Second
	// closeTimeout keeps a frozen disk from delaying nodeinit's exit. The unit allows 5 s.
	closeTimeout = 2 * time.Second
)

// An Exporter publishes the latest status. It is safe for concurrent use.
type Exporter struct {
	log *slog.Logger
	// file is nil unless a textfile is configured.
	file           *textfile
	updates, beats chan struct{}

	stop    context.CancelFunc
	running sync.WaitGroup
	closing sync.Once

	mu     sync.Mutex
	latest snapshot
}

// A snapshot holds everything that the metrics are computed from.
type snapshot struct {
	// status is nil until the first update, and is never changed in place.
	status *api.Status
	// beat is when the agent's loop last showed that it was alive.
	beat time.Time
}

// Start publishes metrics where cfg says, until ctx ends or Close is called.
// A file or an address that cannot be used is logged once and tried again.
func Start(ctx context.Context, cfg config.Metrics, log *slog.Logger) *Exporter {
	return start(ctx, cfg, log, listenAgain)
}

func start(ctx context.Context, cfg config.Metrics, log *slog.Logger, listenAgain time.Duration) *Exporter {
	e := &Exporter{log: log, updates: make(chan struct{}, 1), beats: make(chan struct{}, 1)}
	if cfg == (config.Metrics{}) {
		return e
	}
	ctx, e.stop = context.WithCancel(ctx)
	if cfg.Textfile != "" {
		e.file = &textfile{path: cfg.Textfile, log: log}
		e.running.Go(func() { e.keepFile(ctx) })
	}
	if cfg.Listen != "" {
		e.running.Go(func() { e.keepListening(ctx, cfg.Listen, listenAgain) })
	}
	return e
}

func (e *Exporter) off() bool { return e.stop == nil }

// Update replaces the status, and also counts as a call of Beat. It never blocks.
func (e *Exporter) Update(status api.Status) {
	if e.off() {
		return
	}
	status.Waiting, status.Timeline = slices.Clone(status.Waiting), slices.Clone(status.Timeline)
	status.Pulls, status.Checks = slices.Clone(status.Pulls), slices.Clone(status.Checks)
	e.mu.Lock()
	e.latest = snapshot{&status, time.Now()}
	e.mu.Unlock()
	background.Signal(e.beats)
	background.Signal(e.updates)
}

// Beat advances the heartbeat metric. Only the agent's loop may call it, so that the heartbeat stops if the loop hangs.
func (e *Exporter) Beat() {
	if e.off() {
		return
	}
	e.mu.Lock()
	e.latest.beat = time.Now()
	e.mu.Unlock()
	background.Signal(e.beats)
}

// Close frees the address and writes the last update. The file is left in place, so that an alert can see its heartbeat go
// stale.
func (e *Exporter) Close() {
	if e.off() {
		return
	}
	e.closing.Do(func() {
		e.stop()
		done := make(chan struct{})
		go func() {
			defer close(done)
			e.running.Wait()
			if e.file != nil {
				e.file.write(e.snapshot())
			}
		}()
		select {
		case <-done:
		case <-time.After(closeTimeout):
			e.log.Warn("the last metrics are not written: the disk does not answer", "waited", closeTimeout)
		}
	})
}

func (e *Exporter) snapshot() snapshot {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.latest
}
