package main

import (
	"context"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/kubelet"
	"github.com/nodeinit/nodeinit/internal/service"
)

// generatorTimeout is short because systemd does nothing else while a generator runs.
const generatorTimeout = 5 * time.Second

func kubeletArgsCommand() *cli.Command {
	return &cli.Command{
		Name: "kubelet-args", Hidden: true, ArgsUsage: "-- KUBELET [ARGUMENT]...",
		Usage: "write the arguments to add to kubelet's; its unit runs this before each start",
		Flags: []cli.Flag{requireConfigFlag()},
		Action: func(c *cli.Context) error {
			if !c.Args().Present() {
				return invalid("kubelet-args needs kubelet's command line, after --")
			}
			store, err := host.Store()
			if err != nil {
				return err
			}
			file := configOf(c)
			return host.Hook{
				Store: store, Config: store.LoadConfig(file.path, file.required), Log: newLogger(c),
				LoopRuns: func() bool { status, _ := readStatus(store); return status.Running },
				// The hook has kubelet's environment.
				SetPodCapacity: func(ctx context.Context, s kubelet.Settings, pods int) error {
					return nodeClient(kubelet.Process{Settings: s}).SetPodCapacity(ctx, pods)
				},
			}.Run(c.Context, c.Args().Slice())
		},
	}
}

func generatorCommand() *cli.Command {
	return &cli.Command{
		Name: "generator", Hidden: true, ArgsUsage: "DIR [EARLY-DIR LATE-DIR]",
		Usage: "write the drop-in for kubelet's unit; systemd runs this at each reload",
		Action: func(c *cli.Context) error {
			if !c.Args().Present() {
				return invalid("the generator needs a folder to write to")
			}
			done := make(chan error, 1)
			go func() { done <- generate(c.Args().First()) }()
			select {
			case err := <-done:
				return err
			case <-time.After(generatorTimeout):
				return fmt.Errorf("cannot read the config and kubelet's unit within %s", generatorTimeout)
			}
		},
	}
}

func generate(dir string) error {
	in, installed, err := service.Installed("/")
	if err != nil || !installed {
		return err
	}
	store, err := host.Store()
	if err != nil {
		return err
	}
	file := installedConfig(in)
	return service.Generate("/", dir, store.LoadConfig(file.path, file.required).Kubelet.Unit, in)
}
