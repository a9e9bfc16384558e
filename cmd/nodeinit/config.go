package main

import (
	"errors"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/invalid"
	"github.com/nodeinit/nodeinit/internal/plain"
	"github.com/nodeinit/nodeinit/internal/userdata"
)

// The commands here need only a config file.

// validation is the JSON that validate prints.
type validation struct {
	File     string           `json:"file"`
	Valid    bool             `json:"valid"`
	Problems []config.Problem `json:"problems"`
}

func validateCommand() *cli.Command {
	return &cli.Command{
		Name:  "validate",
		Usage: "check a config, without touching the host",
		Description: described("Every mistake is reported, with its line and key. The exit status is then 2.",
			example{"Check a file", "nodeinit validate --config config.yaml"},
			example{"List its mistakes for a program", "nodeinit validate --config config.yaml -o json"}),
		Flags: []cli.Flag{outputFlag()},
		Action: func(c *cli.Context) error {
			file := configOf(c)
			_, written, loadErr := file.Load()
			result := validation{File: file.Path, Valid: loadErr == nil, Problems: []config.Problem{}}
			text := plain.Text(file.Path) + " is valid.\n"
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

func schemaCommand() *cli.Command {
	return &cli.Command{
		Name:  "schema",
		Usage: "print a JSON Schema of the config, for editors",
		Description: described("It knows the keys, their types, choices and defaults. Only validate knows every rule.",
			example{"Save the schema beside your configs", "nodeinit schema > nodeinit.schema.json"}),
		Action: func(c *cli.Context) error { return done(c, nil, config.Schema) },
	}
}

func cloudInitCommand() *cli.Command {
	return &cli.Command{
		Name:  "cloud-init",
		Usage: "print user data that writes the config, and installs and starts nodeinit",
		Description: described("The config is validated, and reaches the node byte for byte. Add what joins the node at the\n"+
			"end of runcmd: it runs even if nodeinit cannot be fetched. The result is at most 16 KB.",
			example{"For an image that has nodeinit", "nodeinit cloud-init --config config.yaml > user-data"},
			example{"For one that lacks it", "nodeinit cloud-init --config config.yaml --binary-url https://files.example/nodeinit --sha256 $SUM"},
			example{"For an EKS launch template", "nodeinit cloud-init --config config.yaml --mime"}),
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "binary-url", Usage: "have the node download nodeinit from `URL`", DefaultText: "its image has nodeinit"},
			&cli.StringFlag{Name: "sha256", Usage: "install the download only if its SHA-256 is `HEX`"},
			switchFlag("mime", "print MIME multipart that merges with other parts, as EKS AL2023 needs"),
		},
		Action: func(c *cli.Context) (err error) {
			options := userdata.Options{MIME: c.Bool("mime")}
			if c.IsSet("binary-url") != c.IsSet("sha256") {
				return invalid.Errorf("--binary-url and --sha256 go together; give both or neither")
			} else if c.IsSet("binary-url") {
				options.Binary = &userdata.Binary{URL: c.String("binary-url"), SHA256: c.String("sha256")}
			}
			if _, options.Config, err = configOf(c).Load(); err != nil {
				return err
			}
			text, err := userdata.Render(options)
			return done(c, invalid.Input(err), string(text))
		},
	}
}
