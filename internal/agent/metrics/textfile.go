package metrics

import (
	"bytes"
	"context"
	"log/slog"
	"time"

	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/state"
)

const (
	// changeGap is the shortest time between two writes. A booting node's status changes far more often.
	changeGap = time.Second
	// beatGap is the shortest time before a write that only advances the heartbeat, or that retries a failed write.
	beatGap = 30 * time.Second
)

// textfile is the file for node-exporter. One goroutine uses it at a time.
type textfile struct {
	path string
	log  *slog.Logger

	// last is the snapshot of the latest write, and failed is true if that write failed.
	last   snapshot
	failed bool
}

// keepFile rewrites the file after updates and beats. Without a beat it leaves a written file alone, so that the heartbeat
// goes stale.
func (e *Exporter) keepFile(ctx context.Context) {
	// beats is nil during the pause, so that frequent beats do not wake this goroutine.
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
		// Drop a pending beat, because this write includes it.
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

// outdated reports whether any metric has changed other than through the passing of time. Most updates change only messages,
// which no metric shows.
func (f *textfile) outdated(now snapshot) bool {
	return f.last.status == nil || !bytes.Equal(render(f.last), render(snapshot{now.status, f.last.beat}))
}

// write replaces the file atomically. The temporary file's name does not end in .prom, so the collector ignores it.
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
