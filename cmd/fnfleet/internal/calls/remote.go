package calls

import (
	"cmp"
	"net"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/client"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
)

// remote holds the flags of a command that calls a dispatcher.
type remote struct {
	server      string
	output      cmdline.Output
	credentials credentials
}

func newRemote() *remote { return &remote{server: cmdline.DefaultServer} }

// serverFlags adds to more those that lead to the dispatcher.
func (r *remote) serverFlags(more ...cli.Flag) []cli.Flag {
	return append(append(more, cmdline.Text("server", &r.server, "the dispatcher's gRPC `ADDR`")), r.credentials.flags()...)
}

func (r *remote) flags(more ...cli.Flag) []cli.Flag {
	return append(r.serverFlags(more...), r.output.Flag())
}

// action is the action of a command that takes from least to most arguments.
func (r *remote) action(least, most int, run func(c *cli.Context, fleet *client.Client, args []string) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		args, err := cmdline.Arguments(c, c.Args().Slice(), least, most)
		if err != nil {
			return err
		}
		return r.call(func(fleet *client.Client) error { return run(c, fleet, args) })
	}
}

func (r *remote) call(run func(*client.Client) error) error {
	if _, _, err := net.SplitHostPort(r.server); err != nil {
		return cmdline.Usagef("--server is %q; write the dispatcher's gRPC address as HOST:PORT, such as %s", r.server, cmdline.DefaultServer)
	}
	options, err := r.credentials.dialOptions()
	if err != nil {
		return err
	}
	fleet, err := client.New(r.server, options...)
	if err != nil {
		return cmdline.Usage(err)
	}
	defer func() { _ = fleet.Close() }()
	err = run(fleet)
	return cmp.Or(r.credentials.explain(r.server, err), explainStatus(r.server, err))
}
