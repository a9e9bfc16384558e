package main

import (
	"cmp"
	"fmt"
	"path/filepath"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/cli/install"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/systemd"
	"github.com/nodeinit/nodeinit/internal/input"
)

func installCommand() *cli.Command {
	return &cli.Command{
		Name:  "install",
		Usage: "install and enable nodeinit's unit, and the generator that hooks kubelet's",
		Description: described("A later install keeps --config and --require-config unless they are given again.\n"+
			"To go back to the defaults, give --config "+config.DefaultPath+" --require-config=false.",
			example{"In user data, before whatever starts kubelet; also after replacing the binary", "nodeinit install --start"},
			example{"From a download, where /usr is read-only", "./nodeinit install --start --binary-path /opt/bin/nodeinit"},
			example{"Into a mounted image, whose nodes are held until user data gives them a config", "nodeinit install --root /mnt/image --require-config"}),
		Flags: []cli.Flag{
			pathFlag("root", "install into the image at `DIR`, with a copy of the binary", ""),
			pathFlag("binary-path", "copy the binary to `PATH`, and have systemd run that", "where it is; with --root, "+install.BinaryInImage),
			switchFlag("start", "also start the service without waiting for it, or restart one that runs another binary"),
			requireConfigFlag(),
		},
		Action: func(c *cli.Context) error {
			switch root := c.String("root"); {
			case root == "" || filepath.Clean(root) == "/":
				return asRoot(func(c *cli.Context, m host.Machine) error {
					return printIfOK(c, install.OnMachine(c.Context, m, installFlags(c), c.Bool("start")), "Installed "+systemd.Unit+".\n")
				})(c)
			case c.Bool("start"):
				return input.Invalidf("--start cannot go with --root: an image is not running")
			default:
				defer catchSignals(c)()
				return printIfOK(c, install.InImage(root, installFlags(c)), fmt.Sprintf("Installed %s and %s in %s.\n", cmp.Or(c.String("binary-path"), install.BinaryInImage), systemd.Unit, root))
			}
		},
	}
}

func installFlags(c *cli.Context) install.Flags {
	flags := install.Flags{Config: namedConfig(c), Binary: c.String("binary-path")}
	if c.IsSet("require-config") {
		flags.RequireConfig = new(c.Bool("require-config"))
	}
	return flags
}

func uninstallCommand() *cli.Command {
	return &cli.Command{
		Name:  "uninstall",
		Usage: "restore maxPods, remove nodeinit's taints, conditions, labels and Leases, and then its unit and state",
		Description: described("The binary and the config stay. If the changes to the Node cannot be undone, so does all the rest.",
			example{"Leave the node as if nodeinit had never run", "nodeinit uninstall"},
			example{"On a node whose cluster is gone", "nodeinit uninstall --force --timeout 5s"}),
		Flags: []cli.Flag{
			&cli.DurationFlag{
				Name: "timeout", Value: time.Minute, Usage: "how long to try to undo the changes to the Node",
				Action: func(_ *cli.Context, timeout time.Duration) error {
					if timeout <= 0 {
						return input.Invalidf("--timeout %s leaves no time; give one such as 30s", timeout)
					}
					return nil
				},
			},
			switchFlag("force", "uninstall even if that fails, which may leave a taint on the Node"),
		},
		Action: asRoot(func(c *cli.Context, m host.Machine) error {
			return printIfOK(c, install.Uninstall(c.Context, m, c.Duration("timeout"), c.Bool("force")), "Uninstalled.\n")
		}),
	}
}
