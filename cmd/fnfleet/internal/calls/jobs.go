package calls

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

// maxShown bounds the jobs that a watch remembers having printed.
const maxShown = 10_000

var jobsHeader = []any{"ID", "FUNCTION", "STATE", "ATTEMPTS", "AGE", "REASON"}

func reasonFlag(to *string) cli.Flag {
	return cmdline.Text("reason", to, "only jobs that ended with this `REASON`, such as Timeout")
}

func jobsCommand() *cli.Command {
	var (
		filter   client.Filter
		state    string
		watching bool
	)
	limit := 50
	r := newRemote()
	return &cli.Command{
		Name:     "jobs",
		Category: cmdline.LookAtFleet,
		Usage:    "list jobs, newest first",
		Description: cmdline.Help("A watch prints the oldest first, and then each job that changes. It may skip a state, but not a job's last.",
			"fnfleet jobs --function shout --state failed", "fnfleet jobs --watch"),
		Flags: r.flags(functionFlag(&filter.Function), reasonFlag(&filter.Reason),
			cmdline.Text("state", &state, "only jobs in `STATE`: queued, running, succeeded, failed or cancelled"),
			cmdline.Count("limit", &limit, "the `NUMBER` of jobs to list"), watchFlag(&watching)),
		Action: r.action(0, 0, func(c *cli.Context, fleet *client.Client, _ []string) (err error) {
			if filter.State, err = view.ParseState(state); err != nil {
				return cmdline.Usage(err)
			}
			if watching {
				return r.watch(c, func(w *watcher) error { return watchJobs(c.Context, fleet, filter, limit, w) })
			}
			jobs, more, err := newestJobs(c.Context, fleet, filter, limit)
			if err != nil {
				return err
			}
			if len(jobs) == 0 && filter.Function != "" && !pool.IsImage(filter.Function) && !isListed(c.Context, fleet, filter.Function) {
				cmdline.Notef(c, "No function is named %s; see fnfleet functions.", filter.Function)
			}
			if more {
				cmdline.Notef(c, "These are the newest %d; raise --limit for more.", limit)
			}
			return r.output.Show(c, view.Jobs{Jobs: view.All(jobs, view.JobOf)}, listing{header: jobsHeader, items: view.All(jobs, jobItem)}.rows()...)
		}),
	}
}

func newestJobs(ctx context.Context, fleet *client.Client, filter client.Filter, limit int) (jobs []*fnfleetv1.Job, more bool, err error) {
	for job, err := range fleet.Jobs(ctx, filter) {
		if err != nil || len(jobs) == limit {
			return jobs, true, err
		}
		jobs = append(jobs, job)
	}
	return jobs, false, nil
}

// watchJobs lists once the stream has begun, so that no change falls between the two.
func watchJobs(ctx context.Context, fleet *client.Client, filter client.Filter, limit int, w *watcher) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := fleet.API().Watch(ctx, &fnfleetv1.WatchRequest{Function: filter.Function})
	if err != nil {
		return err
	}
	_, _ = stream.Header() // a stream that has failed says why when it is read
	jobs, _, err := newestJobs(ctx, fleet, filter, limit)
	if err != nil {
		return err
	}
	slices.Reverse(jobs)
	// The stream may still bring an earlier state of a job that the listing has shown as ended.
	over := map[string]bool{}
	for _, job := range jobs {
		over[job.GetId()] = job.GetState().Ended()
	}
	for err = w.print(listing{header: jobsHeader, items: view.All(jobs, jobItem)}); err == nil; {
		resp, failure := stream.Recv()
		if failure != nil {
			return failure
		}
		if len(w.shown) > max(maxShown, 2*limit) {
			clear(w.shown)
		}
		if job := resp.GetJob(); selects(filter, job) && !over[job.GetId()] {
			err = w.print(listing{items: []item{jobItem(job)}})
		}
	}
	return err
}

func selects(filter client.Filter, job *fnfleetv1.Job) bool {
	return cmp.Or(filter.State, job.GetState()) == job.GetState() &&
		(filter.Reason == "" || job.GetState().Ended() && job.GetError().GetReason() == filter.Reason)
}

func jobItem(job *fnfleetv1.Job) item {
	reason := cmp.Or(job.GetError().GetReason(), none)
	if job.GetRetriedAs() != "" {
		reason += " (retried)"
	}
	// The state is as wide as the longest, so that a watch's columns stay where they are.
	state := fmt.Sprintf("%-*s", len("succeeded"), job.GetState().Word())
	return item{cells: []any{job.GetId(), job.GetFunction(), state, job.GetAttempts(), age(job.GetCreatedAt()), reason}, value: view.JobOf(job)}
}
