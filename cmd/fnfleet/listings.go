package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/view"
)

const listings = "Look at a fleet"

func age(t *timestamppb.Timestamp) string {
	if t == nil {
		return "-"
	}
	return duration.HumanDuration(max(0, time.Since(t.AsTime())))
}

func functionFlag(to *string) cli.Flag { return textFlag("function", to, "only the function `NAME`") }

func reasonFlag(to *string) cli.Flag {
	return textFlag("reason", to, "only jobs that ended with this `REASON`, such as Timeout")
}

func jobsCommand() *cli.Command {
	var function, state, reason string
	limit := 50
	r := newRemote()
	return &cli.Command{
		Name:     "jobs",
		Category: listings,
		Usage:    "list jobs, newest first",
		Flags: r.flags(functionFlag(&function), reasonFlag(&reason),
			textFlag("state", &state, "only jobs in `STATE`: queued, running, succeeded, failed or cancelled"),
			countFlag("limit", &limit, "the `NUMBER` of jobs to list")),
		Action: r.action(0, 0, func(c *cli.Context, fleet *client.Client, _ []string) error {
			wanted, err := view.ParseState(state)
			if err != nil {
				return usage(err)
			}
			list := view.Jobs{Jobs: []view.Job{}}
			rows := [][]any{{"ID", "FUNCTION", "STATE", "ATTEMPTS", "AGE", "REASON"}}
			for job, err := range fleet.Jobs(c.Context, client.Filter{Function: function, State: wanted, Reason: reason}) {
				if err != nil {
					return err
				}
				if len(list.Jobs) == limit {
					_, _ = fmt.Fprintf(c.App.ErrWriter, "These are the newest %d; raise --limit for more.\n", limit)
					break
				}
				list.Jobs = append(list.Jobs, view.JobOf(job))
				rows = append(rows, []any{job.GetId(), job.GetFunction(), job.GetState().Word(), job.GetAttempts(), age(job.GetCreatedAt()), reasonOf(job)})
			}
			return r.show(c, list, rows...)
		}),
	}
}

func reasonOf(job *fnfleetv1.Job) string {
	if job.GetRetriedAs() != "" {
		return job.GetError().GetReason() + " (retried)"
	}
	return cmp.Or(job.GetError().GetReason(), "-")
}

func podsCommand() *cli.Command {
	var function string
	r := newRemote()
	return &cli.Command{
		Name:     "pods",
		Category: listings,
		Usage:    "list pods",
		Flags:    r.flags(functionFlag(&function)),
		Action: r.action(0, 0, func(c *cli.Context, fleet *client.Client, _ []string) error {
			resp, err := fleet.API().ListPods(c.Context, &fnfleetv1.ListPodsRequest{Function: function})
			if err != nil {
				return err
			}
			rows := [][]any{{"NAME", "FUNCTION", "STATE", "LEASES", "CALLS", "IDLE", "AGE"}}
			for _, pod := range resp.GetPods() {
				rows = append(rows, []any{pod.GetName(), pod.GetFunction(), pod.GetState().Word(), pod.GetLeases(), pod.GetCalls(), age(pod.GetIdleSince()), age(pod.GetCreatedAt())})
			}
			return r.show(c, view.Pods{Pods: view.All(resp.GetPods(), view.PodOf)}, rows...)
		}),
	}
}

func functionsCommand() *cli.Command {
	r := newRemote()
	return &cli.Command{
		Name:     "functions",
		Category: listings,
		Usage:    "list functions",
		Flags:    r.flags(),
		Action: r.action(0, 0, func(c *cli.Context, fleet *client.Client, _ []string) error {
			resp, err := fleet.API().ListFunctions(c.Context, &fnfleetv1.ListFunctionsRequest{})
			if err != nil {
				return err
			}
			rows := [][]any{{"NAME", "QUEUED", "RUNNING", "PODS", "PROBLEM", "SOURCE"}}
			for _, f := range resp.GetFunctions() {
				rows = append(rows, []any{f.GetName(), f.GetQueued(), f.GetRunning(), f.GetReadyPods(), cmp.Or(problemOf(f).GetReason(), "-"), cmp.Or(f.GetSource(), "-")})
			}
			return r.show(c, view.Functions{Functions: view.All(resp.GetFunctions(), view.FunctionOf)}, rows...)
		}),
	}
}

// problemOf returns the gravest, or nil.
func problemOf(f *fnfleetv1.Function) *fnfleetv1.Error {
	var stale *fnfleetv1.Error
	if cause := f.GetBuild().GetError(); cause != nil {
		stale = &fnfleetv1.Error{Reason: cause.GetReason(), Message: buildProblem(f.GetBuild())}
		if f.GetBuild().GetServingArtifact() == "" {
			return stale
		}
	}
	return cmp.Or(f.GetStartError(), stale, f.GetUnresponsive())
}

// summary is the JSON of "fnfleet status".
type summary struct {
	Server    string `json:"server"`
	Workers   int64  `json:"workers"`
	Functions int    `json:"functions"`
	Queued    int64  `json:"queued"`
	Running   int64  `json:"running"`
	ReadyPods int32  `json:"readyPods"`
	// KeylessWorkers lack the dispatcher's seal keys.
	KeylessWorkers int64 `json:"keylessWorkers,omitempty"`
	// RedisFaults say why Redis takes no new job.
	RedisFaults []string `json:"redisFaults,omitempty"`
	// Problems maps a function to why its pods do not start or answer, or its newest source does not serve.
	Problems map[string]string `json:"problems"`
}

func statusCommand() *cli.Command {
	r := newRemote()
	return &cli.Command{
		Name:     "status",
		Category: listings,
		Usage:    "sum up the fleet, and show what keeps jobs from running",
		Flags:    r.flags(),
		Action: r.action(0, 0, func(c *cli.Context, fleet *client.Client, _ []string) error {
			resp, err := fleet.API().ListFunctions(c.Context, &fnfleetv1.ListFunctionsRequest{})
			if err != nil {
				return err
			}
			s := summary{Server: r.server, Workers: resp.GetWorkers(), Functions: len(resp.GetFunctions()), Problems: map[string]string{}}
			var problems [][]any
			s.RedisFaults = resp.GetRedisFaults()
			for _, fault := range s.RedisFaults {
				problems = append(problems, []any{"Problem:", fault})
			}
			if s.Workers == 0 {
				problems = append(problems, []any{"Problem:", "no worker is running, so jobs only wait; start one with fnfleet worker"})
			}
			if s.KeylessWorkers = resp.GetKeylessWorkers(); s.KeylessWorkers > 0 {
				problems = append(problems, []any{"Problem:", fmt.Sprintf("%d of the workers cannot run sealed jobs; give them the dispatcher's --seal-keys", s.KeylessWorkers)})
			}
			for _, f := range resp.GetFunctions() {
				s.Queued += f.GetQueued()
				s.Running += f.GetRunning()
				s.ReadyPods += f.GetReadyPods()
				if cause := problemOf(f); cause != nil {
					s.Problems[f.GetName()] = cause.GetMessage()
					problems = append(problems, []any{"Problem:", f.GetName() + ": " + cause.GetMessage()})
				}
			}
			return r.show(c, s, append([][]any{
				{"Server:", s.Server}, {"Workers:", s.Workers}, {"Functions:", s.Functions}, {"Queued jobs:", s.Queued}, {"Running jobs:", s.Running}, {"Ready pods:", s.ReadyPods},
			}, problems...)...)
		}),
	}
}
