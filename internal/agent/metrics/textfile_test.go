package metrics

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
)

// journal is a log whose records a test can wait for.
type journal chan slog.Record

func newJournal() journal { return make(journal, 1000) }

func (j journal) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }
func (j journal) Handle(_ context.Context, r slog.Record) error    { j <- r.Clone(); return nil }
func (j journal) WithAttrs([]slog.Attr) slog.Handler               { return j }
func (j journal) WithGroup(string) slog.Handler                    { return j }

func (j journal) want(t *testing.T, level slog.Level) slog.Record {
	t.Helper()
	select {
	case r := <-j:
		if r.Level != level {
			t.Fatalf("logged %s %q, want a line at %s", r.Level, r.Message, level)
		}
		return r
	case <-time.After(time.Minute):
		t.Fatalf("nothing was logged at %s", level)
		return slog.Record{}
	}
}

func startFile(t *testing.T, path string) (*Exporter, journal) {
	j := newJournal()
	e := Start(t.Context(), config.Metrics{Textfile: path}, slog.New(j))
	t.Cleanup(e.Close)
	return e, j
}

func readFile(t *testing.T, path string) map[string]float64 {
	t.Helper()
	synctest.Wait()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return samples(t, text)
}

func released() api.Status {
	status := held()
	status.Phase = api.Released
	return status
}

const (
	heartbeat  = "nodeinit_heartbeat_timestamp_seconds"
	isReleased = "nodeinit_phase phase=Released"
)

func TestNoConfigStartsNothing(t *testing.T) {
	// The bubble fails if a goroutine is left, and this context never ends.
	synctest.Test(t, func(*testing.T) {
		e := Start(context.Background(), config.Metrics{}, nil)
		e.Update(held())
		e.Beat()
		Start(context.Background(), config.Metrics{}, nil).Close()
	})
}

func TestNoFileBeforeTheFirstStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "nodeinit.prom")
		e, _ := startFile(t, path)
		e.Beat()
		time.Sleep(time.Hour)
		e.Close()
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("got %v, want no file", err)
		}
	})
}

func TestChangesAreWrittenWithinASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "not", "there")
		path := filepath.Join(dir, "nodeinit.prom")
		e, _ := startFile(t, path)
		e.Update(held())
		if got := readFile(t, path)["nodeinit_phase phase=Holding"]; got != 1 {
			t.Errorf("the first status is not written at once: Holding is %v", got)
		}
		// A collector that has the file open must go on seeing the whole of the old one.
		before, _ := os.Stat(path)

		e.Update(released())
		time.Sleep(changeGap)
		if readFile(t, path)[isReleased] != 1 {
			t.Error("the change is not written")
		}
		if after, _ := os.Stat(path); os.SameFile(before, after) {
			t.Error("the file was written in place")
		}
		if entries, _ := os.ReadDir(dir); len(entries) != 1 {
			t.Errorf("the directory holds %v", entries)
		}
	})
}

func TestHeartbeat(t *testing.T) {
	for name, beat := range map[string]func(*Exporter){
		"Beat": (*Exporter).Beat,
		"an update that changes only words": func(e *Exporter) {
			status := held()
			status.Waiting[0].Reason = time.Now().String()
			e.Update(status)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				path := filepath.Join(t.TempDir(), "nodeinit.prom")
				e, _ := startFile(t, path)
				e.Update(held())
				written := map[float64]bool{readFile(t, path)[heartbeat]: true}
				for range 140 {
					time.Sleep(700 * time.Millisecond)
					beat(e)
					written[readFile(t, path)[heartbeat]] = true
				}
				if len(written) != 4 {
					t.Errorf("98 s of beats wrote %v, want the first and 3 more", written)
				}

				last := unix(time.Now())
				time.Sleep(time.Hour)
				if got := readFile(t, path)[heartbeat]; got != last {
					t.Errorf("an hour after the loop hung, the heartbeat is %v, want its last beat, %v", got, last)
				}
				beat(e)
				if got, now := readFile(t, path)[heartbeat], unix(time.Now()); got != now {
					t.Errorf("after the loop came back, the heartbeat is %v, want %v", got, now)
				}
			})
		})
	}
}

func TestCloseWritesTheLastUpdate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "nodeinit.prom")
		ctx, cancel := context.WithCancel(t.Context())
		e := Start(ctx, config.Metrics{Textfile: path}, slog.New(newJournal()))
		e.Update(held())
		synctest.Wait()
		cancel()
		e.Update(released())
		e.Close()
		if readFile(t, path)[isReleased] != 1 {
			t.Error("the last update is not written")
		}
	})
}

func TestUnwritableDirectory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// A file in the directory's place stops root too.
		dir := filepath.Join(t.TempDir(), "collector")
		if err := os.WriteFile(dir, nil, 0o600); err != nil {
			t.Fatal(err)
		}
		path := filepath.Join(dir, "nodeinit.prom")
		e, log := startFile(t, path)
		e.Update(held())
		time.Sleep(10 * time.Minute)
		e.Update(released())
		time.Sleep(10 * time.Minute)
		log.want(t, slog.LevelWarn)

		synctest.Wait()
		if err := os.Remove(dir); err != nil {
			t.Fatal(err)
		}
		log.want(t, slog.LevelInfo)
		if readFile(t, path)[isReleased] != 1 {
			t.Error("the latest status is not written")
		}
	})
}

func TestHangingDiskBlocksNothing(t *testing.T) {
	t.Parallel()
	// Reading a pipe that nobody writes to hangs as a dead disk does.
	path := filepath.Join(t.TempDir(), "nodeinit.prom")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	e, log := startFile(t, path)
	e.Update(held())
	pipe, err := os.OpenFile(path, os.O_WRONLY, 0) // It returns once the exporter has the other end.
	if err != nil {
		t.Fatal(err)
	}
	for range 10 {
		e.Update(released())
		e.Beat()
	}
	e.Close()
	log.want(t, slog.LevelWarn)

	// The write that was given up must end before its directory is removed.
	_ = pipe.Close()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			if text, _ := os.ReadFile(path); samples(t, text)[isReleased] == 1 {
				return
			}
		}
		if time.Now().After(deadline) {
			t.Fatal("the last update is not written once the disk is back")
		}
	}
}
