// Package calls holds the commands that call a fleet, and words their output and their errors for people. The commands that run a
// fleet are in package roles, and the JSON that scripts read is in package view.
package calls

import (
	"cmp"
	"net"
	"runtime"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/platform/tracing"
	"github.com/fnfleet/fnfleet/internal/platform/version"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

// Commands returns the commands that call a fleet, in the order of the help.
func Commands() []*cli.Command {
	commands := []*cli.Command{
		runCommand(), renderCommand(), submitCommand(), fireCommand(), resultCommand(), logsCommand(), inputCommand(), cancelCommand(),
		retryCommand(), deleteJobCommand(), callbackSecretCommand(),
		statusCommand(), functionsCommand(), jobsCommand(), describeCommand(), schedulesCommand(), podsCommand(), workersCommand(), buildLogCommand(),
		applyCommand(), deployCommand(), deleteCommand(), pauseCommand(), resumeCommand(), convertCommand(),
		revisionsCommand(), rollbackCommand(), promoteCommand(),
		doctorCommand(), versionCommand(),
	}
	for _, command := range commands {
		// Calls continue the trace of the program that runs this one, such as a step of a pipeline.
		command.Before = func(c *cli.Context) error {
			c.Context = tracing.FromEnvironment(c.Context)
			return nil
		}
	}
	return commands
}

// remote holds the flags of a command that calls a dispatcher.
type remote struct {
	server      string
	output      cmdline.Output
	credentials credentials
}

func newRemote() *remote { return &remote{server: cmdline.DefaultServer} }

// serverFlags returns a command's own flags, and those that say how to reach the dispatcher.
func (r *remote) serverFlags(more ...cli.Flag) []cli.Flag {
	return append(append(more, cmdline.Text("server", &r.server, "the dispatcher's gRPC `ADDR`")), r.credentials.flags()...)
}

// flags is [remote.serverFlags] with -o.
func (r *remote) flags(more ...cli.Flag) []cli.Flag {
	return append(r.serverFlags(more...), r.output.Flag())
}

// action checks that a command has from least to most arguments, and then runs it with a client.
func (r *remote) action(least, most int, run func(c *cli.Context, fleet *client.Client, args []string) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		args, err := cmdline.Arguments(c, c.Args().Slice(), least, most)
		if err != nil {
			return err
		}
		return r.call(func(fleet *client.Client) error { return run(c, fleet, args) })
	}
}

// call connects to the dispatcher for as long as run takes, and words the error of run for people.
func (r *remote) call(run func(*client.Client) error) error {
	if _, _, err := net.SplitHostPort(r.server); err != nil {
		return cmdline.Usagef("--server is %q", r.server).
			WithFix("write the dispatcher's gRPC address as HOST:PORT, such as %s", cmdline.DefaultServer)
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
	return r.explain(run(fleet))
}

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
						if resp.GetCaller() != "" {
							rows = append(rows, []any{"Caller:", resp.GetCaller() + ", with the role " + resp.GetRole()})
						}
					}
					return err
				})
			}
			return cmp.Or(r.output.Show(c, v, rows...), err)
		},
	}
}
