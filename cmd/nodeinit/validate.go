package main

import (
	"errors"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/plain"
)

// validation is the JSON that validate prints.
type validation struct {
	File     string           `json:"file"`
	Valid    bool             `json:"valid"`
	Problems []config.Problem `json:"problems"`
}

func validateCommand() *cli.Command {
	return &cli.Command{
		Name:        "validate",
		Usage:       "check a config, without touching the host",
		Description: "Every mistake is reported, with its line and key. The exit status is then 2.",
		Flags:       []cli.Flag{outputFlag()},
		Action: func(c *cli.Context) error {
			file := configOf(c)
			_, written, loadErr := file.loadText()
			result := validation{File: file.path, Valid: loadErr == nil, Problems: []config.Problem{}}
			text := plain.Text(file.path) + " is valid.\n"
			if mistakes, ok := errors.AsType[*config.Error](loadErr); ok {
				text, result.Problems = "", mistakes.Problems
			} else if loadErr != nil {
				text, result.Problems = "", []config.Problem{{Message: loadErr.Error()}}
			} else if written == nil {
				text = "There is no " + file.path + ", so the defaults apply.\n"
			}
			return errors.Join(output(c, result, text), loadErr)
		},
	}
}
