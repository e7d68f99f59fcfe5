package main

import (
	"cmp"
	"errors"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/view"
)

func submitCommand() *cli.Command {
	var job jobFlags
	r := newRemote()
	return &cli.Command{
		Name:      "submit",
		Category:  "Run functions",
		Usage:     "submit a job and print its id",
		ArgsUsage: jobArgs,
		Description: "The input is the package in DIR as a ResourceList, FILE, or standard input.\n\n" +
			"Example: echo hello | fnfleet submit shout --delay 1m",
		Flags: r.flags(job.flags()...),
		Action: func(c *cli.Context) error {
			spec, _, err := job.spec(c)
			if err != nil {
				return err
			}
			return r.call(func(fleet *client.Client) error {
				resp, err := fleet.API().Submit(c.Context, &fnfleetv1.SubmitRequest{Spec: spec})
				if err != nil {
					return err
				}
				return r.show(c, view.JobOf(resp.GetJob()), []any{resp.GetJob().GetId()})
			})
		},
	}
}

func resultCommand() *cli.Command {
	var wait bool
	r := newRemote()
	return &cli.Command{
		Name:      "result",
		Category:  "Run functions",
		Usage:     "print a job's output, or with -o json its record",
		ArgsUsage: "ID",
		Flags:     r.flags(boolFlag("wait", &wait, "wait for the job to end")),
		Action: r.action(1, 1, func(c *cli.Context, fleet *client.Client, args []string) error {
			id, asJSON := args[0], r.output == "json"
			got, err := fleet.API().Get(c.Context, &fnfleetv1.GetRequest{Id: id, IncludeOutput: !asJSON})
			job, output := got.GetJob(), got.GetOutput()
			if err == nil && wait && !job.GetState().Ended() {
				var result *client.Result
				result, err = fleet.Wait(c.Context, id)
				if failure, ok := errors.AsType[*client.JobError](err); ok {
					result, err = &failure.Result, nil
				}
				if err == nil {
					job, output = result.Job, result.Output
				}
			}
			switch {
			case err != nil:
				return err
			case asJSON:
				return cmp.Or(printJSON(c.App.Writer, view.JobOf(job)), jobFailure(job))
			case !job.GetState().Ended():
				return usagef("job %s is still %s; add --wait to wait for it, or -o json to see it", id, job.GetState().Word())
			}
			return deliver(c, job, output, nil)
		}),
	}
}

func cancelCommand() *cli.Command {
	r := newRemote()
	return &cli.Command{
		Name:      "cancel",
		Category:  "Run functions",
		Usage:     "cancel a job and stop its process",
		ArgsUsage: "ID",
		Flags:     r.flags(),
		Action: r.action(1, 1, func(c *cli.Context, fleet *client.Client, args []string) error {
			job, err := fleet.Cancel(c.Context, args[0])
			if err != nil {
				return err
			}
			outcome := "cancelled"
			if job.GetState() != fnfleetv1.JobState_JOB_STATE_CANCELLED {
				outcome = "had already " + job.GetState().Word()
			}
			return r.show(c, view.JobOf(job), []any{"job " + job.GetId() + " " + outcome})
		}),
	}
}
