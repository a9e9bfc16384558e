package main

import (
	"context"
	"log/slog"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/state"
	"github.com/nodeinit/nodeinit/internal/wake"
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

// nodeIsWorking never blocks.
func (w *configWatch) nodeIsWorking() {
	wake.Signal(w.working)
}

// follow offers each new config to take. It returns when one is refused, or ctx ends.
func (w *configWatch) follow(ctx context.Context, reloads <-chan os.Signal, take func(state.Loaded) bool) {
	running := fingerprint(w.current)
	reread, last := time.Tick(rereadEvery), running
	for {
		var reload bool
		select {
		case <-reread:
		case <-reloads:
			reload = true
		case <-w.working:
			if w.current.Err == nil {
				reread = nil
			}
			continue
		case <-ctx.Done():
			return
		}
		var cfg state.Loaded
		cfg.Config, cfg.Text, cfg.Err = w.file.loadText()
		now := fingerprint(cfg)
		switch settled := reload || now == last; {
		case reload && cfg.Err != nil:
			w.log.Warn("the config is not reloaded", "err", cfg.Err)
		case settled && now != running:
			w.log.Info("the config has changed", "path", w.file.path)
			if !take(cfg) {
				return
			}
			running = now
		}
		last = now
	}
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
