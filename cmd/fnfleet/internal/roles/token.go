package roles

import (
	"errors"
	"io/fs"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/server/access"
)

func tokenCommand() *cli.Command {
	var functions []string
	role := access.RoleCall
	return &cli.Command{
		Name:        "token",
		Category:    cmdline.RunFleet,
		Usage:       "make a caller's token, and print its lines for --access",
		ArgsUsage:   "NAME FILE",
		Description: cmdline.Help("The token goes into FILE, and the lines have only its hash. A FILE that exists keeps its token.", "fnfleet token shop shop.token --function 'shop-*' >>access.yaml"),
		Flags: []cli.Flag{
			cmdline.Choice("role", &role, []string{access.RoleCall, access.RoleAdminister}, "the caller's `ROLE`"),
			cmdline.List("function", &functions, "limit the caller to the functions and images that match a `PATTERN`, in which * is any text"),
		},
		Action: func(c *cli.Context) error {
			args, err := cmdline.Arguments(c, c.Args().Slice(), 2, 2)
			if err != nil {
				return err
			}
			name, path := args[0], args[1]
			token, err := cmdline.ReadTokenFile(path)
			absent := errors.Is(err, fs.ErrNotExist)
			if absent {
				token = access.NewToken()
			} else if err != nil {
				return cmdline.Usage(err)
			}
			lines, err := access.Entry(name, role, functions, token)
			if err != nil {
				return cmdline.Usage(err)
			}
			// With no line end, so that the file's hash is the token's.
			if absent {
				if err := os.WriteFile(path, []byte(token), 0o600); err != nil {
					return cmdline.Usagef("cannot make the token's file: %w; name a file in a folder that you may write to", err)
				}
			}
			_, err = c.App.Writer.Write(lines)
			return err
		},
	}
}
