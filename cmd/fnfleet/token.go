package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/internal/access"
)

func tokenCommand() *cli.Command {
	var functions []string
	role := access.RoleCall
	return &cli.Command{
		Name:      "token",
		Category:  "Run a fleet",
		Usage:     "make a caller's token, and print its lines for --access",
		ArgsUsage: "NAME FILE",
		Description: "The token goes into FILE, and the lines have only its hash. A FILE that exists keeps its token.\n\n" +
			"Example: fnfleet token shop shop.token --function 'shop-*' >>access.yaml",
		Flags: []cli.Flag{
			choiceFlag("role", &role, []string{access.RoleCall, access.RoleAdminister}, "the caller's `ROLE`"),
			listFlag("function", &functions, "limit the caller to the functions and images that match a `PATTERN`, in which * is any text"),
		},
		Action: func(c *cli.Context) error {
			args, err := arguments(c, c.Args().Slice(), 2, 2)
			if err != nil {
				return err
			}
			name, path := args[0], args[1]
			token, err := readTokenFile(path)
			absent := errors.Is(err, fs.ErrNotExist)
			if absent {
				token = access.NewToken()
			} else if err != nil {
				return usage(err)
			}
			lines, err := access.Entry(name, role, functions, token)
			if err != nil {
				return usage(err)
			}
			// With no line end, so that the file's hash is the token's.
			if absent {
				if err := os.WriteFile(path, []byte(token), 0o600); err != nil {
					return usagef("cannot make the token's file: %w; name a file in a folder that you may write to", err)
				}
			}
			_, err = c.App.Writer.Write(lines)
			return err
		},
	}
}

func readTokenFile(path string) (string, error) {
	file, err := os.ReadFile(path) //nolint:gosec // the user names it
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		return "", fmt.Errorf("%s: %w; name a file that holds a token", showPath(path), unreadable.Err)
	}
	token, err := access.ParseToken(file)
	if err != nil {
		return "", fmt.Errorf("what %s holds %w", path, err)
	}
	return token, nil
}

// showPath does not repeat a token that was given in place of a file.
func showPath(path string) string {
	if strings.Contains(path, access.TokenPrefix) {
		return access.Redact(path)
	}
	return path
}
