package main

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/config"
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
	if options.Config, err = validBytes(configOf(c)); err != nil {
		return invalidError{err}
	}
	text, err := userdata.Render(options)
	if err != nil {
		return invalidError{err}
	}
	_, err = c.App.Writer.Write(text)
	return err
}

// validBytes returns the config as it is written, or nil if there is none. It reads once, since the file may be a pipe.
func validBytes(file configFile) ([]byte, error) {
	data, err := readSome(file.path)
	if err != nil {
		// load knows whether a missing file is a mistake, and how to say so.
		_, loadErr := file.load()
		if errors.Is(err, fs.ErrNotExist) {
			return nil, loadErr
		}
		return nil, cmp.Or(loadErr, err)
	}
	_, err = config.Parse(file.path, data)
	return data, err
}

// readSome stops well past the size that config.Parse refuses, and does not wait for a pipe to get a writer.
func readSome(path string) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, 8<<20))
}
