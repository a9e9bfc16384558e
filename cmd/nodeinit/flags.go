package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/service"
)

// configFile is where a configuration comes from.
type configFile struct {
	path string
	// required makes a missing file an error, not the defaults.
	required bool
}

func (f configFile) load() (config.Config, error) {
	cfg, _, err := f.loadText()
	return cfg, err
}

// loadText also returns the file as it is written, or nil if there is none.
func (f configFile) loadText() (config.Config, []byte, error) {
	cfg, text, err := config.LoadText(f.path, f.required)
	if err != nil {
		return cfg, nil, invalidError{err}
	}
	return cfg, text, nil
}

// namedConfig returns --config, given before or after the command, or "".
func namedConfig(c *cli.Context) string {
	for _, context := range c.Lineage() {
		if path := context.String("config"); path != "" {
			return path
		}
	}
	return ""
}

// configOf goes by the command line alone. A file that was named must exist: a
// mistyped path would otherwise pass for a config with no checks.
func configOf(c *cli.Context) configFile {
	path := cmp.Or(namedConfig(c), config.DefaultPath)
	return configFile{path: path, required: path != config.DefaultPath || c.Bool("require-config")}
}

func installedConfig(in service.Installation) configFile {
	path := cmp.Or(in.Config, config.DefaultPath)
	return configFile{path: path, required: path != config.DefaultPath || in.RequireConfig}
}

// hostConfigOf is for commands that act on this node: unless told otherwise, they read what the service reads.
func hostConfigOf(c *cli.Context) configFile {
	if namedConfig(c) == "" {
		if in, installed, err := service.Installed("/"); err == nil && installed {
			in.RequireConfig = in.RequireConfig || c.Bool("require-config")
			return installedConfig(in)
		}
	}
	return configOf(c)
}

// pathFlag refuses an empty path, as from a script's unset variable, which would otherwise stand for the default.
func pathFlag(name, usage, defaultText string) cli.Flag {
	return &cli.StringFlag{
		Name: name, Usage: usage, DefaultText: defaultText, TakesFile: true,
		Action: func(_ *cli.Context, path string) error {
			if path == "" {
				return invalid("--%s is empty; give a path, or leave the flag out", name)
			}
			return nil
		},
	}
}

func requireConfigFlag() cli.Flag {
	return &cli.BoolFlag{Name: "require-config", Usage: "hold the node if there is no config file", DisableDefaultText: true}
}

func outputFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "output", Aliases: []string{"o"}, Value: "text", Usage: "print as `FORMAT`: text or json",
		Action: func(_ *cli.Context, format string) error {
			if format != "text" && format != "json" {
				return invalid("there is no output format %q; use text or json", format)
			}
			return nil
		},
	}
}

// output prints a result in the format that was asked for.
func output[T any](c *cli.Context, result T, text string) error {
	if c.String("output") != "json" {
		_, err := fmt.Fprint(c.App.Writer, text)
		return err
	}
	encoder := json.NewEncoder(c.App.Writer)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}

func newLogger(c *cli.Context) *slog.Logger {
	journal := os.Getenv("JOURNAL_STREAM") != ""
	return slog.New(slog.NewTextHandler(c.App.ErrWriter, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
			switch {
			case attr.Key != slog.TimeKey:
				return attr
			case journal:
				return slog.Attr{}
			}
			return slog.String(slog.TimeKey, attr.Value.Time().Format("15:04:05.000"))
		},
	}))
}

func needRoot() error {
	if os.Geteuid() != 0 {
		return errors.New("this command changes the node; run it as root")
	}
	return nil
}
