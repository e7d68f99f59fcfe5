package calls

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

func buildLogCommand() *cli.Command {
	r := newRemote()
	return &cli.Command{
		Name:        "build-log",
		Category:    cmdline.LookAtFleet,
		Usage:       "show where a function's source stands, and the log of its last build",
		ArgsUsage:   "FUNCTION",
		Description: cmdline.Help("", "fnfleet build-log hello"),
		Flags:       r.flags(),
		Action: r.action(1, 1, func(c *cli.Context, fleet *client.Client, args []string) error {
			resp, err := fleet.API().GetBuild(c.Context, &fnfleetv1.GetBuildRequest{Name: args[0]})
			if err != nil {
				return err
			}
			build := resp.GetBuild()
			if r.output.IsJSON() {
				return r.output.Show(c, view.BuildLog{Build: view.BuildOf(build), Log: string(resp.GetLog())})
			}
			state := build.GetPhase().Word() + atCommit(build.GetCommit())
			if build.GetError() != nil {
				state += ": " + view.BuildProblem(build)
			} else if build.GetJob() == "" && build.GetPhase() == fnfleetv1.BuildPhase_BUILD_PHASE_READY {
				state += ", with no build of its own"
			}
			_, _ = fmt.Fprintf(c.App.ErrWriter, "%s: %s\n", args[0], cmdline.OneLine(state))
			_, err = c.App.Writer.Write(resp.GetLog())
			return err
		}),
	}
}
