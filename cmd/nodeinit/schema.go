package main

import (
	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/config"
)

func schemaCommand() *cli.Command {
	return &cli.Command{
		Name:        "schema",
		Usage:       "print a JSON Schema of the config, for editors",
		Description: "It knows the keys, their types, choices and defaults. Only validate knows every rule.",
		Action: func(c *cli.Context) error {
			schema, err := config.Schema()
			if err != nil {
				return err
			}
			_, err = c.App.Writer.Write(schema)
			return err
		},
	}
}
