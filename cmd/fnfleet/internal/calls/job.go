package calls

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

// awaitJob is [client.Client.Wait] for a command that shows a failure as it does a success.
func awaitJob(ctx context.Context, fleet *client.Client, id string) (*client.Result, error) {
	result, err := fleet.Wait(ctx, id)
	if failure, ok := errors.AsType[*client.JobError](err); ok {
		return &failure.Result, nil
	}
	return result, err
}

// readJob returns a job as it is or, with wait, once it has ended.
func readJob(ctx context.Context, fleet *client.Client, req *fnfleetv1.GetRequest, wait bool) (*client.Result, error) {
	got, err := fleet.API().Get(ctx, req)
	if err != nil || !wait || got.GetJob().GetState().Ended() {
		return &client.Result{Job: got.GetJob(), Output: got.GetOutput()}, err
	}
	result, err := awaitJob(ctx, fleet, req.GetId())
	if status.Code(err) == codes.FailedPrecondition && !req.GetIncludeOutput() {
		return readJob(ctx, fleet, req, false) // its output has gone to the caller that waited for it
	}
	return result, err
}

func resultCommand() *cli.Command {
	var wait bool
	r := newRemote()
	return &cli.Command{
		Name:        "result",
		Category:    cmdline.RunFunctions,
		Usage:       "print a job's output, or with -o json its record",
		ArgsUsage:   "ID",
		Description: cmdline.Help("The exit code is that of fnfleet run.", `fnfleet result "$id" --wait`),
		Flags:       r.flags(cmdline.Bool("wait", &wait, "wait for the job to end")),
		Action: r.action(1, 1, func(c *cli.Context, fleet *client.Client, args []string) error {
			result, err := readJob(c.Context, fleet, &fnfleetv1.GetRequest{Id: args[0], IncludeOutput: !r.output.IsJSON()}, wait)
			switch {
			case err != nil:
				return err
			case r.output.IsJSON():
				return cmp.Or(r.output.Show(c, view.JobOf(result.Job)), problem.OfJob(result.Job))
			case !result.Job.GetState().Ended():
				return cmdline.Usagef("job %s is still %s; add --wait to wait for it, or -o json to see it", args[0], result.Job.GetState().Word())
			}
			return deliver(c, result.Job, result.Output, nil)
		}),
	}
}

// jobLog is the JSON of "fnfleet logs".
type jobLog struct {
	ID    string `json:"id"`
	State string `json:"state"`
	Log   string `json:"log"`
}

func logsCommand() *cli.Command {
	var wait bool
	r := newRemote()
	return &cli.Command{
		Name:      "logs",
		Category:  cmdline.RunFunctions,
		Usage:     "print a job's log: its function's standard error, or what its handler printed",
		ArgsUsage: "ID",
		Description: cmdline.Help("A job has its log once it has ended. The exit code is 0 whether or not the job succeeded.",
			`fnfleet logs "$id" --wait`),
		Flags: r.flags(cmdline.Bool("wait", &wait, "wait for the job to end", "follow", "f")),
		Action: r.action(1, 1, func(c *cli.Context, fleet *client.Client, args []string) error {
			result, err := readJob(c.Context, fleet, &fnfleetv1.GetRequest{Id: args[0]}, wait)
			if err != nil {
				return err
			}
			switch job := result.Job; {
			case r.output.IsJSON():
				return r.output.Show(c, jobLog{ID: job.GetId(), State: job.GetState().Word(), Log: string(job.GetLog())})
			case !job.GetState().Ended():
				return cmdline.Usagef("job %s is still %s, and has its log once it has ended; add --wait", job.GetId(), job.GetState().Word())
			case len(job.GetLog()) > 0:
				_, err = c.App.Writer.Write(job.GetLog())
			case job.GetError() != nil:
				cmdline.Notef(c, "The job has no log, and ended so: %s", job.GetError().GetMessage())
			}
			return err
		}),
	}
}

func cancelCommand() *cli.Command {
	r := newRemote()
	return &cli.Command{
		Name:        "cancel",
		Category:    cmdline.RunFunctions,
		Usage:       "cancel jobs and stop their processes",
		ArgsUsage:   "ID...",
		Description: cmdline.Help("A job that has ended keeps its outcome. With -o json, it prints each job in turn.", `fnfleet cancel "$id"`),
		Flags:       r.flags(),
		Action: r.action(1, math.MaxInt, func(c *cli.Context, fleet *client.Client, ids []string) (missing error) {
			for _, id := range ids {
				job, err := fleet.Cancel(c.Context, id)
				if status.Code(err) == codes.NotFound {
					missing = cmp.Or(missing, err)
					continue
				} else if err != nil {
					return err
				}
				outcome := "cancelled"
				if job.GetState() != fnfleetv1.JobState_JOB_STATE_CANCELLED {
					outcome = "had already " + job.GetState().Word()
				}
				if err := r.output.Show(c, view.JobOf(job), []any{"job " + job.GetId() + " " + outcome}); err != nil {
					return err
				}
			}
			return missing
		}),
	}
}
