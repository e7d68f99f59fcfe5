package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"strings"
	"text/tabwriter"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/client"
)

// remote holds the flags of a command that calls a dispatcher.
type remote struct {
	server, output string
	credentials    credentials
}

func newRemote() *remote { return &remote{server: defaultServer, output: "text"} }

// serverFlags adds to more those that lead to the dispatcher.
func (r *remote) serverFlags(more ...cli.Flag) []cli.Flag {
	return append(append(more, textFlag("server", &r.server, "the dispatcher's gRPC `ADDR`")), r.credentials.flags()...)
}

func (r *remote) flags(more ...cli.Flag) []cli.Flag {
	return append(r.serverFlags(more...), choiceFlag("output", &r.output, []string{"text", "json"}, "the `FORMAT`", "o"))
}

// action is the action of a command that takes from least to most arguments.
func (r *remote) action(least, most int, run func(c *cli.Context, fleet *client.Client, args []string) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		args, err := arguments(c, c.Args().Slice(), least, most)
		if err != nil {
			return err
		}
		return r.call(func(fleet *client.Client) error { return run(c, fleet, args) })
	}
}

func (r *remote) call(run func(*client.Client) error) error {
	if _, _, err := net.SplitHostPort(r.server); err != nil {
		return usagef("--server is %q; write the dispatcher's gRPC address as HOST:PORT, such as %s", r.server, defaultServer)
	}
	options, err := r.credentials.dialOptions()
	if err != nil {
		return err
	}
	fleet, err := client.New(r.server, options...)
	if err != nil {
		return usage(err)
	}
	defer func() { _ = fleet.Close() }()
	err = run(fleet)
	return cmp.Or(r.credentials.explain(r.server, err), explainStatus(r.server, err))
}

// show prints value as JSON if that was asked for, and otherwise rows as a table.
func (r *remote) show(c *cli.Context, value any, rows ...[]any) error {
	if r.output == "json" {
		return printJSON(c.App.Writer, value)
	}
	table := tabwriter.NewWriter(c.App.Writer, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = oneLine(fmt.Sprint(cell))
		}
		_, _ = fmt.Fprintln(table, strings.TrimRight(strings.Join(cells, "\t"), "\t")) // Flush reports
	}
	return table.Flush()
}

func printJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
