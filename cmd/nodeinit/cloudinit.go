package main

import (
	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/userdata"
)

func cloudInitCommand() *cli.Command {
	return &cli.Command{
		Name:  "cloud-init",
		Usage: "print user data that writes the config, and installs and starts nodeinit",
		Description: "The config is validated, and reaches the node byte for byte. Add what joins the node at the\n" +
			"end of runcmd: it runs even if nodeinit cannot be fetched. The result is at most 16 KB.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "binary-url", Usage: "have the node download nodeinit from `URL`", DefaultText: "its image has nodeinit"},
			&cli.StringFlag{Name: "sha256", Usage: "install the download only if its SHA-256 is `HEX`"},
			&cli.BoolFlag{Name: "mime", Usage: "print MIME multipart that merges with other parts, as EKS AL2023 needs", DisableDefaultText: true},
		},
		Action: printUserData,
	}
}

func printUserData(c *cli.Context) (err error) {
	options := userdata.Options{MIME: c.Bool("mime")}
	if c.IsSet("binary-url") != c.IsSet("sha256") {
		return invalid("--binary-url and --sha256 go together; give both or neither")
	}
	if c.IsSet("binary-url") {
		options.Binary = &userdata.Binary{URL: c.String("binary-url"), SHA256: c.String("sha256")}
	}
	if _, options.Config, err = configOf(c).loadText(); err != nil {
		return err
	}
	text, err := userdata.Render(options)
	if err != nil {
		return invalidError{err}
	}
	_, err = c.App.Writer.Write(text)
	return err
}
