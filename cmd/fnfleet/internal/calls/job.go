package calls

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

// awaitJob is [client.Client.Wait], but returns a job that failed as a result, not as an error.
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
	if (status.Code(err) == codes.FailedPrecondition || fnfleetv1.OutputExpired(err)) && !req.GetIncludeOutput() {
		return readJob(ctx, fleet, req, false) // the record outlasts an output that went to its caller, or has expired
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
				return cmdline.Usagef("job %s is still %s", args[0], result.Job.GetState().Word()).
					WithFix("add --wait to wait for it, or -o json to see it")
			}
			return deliver(c, result.Job, result.Output, nil)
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

// deletedJob is the JSON of "fnfleet delete-job".
type deletedJob struct {
	ID string `json:"id"`
}

func deleteJobCommand() *cli.Command {
	r := newRemote()
	return &cli.Command{
		Name:      "delete-job",
		Category:  cmdline.RunFunctions,
		Usage:     "delete jobs that have ended, and free the space of their inputs and results",
		ArgsUsage: "ID...",
		Description: cmdline.Help("A job that is unknown or has not ended stops no other. With -o json, it prints each id in turn.",
			`fnfleet delete-job "$id"`),
		Flags: r.flags(),
		Action: r.action(1, math.MaxInt, func(c *cli.Context, fleet *client.Client, ids []string) (refused error) {
			for _, id := range ids {
				err := fleet.Delete(c.Context, id)
				if code := status.Code(err); code == codes.NotFound || code == codes.FailedPrecondition {
					refused = cmp.Or(refused, err)
					continue
				} else if err != nil {
					return err
				}
				if err := r.output.Show(c, deletedJob{id}, []any{"job " + id + " deleted"}); err != nil {
					return err
				}
			}
			return refused
		}),
	}
}

func retryCommand() *cli.Command {
	var (
		selection fnfleetv1.RetryFailedRequest
		all       bool
	)
	r := newRemote()
	return &cli.Command{
		Name:      "retry",
		Category:  cmdline.RunFunctions,
		Usage:     "submit failed jobs again, and print the new ids",
		ArgsUsage: "[ID...]",
		Description: cmdline.Help("Each runs as a new job of the function as it is now, and no job is retried twice.",
			"fnfleet retry --function shout --reason Timeout"),
		Flags: r.flags(functionFlag(&selection.Function), reasonFlag(&selection.Reason), cmdline.Bool("all", &all, "every failed job")),
		Action: r.action(0, math.MaxInt, func(c *cli.Context, fleet *client.Client, ids []string) error {
			var (
				done fnfleetv1.RetryFailedResponse
				err  error
			)
			switch selects := cmdline.Typed(c, "all") || cmdline.Typed(c, "function") || cmdline.Typed(c, "reason"); {
			case len(ids) > 0 && !selects:
				err = retryEach(c.Context, fleet, ids, &done)
			case len(ids) == 0 && (all || selection.GetFunction() != "" || selection.GetReason() != ""):
				err = retryFailed(c.Context, fleet, &selection, &done)
			default:
				return cmdline.Usagef("give either ids, or any of --function, --reason and --all").
					WithFix("see fnfleet jobs --state failed")
			}
			return r.reportRetries(c, &done, err)
		}),
	}
}

func retryEach(ctx context.Context, fleet *client.Client, ids []string, done *fnfleetv1.RetryFailedResponse) error {
	for _, id := range ids {
		switch job, err := fleet.Retry(ctx, id); {
		case err == nil:
			done.Jobs = append(done.Jobs, job)
		case len(ids) == 1 || status.Code(err) != codes.NotFound && status.Code(err) != codes.FailedPrecondition:
			return err
		default:
			refusal := status.Convert(err)
			done.Refusals = append(done.Refusals, &fnfleetv1.RetryFailedResponse_Refusal{
				Id: id, Code: uint32(refusal.Code()), Message: refusal.Message(),
			})
		}
	}
	return nil
}

func retryFailed(ctx context.Context, fleet *client.Client, req *fnfleetv1.RetryFailedRequest, done *fnfleetv1.RetryFailedResponse) error {
	for {
		page, err := fleet.API().RetryFailed(ctx, req)
		if err != nil {
			return err
		}
		done.Jobs = append(done.Jobs, page.GetJobs()...)
		done.Refusals = append(done.Refusals, page.GetRefusals()...)
		done.Skipped += page.GetSkipped()
		if req.PageToken = page.GetNextPageToken(); req.PageToken == "" {
			return nil
		}
	}
}

