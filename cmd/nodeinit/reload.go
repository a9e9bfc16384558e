package main

import (
	"context"
	"log/slog"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/gate"
	"github.com/nodeinit/nodeinit/internal/state"
)

// rereadEvery is also how long a new config must stay the same, so that a half-written file is not taken for one.
const rereadEvery = 250 * time.Millisecond

// A configWatch says when the running config is to be replaced. User data may write the file after nodeinit has
// started, so it is read again until the node is at work. After that, it takes a reload.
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
func (w *configWatch) awaitChange(ctx context.Context, reloads <-chan os.Signal) {
	running := fingerprint(w.current)
	reread, last := time.Tick(rereadEvery), running
	for {
		select {
		case <-reread:
		case <-reloads:
			if w.reloadIsNews() {
				w.log.Info("the config is reloaded", "path", w.file.path)
				return
			}
			continue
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

func (w *configWatch) reloadIsNews() bool {
	cfg, err := w.file.load()
	if err != nil {
		w.log.Warn("the config is not reloaded", "err", err)
		return false
	}
	return fingerprint(state.Loaded{Config: cfg}) != fingerprint(w.current)
}

// reloadCommand checks the file first, because a signal cannot make systemctl reload fail.
func reloadCommand() *cli.Command {
	return &cli.Command{
		Name: "reload", Hidden: true,
		Usage: "make the service read its config again; systemctl reload runs this",
		Action: func(c *cli.Context) error {
			pid, err := strconv.Atoi(os.Getenv("MAINPID"))
			if err != nil || pid <= 1 {
				return invalid("run systemctl reload nodeinit instead")
			}
			if _, err := hostConfigOf(c).load(); err != nil {
				return err
			}
			return syscall.Kill(pid, syscall.SIGHUP)
		},
	}
}

func fingerprint(cfg state.Loaded) string {
	if cfg.Err != nil {
		return cfg.Err.Error()
	}
	return cfg.Hash()
}
