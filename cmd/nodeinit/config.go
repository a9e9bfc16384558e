package main

import (
	"errors"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/cli/userdata"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/input"
)

// The commands here need only a config file.

// validation is the JSON that validate prints.
type validation struct {
	File     string           `json:"file"`
	Valid    bool             `json:"valid"`
	Problems []config.Problem `json:"problems"`
	// ConfigHash is what nodeinit nodes shows for a node with this config.
	ConfigHash string `json:"configHash,omitempty"`
}

func validateCommand() *cli.Command {
	return &cli.Command{
		Name: "validate", ArgsUsage: "[FILE]",
		Usage: "check a config and print its hash, without touching the host",
		Description: described("Every mistake is reported, with its line and key. The exit status is then 2. FILE stands for --config,\n"+
			"unless both are given with --cluster-config: FILE is then put over the other, as a node would do.",
			example{"Check a file", "nodeinit validate --config config.yaml"},
			example{"List its mistakes for a program", "nodeinit validate --config config.yaml -o json"},
			example{"Check one for the ConfigMap, on the nodes that have node.yaml", "nodeinit validate --config node.yaml --cluster-config cluster.yaml"}),
		Flags: []cli.Flag{outputFlag(), switchFlag("cluster-config", "also refuse what may not come from the cluster")},
		Action: func(c *cli.Context) error {
			if c.NArg() > 1 || c.NArg() == 1 && (c.Args().First() == "" || namedConfig(c) != "" && !c.Bool("cluster-config")) {
				return input.Invalidf("validate takes one file; see %s --help", c.Command.HelpName)
			}
			file, cfg, written, loadErr := validated(c)
			result := validation{File: file.Path, Valid: loadErr == nil, Problems: []config.Problem{}}
			if loadErr == nil {
				result.ConfigHash = cfg.Hash()
			}
			text := input.Plain(file.Path) + " is valid. The config's hash is " + result.ConfigHash + ".\n"
			if mistakes, ok := errors.AsType[*config.Error](loadErr); ok {
				text, result.Problems = "", mistakes.Problems
			} else if loadErr != nil {
				text, result.Problems = "", []config.Problem{{Message: loadErr.Error()}}
			} else if written == nil {
				text = "There is no " + file.Path + ", so the defaults apply.\n"
			}
			return errors.Join(output(c, result, text), loadErr)
		},
	}
}

// validated loads the config that validate was given. It returns the last file that it read, and the resulting config.
func validated(c *cli.Context) (file config.File, cfg config.Config, written []byte, err error) {
	file, under := configOf(c), config.Default()
	if c.Args().Present() && namedConfig(c) != "" {
		if under, _, err = file.Load(); err != nil {
			return file, cfg, nil, err
		}
	}
	if c.Args().Present() {
		file = config.FileAt(c.Args().First(), true)
	}
	if !c.Bool("cluster-config") {
		cfg, written, err = file.Load()
		return file, cfg, written, err
	}
	file.Required = true
	// A mistake in the file is ignored here, because ParseCluster reports it below, together with the mistakes that only a
	// cluster config can have.
	if _, written, err = file.Load(); written == nil {
		return file, cfg, nil, err
	}
	cluster, err := config.ParseCluster(file.Path, written)
	if err == nil {
		cfg, err = cluster.Over(under)
	}
	return file, cfg, written, input.Invalid(err)
}

func schemaCommand() *cli.Command {
	return &cli.Command{
		Name:  "schema",
		Usage: "print a JSON Schema of the config, for editors",
		Description: described("It knows the keys, their types, choices and defaults. Only validate knows every rule.",
			example{"Save the schema beside your configs", "nodeinit schema > nodeinit.schema.json"}),
		Action: func(c *cli.Context) error { return printIfOK(c, nil, config.Schema) },
	}
}

func cloudInitCommand() *cli.Command {
	return &cli.Command{
		Name:  "cloud-init",
		Usage: "print user data that writes the config, and installs and starts nodeinit",
		Description: described("The config is validated, and reaches the node byte for byte. The node joins even if nodeinit cannot be\n"+
			"downloaded, at most 30 s later. The result is at most 16 KB, and passes through Terraform's templatefile.",
			example{"For an image that has nodeinit; add the join at the end", "nodeinit cloud-init --config config.yaml > user-data"},
			example{"For one that lacks it", "nodeinit cloud-init --config config.yaml --binary-url https://files.example/nodeinit --sha256 $SUM"},
			example{"For EKS or Karpenter, with both architectures", "nodeinit cloud-init --format mime --binary-url amd64=$URL1 --sha256 amd64=$SUM1 --binary-url arm64=$URL2 --sha256 arm64=$SUM2"}),
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "format", Value: string(userdata.CloudConfig), Usage: "print as `FORMAT`: cloud-config, mime, shell or ignition"},
			&cli.StringSliceFlag{Name: "binary-url", Usage: "have the node download nodeinit from `[ARCH=]URL`; ARCH is amd64 or arm64", DefaultText: "its image has nodeinit", KeepSpace: true},
			&cli.StringSliceFlag{Name: "sha256", Usage: "install the download only if its SHA-256 is `[ARCH=]HEX`"},
			pathFlag("binary-path", "the `PATH` of nodeinit on the node", userdata.DefaultPath+"; for ignition, /opt/bin/nodeinit"),
		},
		Action: func(c *cli.Context) (err error) {
			options := userdata.Options{Format: userdata.Format(c.String("format")), Path: c.String("binary-path")}
			if options.Binaries, err = userdata.ParseBinaries(c.StringSlice("binary-url"), c.StringSlice("sha256")); err != nil {
				return input.Invalid(err)
			}
			cfg, written, err := configOf(c).Load()
			if err != nil {
				return err
			}
			options.Config, options.KubeletUnit = written, cfg.Kubelet.Unit
			text, err := userdata.Render(options)
			return printIfOK(c, input.Invalid(err), string(text))
		},
	}
}
