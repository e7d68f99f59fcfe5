package calls

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/urfave/cli/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

// This file has the commands that cancel, retry and delete jobs, by their ids or by a filter.

// filterFlags holds the flags that select jobs.
type filterFlags struct {
	function, state, reason, key, since, until string
	labels                                     []string
}

func (f *filterFlags) flags() []cli.Flag {
	return []cli.Flag{
		functionFlag(&f.function),
		cmdline.Text("state", &f.state, "only jobs in `STATE`: queued, running, succeeded, failed or cancelled"),
		cmdline.Text("reason", &f.reason, "only jobs that ended with this `REASON`, such as Timeout"),
		cmdline.Text("key", &f.key, "only jobs with this fairness `KEY`"),
		labelFlag(&f.labels, "only jobs with the label `NAME=VALUE`; repeat it for jobs that have several"),
		cmdline.Text("since", &f.since, "only jobs submitted since `TIME`, such as 2h, 7d or '2030-01-02 15:04'"),
		cmdline.Text("until", &f.until, "only jobs submitted before `TIME`"),
	}
}

func labelFlag(to *[]string, usage string) cli.Flag {
	return cmdline.Repeated("label", to, func(pair string) (string, error) { return pair, nil }, usage)
}

func (f *filterFlags) filter(c *cli.Context) (client.Filter, error) {
	for _, flag := range new(filterFlags).flags() {
		if name := flag.Names()[0]; name != "label" && cmdline.Typed(c, name) && cmdline.TimesTyped(name) > 1 {
			return client.Filter{}, cmdline.Usagef("--%s is given twice and takes one value", name).WithFix("run the command once for each")
		}
	}
	now := time.Now()
	state, badState := view.ParseState(f.state)
	labels, badLabels := view.ParseLabels(f.labels)
	since, badSince := view.ParseBound("--since", f.since, time.Local, now)
	until, badUntil := view.ParseBound("--until", f.until, time.Local, now)
	return client.Filter{Function: f.function, State: state, Reason: f.reason, Key: f.key, Labels: labels, Since: since, Until: until},
		cmp.Or(badState, badLabels, badSince, badUntil)
}

// bulkFlags holds the flags of a command that changes the jobs of a filter.
type bulkFlags struct {
	filterFlags
	all, dryRun bool
}

func (b *bulkFlags) flags(more ...cli.Flag) []cli.Flag {
	return slices.Concat(b.filterFlags.flags(), []cli.Flag{
		cmdline.Bool("all", &b.all, "every job that it applies to, if there is no filter"),
		cmdline.Bool("dry-run", &b.dryRun, "only count the jobs"),
	}, more)
}

// bulk returns the change that the flags ask for, or nil if the command has ids. Only the command line can ask for one. A
// flag's variable, which may be set for other commands, only narrows it: "fnfleet cancel $id" with no id must do nothing.
func (b *bulkFlags) bulk(c *cli.Context, ids []string) (*client.Bulk, error) {
	selects := b.all && cmdline.Typed(c, "all")
	for _, flag := range new(filterFlags).flags() {
		name := flag.Names()[0]
		switch typed := cmdline.Typed(c, name); {
		case !typed || name == "label":
			selects = selects || typed
		case c.String(name) == "":
			return nil, cmdline.Usagef("--%s is empty", name).WithFix("give it a value, or leave it out")
		default:
			selects = true
		}
	}
	switch {
	case selects == (len(ids) > 0):
		return nil, cmdline.Usagef("give either ids, or a filter such as --function or --label, or --all").
			WithFix("see the jobs that a filter selects with fnfleet jobs")
	case !selects && b.dryRun:
		return nil, cmdline.Usagef("--dry-run counts the jobs of a filter, and takes no ids").WithFix("see a job with fnfleet describe")
	case !selects:
		return nil, nil
	}
	filter, err := b.filter(c)
	return &client.Bulk{Filter: filter, All: b.all, DryRun: b.dryRun}, err
}

