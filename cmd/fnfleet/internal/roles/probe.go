package roles

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
)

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
				return cmdline.Usagef("--http is %q; write HOST:PORT, such as %s", address, cmdline.DefaultHTTP)
			}
			transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}} //nolint:gosec // like the kubelet's, it sends no secret
			resp, err := transport.RoundTrip(req)                                                // through no proxy
			if err != nil {
				return fmt.Errorf("no role answers at %s: %w", address, err)
			}
			defer func() { _ = resp.Body.Close() }()
			if resp.StatusCode == http.StatusBadRequest && certificates == "" {
				return cmdline.Usagef("the role at %s serves TLS; give the probe its --tls", address)
			}
			if resp.StatusCode != http.StatusOK {
				cause, _ := io.ReadAll(io.LimitReader(resp.Body, 1000))
				return fmt.Errorf("the role at %s is not ready: %s", address, cause)
			}
			return nil
		},
	}
}
