package metrics

import (
	"bytes"
	"context"
	"log/slog"
	"time"

	"github.com/nodeinit/nodeinit/internal/agent/state"
	"github.com/nodeinit/nodeinit/internal/background"
)

const (
	// changeGap is the least time between two writes. A booting node's status changes far more often.
	changeGap = time.Second
	// beatGap is the least time before a write that only moves the heartbeat, or repeats one that failed.
	beatGap = 30 * time.Second
)

// textfile is the file for node-exporter. One goroutine uses it at a time.
type textfile struct {
	path string
	log  *slog.Logger

	// last is what the latest write was given, and failed whether it failed.
	last   snapshot
	failed bool
}

// keepFile has no deadline: with no beat the file must stay as it is.
func (e *Exporter) keepFile(ctx context.Context) {
	// Beats are not listened for while the pause lasts, so a flood of them wakes nobody.
	var beats <-chan struct{}
	var pause <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-pause:
			if beats = e.beats; !e.file.failed {
				continue
			}
		case <-beats:
		case <-e.updates:
			if !e.file.outdated(e.snapshot()) {
				continue
			}
		}
		// This write covers every beat so far.
		select {
		case <-e.beats:
		default:
		}
		e.file.write(e.snapshot())
		beats, pause = nil, time.After(beatGap)
		if !background.Sleep(ctx, changeGap) {
			return
		}
	}
}

// outdated reports whether more has changed than the time. Most updates change only words, which no metric shows.
func (f *textfile) outdated(now snapshot) bool {
	return f.last.status == nil || !bytes.Equal(render(f.last), render(snapshot{now.status, f.last.beat}))
}

// write replaces the file by a rename. The temporary name does not end in .prom, so the collector passes over it.
func (f *textfile) write(s snapshot) {
	if s.status == nil {
		return
	}
	err := state.WriteFile(f.path, render(s), 0o644)
	switch {
	case err != nil && !f.failed:
		f.log.Warn("metrics are not written; fix the directory or metrics.textfile", "err", err)
	case err == nil && f.failed:
		f.log.Info("metrics are written again", "path", f.path)
	}
	f.last, f.failed = s, err != nil
}