// reportRetries shows what was retried, even if err cut the retrying short.
func (r *remote) reportRetries(c *cli.Context, done *fnfleetv1.RetryFailedResponse, err error) error {
	if err != nil && len(done.GetJobs()) == 0 {
		return err
	}
	rows := view.All(done.GetJobs(), func(job *fnfleetv1.Job) []any { return []any{job.GetId()} })
	if err := r.output.Show(c, view.RetriesOf(done), rows...); err != nil {
		return err
	}
	if n := done.GetSkipped(); n > 0 {
		_, _ = fmt.Fprintf(c.App.ErrWriter, "Skipped %d whose input was not kept, such as synchronous calls.\n", n)
	}
	switch refused := done.GetRefusals(); {
	case err != nil:
		return err
	case len(refused) > 0:
		first := refused[0]
		return fmt.Errorf("%d retried and %d refused, first %s: %w",
			len(done.GetJobs()), len(refused), first.GetId(), refusalError(codes.Code(first.GetCode()), "", first.GetMessage()))
	case len(done.GetJobs()) == 0:
		_, _ = fmt.Fprintln(c.App.ErrWriter, "No failed job is left to retry.")
	}
	return nil
}

func describeCommand() *cli.Command {
	r := newRemote()
	return &cli.Command{
		Name:        "describe",
		Category:    cmdline.LookAtFleet,
		Usage:       "show a job, with where its time went in each attempt",
		ArgsUsage:   "ID",
		Description: cmdline.Help("WAITED includes POD START.", `fnfleet describe "$id"`),
		Flags:       r.flags(),
		Action: r.action(1, 1, func(c *cli.Context, fleet *client.Client, args []string) error {
			job, err := fleet.Get(c.Context, args[0])
			if status.Code(err) == codes.NotFound && isListed(c.Context, fleet, args[0]) {
				return cmdline.Usagef("%s is a function, and this takes a job's id", args[0]).
					WithFix("see fnfleet status, or fnfleet jobs --function %s", args[0])
			} else if err != nil {
				return err
			}
			if err := r.output.Show(c, view.JobOf(job), jobRows(job)...); err != nil || r.output.IsJSON() || len(job.GetHistory()) == 0 {
				return err
			}
			return r.output.Show(c, nil, attemptRows(job)...)
		}),
	}
}

// jobRows returns a row for each of a job's fields that is set.
func jobRows(job *fnfleetv1.Job) (rows [][]any) {
	add := func(name string, applies bool, value any) {
		if applies {
			rows = append(rows, []any{name + ":", value})
		}
	}
	text := func(name, value string) { add(name, value != "", value) }
	instant := func(name string, t *timestamppb.Timestamp) {
		add(name, t != nil, t.AsTime().Local().Format(time.RFC3339))
	}
	text("ID", job.GetId())
	text("Function", job.GetFunction())
	text("Image", job.GetImage())
	add("Built-in", job.GetBuiltin() != "", job.GetBuiltin()+", which stood in for the image")
	text("Owner", job.GetOwner())
	text("State", job.GetState().Word())
	text("Progress", view.ProgressOf(job.GetProgress()).String())
	text("Reason", job.GetError().GetReason())
	text("Message", job.GetError().GetMessage())
	add("Exit code", job.ExitCode != nil, job.GetExitCode())
	add("HTTP status", job.GetHttp() != nil, job.GetHttp().GetStatus())
	add("Cached", job.GetCached(), "it has the outcome of another job with the same input")
	add("Output", job.GetState().Ended(), counted(int(job.GetOutputSize()), "byte", "bytes"))
	add("Log", len(job.GetLog()) > 0, counted(len(job.GetLog()), "byte", "bytes")+"; see fnfleet logs")
	for _, result := range job.GetResults() {
		text("Result", view.Result(result).String())
	}
	instant("Created", job.GetCreatedAt())
	instant("Not before", job.GetNotBefore())
	instant("Finished", job.GetFinishedAt())
	instant("Deadline", job.GetDeadline())
	if job.GetOutputExpired() {
		text("Expired", "its output, log and input are gone")
	} else {
		instant("Expires", job.GetExpiresAt())
	}
	text("Retry of", job.GetRetryOf())
	text("Retried as", job.GetRetriedAs())
	text("Trace", job.GetTraceId())
	return rows
}

func attemptRows(job *fnfleetv1.Job) [][]any {
	rows := [][]any{nil, {"POD", "WORKER", "WAITED", "POD START", "RAN", "OUTCOME"}}
	due := cmp.Or(job.GetNotBefore(), job.GetCreatedAt())
	for _, a := range job.GetHistory() {
		podStart, outcome := none, job.GetState().Word()
		if a.GetPodReadyAt() != nil {
			podStart = between(a.GetPodCreatedAt(), a.GetPodReadyAt())
		}
		if cause := a.GetError(); cause != nil {
			outcome = cause.GetReason() + ": " + cause.GetMessage()
		}
		waited, ran := between(due, a.GetStartedAt()), between(a.GetStartedAt(), a.GetFinishedAt())
		rows = append(rows, []any{a.GetPod(), cmp.Or(a.GetWorker(), none), waited, podStart, ran, outcome})
		due = a.GetFinishedAt()
	}
	return rows
}