// bulkChange is a method of [client.Client] such as BulkCancel.
type bulkChange func(context.Context, client.Bulk) (*fnfleetv1.BulkResult, error)

// withBar makes a change, and on a terminal shows its progress.
func (change bulkChange) withBar(c *cli.Context, step string, bulk client.Bulk) (*fnfleetv1.BulkResult, error) {
	var bar *progressbar.ProgressBar
	if isTerminal(c.App.ErrWriter) {
		bulk.Progress = func(done, total int64) {
			if bar == nil {
				bar = newBar(c, step, int(total))
			}
			_ = bar.Set64(done)
		}
	}
	result, err := change(c.Context, bulk)
	if bar != nil {
		_ = bar.Clear()
	}
	return result, err
}

// reportCount shows how many jobs were changed, even if err cut the change short.
func (r *remote) reportCount(c *cli.Context, would, did string, dryRun bool, result *fnfleetv1.BulkResult, err error) error {
	if err != nil && (dryRun || result.GetCount() == 0) {
		return err
	}
	if dryRun {
		did = would
	}
	return cmp.Or(r.output.Show(c, view.BulkOf(dryRun)(result), []any{did + " " + counted(int(result.GetCount()), "job.", "jobs.")}), err)
}

func cancelCommand() *cli.Command {
	b, r := &bulkFlags{}, newRemote()
	return &cli.Command{
		Name:      "cancel",
		Category:  cmdline.RunFunctions,
		Usage:     "cancel jobs and stop their processes",
		ArgsUsage: "[ID...]",
		Description: cmdline.Help("A job that has ended keeps its outcome. With ids and -o json, it prints each job in turn.",
			`fnfleet cancel "$id"`, "fnfleet cancel --label import=march --dry-run"),
		Flags: r.flags(b.flags()...),
		Action: r.action(0, math.MaxInt, func(c *cli.Context, fleet *client.Client, ids []string) error {
			bulk, err := b.bulk(c, ids)
			if err != nil {
				return err
			} else if bulk == nil {
				return r.cancelEach(c, fleet, ids)
			}
			result, err := bulkChange(fleet.BulkCancel).withBar(c, "cancelling", *bulk)
			return r.reportCount(c, "Would cancel", "Cancelled", b.dryRun, result, err)
		}),
	}
}

func (r *remote) cancelEach(c *cli.Context, fleet *client.Client, ids []string) (missing error) {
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
}

// deletedJob is the JSON of "fnfleet delete-job".
type deletedJob struct {
	ID string `json:"id"`
}

func deleteJobCommand() *cli.Command {
	b, r := &bulkFlags{}, newRemote()
	return &cli.Command{
		Name:      "delete-job",
		Category:  cmdline.RunFunctions,
		Usage:     "delete jobs that have ended, and free the space of their inputs and results",
		ArgsUsage: "[ID...]",
		Description: cmdline.Help("A job that is unknown or has not ended stops no other. With ids and -o json, it prints each id in turn.",
			`fnfleet delete-job "$id"`, "fnfleet delete-job --state failed --until 2d"),
		Flags: r.flags(b.flags()...),
		Action: r.action(0, math.MaxInt, func(c *cli.Context, fleet *client.Client, ids []string) error {
			bulk, err := b.bulk(c, ids)
			if err != nil {
				return err
			} else if bulk == nil {
				return r.deleteEach(c, fleet, ids)
			}
			result, err := bulkChange(fleet.BulkDelete).withBar(c, "deleting", *bulk)
			return r.reportCount(c, "Would delete", "Deleted", b.dryRun, result, err)
		}),
	}
}

func (r *remote) deleteEach(c *cli.Context, fleet *client.Client, ids []string) (refused error) {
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
}

