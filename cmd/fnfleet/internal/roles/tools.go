package roles

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/server/access"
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
				return cmdline.Usagef("cannot make the key file: %w", err).WithFix("name a file in a folder that you may write to")
			}
			if !created {
				_, _ = fmt.Fprintln(c.App.ErrWriter, cmdline.OneLine(args[0]), "exists, and is left as it is")
			}
			return nil
		},
	}
}

func tokenCommand() *cli.Command {
	var functions []string
	role := access.RoleCall
	return &cli.Command{
		Name:      "token",
		Category:  cmdline.RunFleet,
		Usage:     "make a caller's token, and print its lines for --access",
		ArgsUsage: "NAME FILE",
		Description: cmdline.Help("The token goes into FILE, and the lines have only its hash. A FILE that exists keeps its token.",
			"fnfleet token shop shop.token --function 'shop-*' >>access.yaml"),
		Flags: []cli.Flag{
			cmdline.Choice("role", &role, []string{access.RoleRead, access.RoleCall, access.RoleAdminister}, "the caller's `ROLE`"),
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
					return cmdline.Usagef("cannot make the token's file: %w", err).WithFix("name a file in a folder that you may write to")
				}
			}
			_, err = c.App.Writer.Write(lines)
			return err
		},
	}
}

func probeCommand() *cli.Command {
	address, certificates := cmdline.DefaultHTTP, ""
	return &cli.Command{
		Name:        "probe",
		Category:    cmdline.RunFleet,
		Usage:       "exit with 0 if a role is ready",
		Description: cmdline.Help("It is a health check for an image that has no shell.", "fnfleet probe --http "+cmdline.DefaultHTTP),
		Flags: []cli.Flag{
			cmdline.Text("http", &address, "the `ADDR` on which the role serves HTTP"),
			cmdline.Text("tls", &certificates, "the role's own `VALUE`; with any, the probe uses TLS"),
		},
		Action: func(c *cli.Context) error {
			ctx, cancel := context.WithTimeout(c.Context, 3*time.Second)
			defer cancel()
			req, err := http.NewRequestWithContext(ctx, http.MethodGet, scheme(certificates)+address+"/readyz", nil)
			if err != nil {
				return cmdline.Usagef("--http is %q", address).WithFix("write HOST:PORT, such as %s", cmdline.DefaultHTTP)
			}
			// Like the kubelet's probe, this one uses no proxy and trusts any certificate.
			transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}} //nolint:gosec // it sends no secret
			resp, err := transport.RoundTrip(req)
			if err != nil {
				return fmt.Errorf("no role answers at %s: %w", address, err)
			}
			defer func() { _ = resp.Body.Close() }()
			if resp.StatusCode == http.StatusBadRequest && certificates == "" {
				return cmdline.Usagef("the role at %s serves TLS", address).WithFix("give the probe its --tls")
			}
			if resp.StatusCode != http.StatusOK {
				cause, _ := io.ReadAll(io.LimitReader(resp.Body, 1000))
				return fmt.Errorf("the role at %s is not ready: %s", address, cause)
			}
			return nil
		},
	}
}
