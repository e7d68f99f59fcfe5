package roles

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/app/fleet"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
)

func keygenCommand() *cli.Command {
	return &cli.Command{
		Name:        "keygen",
		Category:    cmdline.RunFleet,
		Usage:       "make a key for --seal-keys",
		ArgsUsage:   "[FILE]",
		Description: cmdline.Help("It prints the key, or makes FILE with it. A FILE that exists is left as it is.", "fnfleet keygen seal-keys"),
		Action: func(c *cli.Context) error {
			args, err := cmdline.Arguments(c, c.Args().Slice(), 0, 1)
			if err != nil {
				return err
			}
			if len(args) == 0 {
				_, err := c.App.Writer.Write(seal.Generate())
				return err
			}
			created, err := seal.CreateFile(args[0])
			if err != nil {
				return cmdline.Usagef("cannot make the key file: %w; name a file in a folder that you may write to", err)
			}
			if !created {
				_, _ = fmt.Fprintln(c.App.ErrWriter, cmdline.OneLine(args[0]), "exists, and is left as it is")
			}
			return nil
		},
	}
}

func (r *role) checkKeys() error {
	if inSecret, err := cmdline.CheckSecret("--seal-keys", r.SealKeys); inSecret || r.SealKeys == "" {
		return err
	}
	_, err := fleet.OpenKeyFile(r.SealKeys)
	switch _, unreadable := errors.AsType[*fs.PathError](err); {
	case unreadable && seal.IsKeyFile([]byte(r.SealKeys)):
		return cmdline.Usagef("--seal-keys is a key itself; save it in a file, and name that")
	case unreadable:
		return cmdline.Usagef("--seal-keys: %w; name the fleet's key file, or make the first with fnfleet keygen FILE", err)
	case err != nil:
		return cmdline.Usagef("--seal-keys %s: %w", r.SealKeys, err)
	}
	return nil
}
