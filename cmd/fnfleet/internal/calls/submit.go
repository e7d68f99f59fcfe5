package calls

import (
	"math"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

func submitCommand() *cli.Command {
	b, r := &batch{}, newRemote()
	// FNFLEET_WAIT is for the commands that read a job. A script that has it set does not expect this one to wait.
	wait := cmdline.Bool("wait", &b.wait, "wait for the jobs to end, and fail if one does")
	wait.EnvVars = []string{"FNFLEET_SUBMIT_WAIT"}
	return &cli.Command{
		Name:      "submit",
		Category:  cmdline.RunFunctions,
		Usage:     "submit a job, or one for each of many files",
		ArgsUsage: "FUNCTION [DIR|FILE...] [-- key=value ...]",
		Description: cmdline.Help("The input is FILE, standard input, or the package in DIR as a ResourceList. For one, it prints the job's id.\n\n"+
			"Several paths, --wait or --output-dir make a batch, which prints a table and a summary. Run again, a batch resumes:\n"+
			"a file that is as it was keeps its job. Give a new --idempotency-key to run all anew.",
			"echo hello | fnfleet submit shout --delay 1m", "fnfleet submit shout notes/*.txt --output-dir loud"),
		Flags: r.flags(append(b.flags.flags(), wait,
			cmdline.Text("output-dir", &b.outputDir, "wait, and write each output to a file in `DIR` that is named after its input"))...),
		Action: func(c *cli.Context) error {
			request, err := b.flags.parse(c, math.MaxInt)
			if err != nil {
				return err
			}
			if b.wait = b.wait || b.outputDir != ""; len(request.paths) > 1 || b.wait {
				return b.run(c, r, request)
			}
			spec, _, err := b.flags.spec(c, request, request.paths[0])
			if err != nil {
				return err
			}
			return r.call(func(fleet *client.Client) error {
				resp, err := fleet.API().Submit(c.Context, &fnfleetv1.SubmitRequest{Spec: spec})
				if err != nil {
					return err
				}
				return r.output.Show(c, view.JobOf(resp.GetJob()), []any{resp.GetJob().GetId()})
			})
		},
	}
}
