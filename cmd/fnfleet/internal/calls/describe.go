package calls

import (
	"cmp"
	"time"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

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
				return cmdline.Usagef("%s is a function, and this takes a job's id; see fnfleet status, or fnfleet jobs --function %[1]s", args[0])
			} else if err != nil {
				return err
			}
			if err := r.output.Show(c, view.JobOf(job), facts(job)...); err != nil || r.output.IsJSON() || len(job.GetHistory()) == 0 {
				return err
			}
			return r.output.Show(c, nil, attemptRows(job)...)
		}),
	}
}

// facts leaves out those that do not apply.
func facts(job *fnfleetv1.Job) (rows [][]any) {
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
	instant("Expires", job.GetExpiresAt())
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
		rows = append(rows, []any{a.GetPod(), cmp.Or(a.GetWorker(), none), between(due, a.GetStartedAt()), podStart, between(a.GetStartedAt(), a.GetFinishedAt()), outcome})
		due = a.GetFinishedAt()
	}
	return rows
}
