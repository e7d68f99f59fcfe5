package calls

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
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

// awaitJob is [client.Client.Wait], but returns a job that failed as a result, not as an error. See also [lacksOutput].
func awaitJob(ctx context.Context, fleet *client.Client, id string) (*client.Result, error) {
	result, err := fleet.Wait(ctx, id)
	if failure, ok := errors.AsType[*client.JobError](err); ok {
		return &failure.Result, nil
	}
	if fnfleetv1.RefusalOf(err) == fnfleetv1.ReasonOutputTooLarge {
		return readJob(ctx, fleet, &fnfleetv1.GetRequest{Id: id}, false)
	}
	return result, err
}

// readJob returns a job as it is or, with wait, once it has ended.
func readJob(ctx context.Context, fleet *client.Client, req *fnfleetv1.GetRequest, wait bool) (*client.Result, error) {
	got, err := fleet.API().Get(ctx, req)
	if fnfleetv1.RefusalOf(err) == fnfleetv1.ReasonOutputTooLarge {
		got, err = fleet.API().Get(ctx, &fnfleetv1.GetRequest{Id: req.GetId()})
	}
	if err != nil || !wait || got.GetJob().GetState().Ended() {
		return &client.Result{Job: got.GetJob(), Output: got.GetOutput()}, err
	}
	result, err := awaitJob(ctx, fleet, req.GetId())
	for status.Code(err) == codes.PermissionDenied && !req.GetIncludeOutput() { // the role read may wait, but not for an output
		resp, err := fleet.API().Wait(ctx, &fnfleetv1.WaitRequest{Id: req.GetId()})
		if err != nil || resp.GetJob().GetState().Ended() {
			return &client.Result{Job: resp.GetJob()}, err
		}
	}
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
			case lacksOutput(result):
				return deliverLarge(c, fleet, args[0])
			}
			return deliver(c, result.Job, result.Output, nil)
		}),
	}
}

func inputCommand() *cli.Command {
	r := newRemote()
	return &cli.Command{
		Name:      "input",
		Category:  cmdline.RunFunctions,
		Usage:     "print the input of a job that is unfinished, or has failed and can be retried",
		ArgsUsage: "ID",
		Description: cmdline.Help("For an HTTP function, that is the request's body.",
			`fnfleet input "$id" | sed s/old/new/ | fnfleet retry "$id" --input -`),
		Flags: r.serverFlags(),
		Action: r.action(1, 1, func(c *cli.Context, fleet *client.Client, args []string) error {
			input, err := fleet.OpenInput(c.Context, args[0])
			if err != nil {
				return err
			}
			defer func() { _ = input.Close() }()
			return printDownload(c, input)
		}),
	}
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
	add("Revision", job.GetRevision() > 0, job.GetRevision())
	text("Image", job.GetImage())
	add("Built-in", job.GetBuiltin() != "", job.GetBuiltin()+", which stood in for the image")
	text("Owner", job.GetOwner())
	text("Priority", job.GetPriority().Word())
	text("Key", printable(job.GetKey()))
	for _, name := range slices.Sorted(maps.Keys(job.GetLabels())) {
		text("Label", name+"="+printable(job.GetLabels()[name]))
	}
	text("State", job.GetState().Word())
	text("Progress", view.ProgressOf(job.GetProgress()).String())
	text("Reason", job.GetError().GetReason())
	text("Message", job.GetError().GetMessage())
	add("Retries", job.GetRetries() > 0, job.GetRetries())
	add("Parent", job.GetParent() != "", fmt.Sprintf("%s, step %d", job.GetParent(), job.GetStep()))
	for i, step := range job.GetSteps() {
		text(fmt.Sprint("Step ", i+1), fmt.Sprintf("%s, %d of %d succeeded  %s", printable(step.GetFunction()), step.GetSucceeded(), step.GetJobs(), step.GetJob()))
	}
	instant("Next attempt", job.GetNextAttemptAt())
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
	if job.GetSchedule() != "" {
		text("Schedule", job.GetSchedule()+", for "+job.GetScheduledFor().AsTime().Local().Format(time.RFC3339))
	}
	text("Retried as", job.GetRetriedAs())
	text("Trace", job.GetTraceId())
	return append(rows, callbackRows(job)...)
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
		if a.GetNotNow() {
			outcome = "Not now, which spent no retry: " + a.GetError().GetMessage()
		}
		waited, ran := between(due, a.GetStartedAt()), between(a.GetStartedAt(), a.GetFinishedAt())
		rows = append(rows, []any{a.GetPod(), cmp.Or(a.GetWorker(), none), waited, podStart, ran, outcome})
		due = a.GetFinishedAt()
	}
	return rows
}
