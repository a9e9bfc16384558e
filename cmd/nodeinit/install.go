package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/service"
)

const (
	// binaryInImage is where install --root puts the binary.
	binaryInImage = "/usr/local/bin/nodeinit"
	// systemdTimeout is above the 90 s for which another program's generator can stall a reload.
	systemdTimeout = 2 * time.Minute
)

func installCommand() *cli.Command {
	return &cli.Command{
		Name:  "install",
		Usage: "install nodeinit's unit, and the generator that hooks kubelet's",
		Description: "A later install keeps --config and --require-config unless they are given again.\n" +
			"To go back to the defaults, give --config " + config.DefaultPath + " --require-config=false.",
		Flags: []cli.Flag{
			pathFlag("root", "install, binary included, into the image at `DIR`", ""),
			&cli.BoolFlag{Name: "start", Usage: "also enqueue the service's start, and return", DisableDefaultText: true},
			requireConfigFlag(),
		},
		Action: func(c *cli.Context) error {
			defer catchSignals(c)()
			if root := c.String("root"); root != "" && filepath.Clean(root) != "/" {
				return installInImage(c, root)
			}
			return installHere(c)
		},
	}
}

// installation keeps each flag of the one that is below root, unless it is given again.
func installation(c *cli.Context, root string) (service.Installation, error) {
	in, _, _ := service.Installed(root) // A unit that cannot be read has none to keep, and this replaces it.
	if c.IsSet("require-config") {
		in.RequireConfig = c.Bool("require-config")
	}
	var err error
	if path := namedConfig(c); path != "" {
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
			return in, invalid("--config %s is not a regular file, and the service must read it again; save the config in one", path)
		}
		if in.Config, err = filepath.Abs(path); err != nil {
			return in, err
		}
	}
	in.Binary, err = os.Executable()
	return in, err
}

func installInImage(c *cli.Context, root string) error {
	if c.Bool("start") {
		return invalid("--start cannot go with --root: an image is not running")
	}
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		return invalid("--root %s is not a folder", root)
	}
	in, err := installation(c, root)
	if err != nil {
		return err
	}
	binary, err := os.ReadFile(in.Binary)
	if err != nil {
		return err
	}
	in.Binary = binaryInImage
	if err := service.InstallBinary(root, in.Binary, binary); err != nil {
		return err
	}
	if _, err := service.Install(root, in); err != nil {
		return err
	}
	fmt.Fprintf(c.App.Writer, "Installed %s and %s in %s.\n", in.Binary, service.Unit, root)
	return nil
}

func installHere(c *cli.Context) error {
	if err := needRoot(); err != nil {
		return err
	}
	in, err := installation(c, "/")
	if err != nil {
		return err
	}
	// A bad config must not stop the installation: the node would then join unheld.
	cfg, configErr := installedConfig(in).load()
	if configErr == nil {
		if err := checkHookable(cfg.Kubelet.Unit, in); err != nil {
			return err
		}
	}
	changed, err := service.Install("/", in)
	if err != nil {
		return err
	}
	if err := activate(c, changed); err != nil {
		return err
	}
	fmt.Fprintf(c.App.Writer, "Installed %s.\n", service.Unit)
	if configErr != nil {
		fmt.Fprintf(c.App.ErrWriter, "Warning: a new node is held until its config can be read: %v\n", configErr)
	}
	return nil
}

// checkHookable refuses a kubelet unit that cannot be hooked. One that is yet to be written is fine.
func checkHookable(unit string, in service.Installation) error {
	file, err := service.ReadUnit("/", unit)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, service.ErrMasked) {
		return nil
	}
	if err == nil {
		_, err = service.DropIn(file, in)
	}
	return err
}

// activate tells systemd of the installation. In a chroot there is none to tell.
func activate(c *cli.Context, changed bool) error {
	if !service.Booted() {
		if c.Bool("start") {
			return errors.New("cannot start nodeinit: systemd is not running here")
		}
		return nil
	}
	ctx, cancel := context.WithTimeout(c.Context, systemdTimeout)
	defer cancel()
	systemd, err := service.Connect(ctx)
	if err != nil {
		return err
	}
	defer systemd.Close()
	unit, err := systemd.State(ctx, service.Unit)
	if err != nil {
		return err
	}
	// systemd refuses a reload while /run is nearly full. The service is then needed all the more, to hold the node.
	if changed || !unit.Loaded || unit.NeedsReload {
		err = systemd.Reload(ctx)
	}
	switch {
	case !c.Bool("start"):
		return err
	case unit.MainPID != 0 && (changed || !runsThisBinary(unit.MainPID)):
		return errors.Join(err, systemd.Restart(ctx, service.Unit))
	}
	return errors.Join(err, systemd.Start(ctx, service.Unit))
}

func runsThisBinary(pid int) bool {
	theirs, theirErr := os.Stat(fmt.Sprintf("/proc/%d/exe", pid))
	ours, ourErr := os.Stat("/proc/self/exe")
	return theirErr == nil && ourErr == nil && os.SameFile(theirs, ours)
}

// installForThisBoot gives a run by hand its hook, and a service to lift any taint that the hook sets later.
func installForThisBoot(c *cli.Context, systemd *service.Manager) error {
	if _, installed, err := service.Installed("/"); err != nil || installed {
		return err
	}
	in, err := installation(c, "/")
	if err != nil {
		return err
	}
	in.ThisBoot = true
	if _, err := service.Install("/", in); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.Context, systemdTimeout)
	defer cancel()
	fmt.Fprintln(c.App.ErrWriter, "nodeinit is not installed here: installing it for this boot only.")
	return systemd.Reload(ctx)
}
