package main

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/internal/fleet"
	"github.com/fnfleet/fnfleet/internal/seal"
)

func keygenCommand() *cli.Command {
	return &cli.Command{
		Name:        "keygen",
		Category:    "Run a fleet",
		Usage:       "make a key for --seal-keys",
		ArgsUsage:   "[FILE]",
		Description: "It prints the key, or makes FILE with it. A FILE that exists is left as it is.\n\nExample: fnfleet keygen seal-keys",
		Action: func(c *cli.Context) error {
			args, err := arguments(c, c.Args().Slice(), 0, 1)
			if err != nil {
				return err
			}
			if len(args) == 0 {
				_, err := c.App.Writer.Write(seal.Generate())
				return err
			}
			created, err := seal.CreateFile(args[0])
			if err != nil {
				return usagef("cannot make the key file: %w; name a file in a folder that you may write to", err)
			}
			if !created {
				_, _ = fmt.Fprintln(c.App.ErrWriter, oneLine(args[0]), "exists, and is left as it is")
			}
			return nil
		},
	}
}

func (r *role) checkKeys() error {
	if inSecret, err := checkSecret("--seal-keys", r.SealKeys); inSecret || r.SealKeys == "" {
		return err
	}
	_, err := fleet.OpenKeyFile(r.SealKeys)
	switch _, unreadable := errors.AsType[*fs.PathError](err); {
	case unreadable && seal.IsKeyFile([]byte(r.SealKeys)):
		return usagef("--seal-keys is a key itself; save it in a file, and name that")
	case unreadable:
		return usagef("--seal-keys: %w; name the fleet's key file, or make the first with fnfleet keygen FILE", err)
	case err != nil:
		return usagef("--seal-keys %s: %w", r.SealKeys, err)
	}
	return nil
}
