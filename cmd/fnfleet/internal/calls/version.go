package calls

import (
	"cmp"
	"runtime"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/platform/version"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

// versions is the JSON of "fnfleet version".
type versions struct {
	Version  string       `json:"version"`
	Go       string       `json:"go"`
	Platform string       `json:"platform"`
	Server   *view.Server `json:"server,omitempty"`
}

func versionCommand() *cli.Command {
	r := &remote{}
	return &cli.Command{
		Name:        "version",
		Usage:       "print this program's version, and with --server a dispatcher's",
		Description: cmdline.Help("", "fnfleet version --server "+cmdline.DefaultServer),
		Flags:       r.flags(),
		Action: func(c *cli.Context) error {
			_, err := cmdline.Arguments(c, c.Args().Slice(), 0, 0)
			if err != nil {
				return err
			}
			v := versions{Version: version.Get(), Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
			rows := [][]any{{"Version:", v.Version}, {"Go:", v.Go}, {"Platform:", v.Platform}}
			if r.server != "" {
				err = r.call(func(fleet *client.Client) error {
					resp, err := fleet.API().GetServer(c.Context, &fnfleetv1.GetServerRequest{})
					if err == nil {
						v.Server, rows = new(view.ServerOf(resp)), append(rows, []any{"Server:", resp.GetVersion()})
					}
					return err
				})
			}
			return cmp.Or(r.output.Show(c, v, rows...), err)
		},
	}
}