func retryCommand() *cli.Command {
	var input string
	b, r := &bulkFlags{}, newRemote()
	return &cli.Command{
		Name:      "retry",
		Category:  cmdline.RunFunctions,
		Usage:     "submit failed jobs again, and print the new ids",
		ArgsUsage: "[ID...]",
		Description: cmdline.Help("Each runs as a new job of the function as it is now, and no job is retried twice.",
			"fnfleet retry --function shout --reason Timeout", `fnfleet retry "$id" --input corrected.json`),
		Flags: r.flags(b.flags(cmdline.Text("input", &input, "give the one job the input in `FILE`, or with - standard input, in place of its own"))...),
		Action: r.action(0, math.MaxInt, func(c *cli.Context, fleet *client.Client, ids []string) error {
			bulk, err := b.bulk(c, ids)
			done := &fnfleetv1.BulkResult{}
			switch corrects := input != "" || cmdline.Typed(c, "input"); {
			case err != nil:
			case corrects && len(ids) != 1:
				err = cmdline.Usagef("--input corrects the input of one job").WithFix("give one id")
			case corrects:
				err = retryCorrected(c, fleet, ids[0], input, done)
			case bulk == nil:
				err = retryEach(c.Context, fleet, ids, done)
			default:
				done, err = bulkChange(fleet.BulkRetry).withBar(c, "retrying", *bulk)
			}
			return r.reportRetries(c, bulk, done, err)
		}),
	}
}

func retryCorrected(c *cli.Context, fleet *client.Client, id, path string, done *fnfleetv1.BulkResult) error {
	var (
		input []byte
		err   error
	)
	if path == "-" {
		input, err = readStdin(c)
	} else {
		input, err = os.ReadFile(path) //nolint:gosec // the user names it
	}
	if err != nil {
		return cmdline.Usagef("--input: %w", err).WithFix("name a file, or - for standard input")
	}
	// A job is retried only once, and a pipe is also empty when the command that should have filled it has failed.
	if path == "-" && len(input) == 0 {
		return cmdline.Usagef("standard input is empty").WithFix("to retry with an empty input, write --input %s", os.DevNull)
	}
	job, err := fleet.RetryWithInput(c.Context, id, input)
	if err == nil {
		done.Jobs, done.Count = append(done.Jobs, job), 1
	}
	return err
}

func retryEach(ctx context.Context, fleet *client.Client, ids []string, done *fnfleetv1.BulkResult) error {
	for _, id := range ids {
		switch job, err := fleet.Retry(ctx, id); {
		case err == nil:
			done.Jobs, done.Count = append(done.Jobs, job), done.GetCount()+1
		case len(ids) == 1 || !slices.Contains([]codes.Code{codes.NotFound, codes.FailedPrecondition, codes.AlreadyExists}, status.Code(err)):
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

// reportRetries shows what was retried, even if err cut the retrying short. bulk is nil for jobs that were named by their ids.
func (r *remote) reportRetries(c *cli.Context, bulk *client.Bulk, done *fnfleetv1.BulkResult, err error) error {
	if err != nil && len(done.GetJobs()) == 0 {
		return err
	}
	dryRun, count := bulk != nil && bulk.DryRun, counted(int(done.GetCount()), "job.", "jobs.")
	rows := view.All(done.GetJobs(), func(job *fnfleetv1.Job) []any { return []any{job.GetId()} })
	if dryRun {
		rows = [][]any{{"Would retry " + count}}
	}
	if err := r.output.Show(c, view.RetriesOf(dryRun)(done), rows...); err != nil {
		return err
	}
	if n := done.GetSkipped(); n > 0 {
		cmdline.Notef(c, "Skipped %d whose input was not kept, such as synchronous calls.", n)
	}
	switch refused := done.GetRefusals(); {
	case err != nil:
		return err
	case len(refused) > 0:
		first := refused[0]
		return fmt.Errorf("%d retried and %d refused, first %s: %w",
			len(done.GetJobs()), len(refused), first.GetId(), refusalError(codes.Code(first.GetCode()), "", first.GetMessage()))
	case bulk == nil || dryRun:
	case done.GetCount() == 0:
		cmdline.Notef(c, "No failed job is left to retry.")
	default:
		cmdline.Notef(c, "Retried %s", count)
	}
	return nil
}
