package calls

import (
	"context"
	"fmt"
	"math"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

func retryCommand() *cli.Command {
	var (
		selection fnfleetv1.RetryFailedRequest
		all       bool
	)
	r := newRemote()
	return &cli.Command{
		Name:        "retry",
		Category:    cmdline.RunFunctions,
		Usage:       "submit failed jobs again, and print the new ids",
		ArgsUsage:   "[ID...]",
		Description: cmdline.Help("Each runs as a new job of the function as it is now, and no job is retried twice.", "fnfleet retry --function shout --reason Timeout"),
		Flags:       r.flags(functionFlag(&selection.Function), reasonFlag(&selection.Reason), cmdline.Bool("all", &all, "every failed job")),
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
				return cmdline.Usagef("give either ids, or any of --function, --reason and --all; see fnfleet jobs --state failed")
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
			done.Refusals = append(done.Refusals, &fnfleetv1.RetryFailedResponse_Refusal{Id: id, Code: uint32(refusal.Code()), Message: refusal.Message()})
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
		req.PageToken, page.NextPageToken, page.Skipped = page.GetNextPageToken(), "", page.GetSkipped()+done.GetSkipped()
		if proto.Merge(done, page); req.GetPageToken() == "" {
			return nil
		}
	}
}

// reportRetries shows what was retried even if err cut that short.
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
		return status.Errorf(codes.Code(refused[0].GetCode()), "%d retried and %d refused, first %s: %s",
			len(done.GetJobs()), len(refused), refused[0].GetId(), refused[0].GetMessage())
	case len(done.GetJobs()) == 0:
		_, _ = fmt.Fprintln(c.App.ErrWriter, "No failed job is left to retry.")
	}
	return nil
}
