package calls

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

const (
	// waitsAtOnce bounds the outputs that are on their way.
	waitsAtOnce  = 8
	explainEvery = 2 * time.Second
)

func (b *batch) awaitAll(c *cli.Context, fleet *client.Client) error {
	waited := slices.DeleteFunc(slices.Clone(b.files), func(f *file) bool { return f.job == nil })
	bar := newBar(c, "running", len(waited))
	defer func() { _ = bar.Clear() }()
	group, ctx := errgroup.WithContext(c.Context)
	group.SetLimit(waitsAtOnce)
	for _, f := range waited {
		group.Go(func() error {
			defer func() { _ = bar.Add(1) }()
			return f.await(ctx, fleet)
		})
	}
	return group.Wait()
}

// await follows a failed job to the one that has retried it.
func (f *file) await(ctx context.Context, fleet *client.Client) error {
	for id := f.job.GetId(); ; {
		result, err := awaitJob(ctx, fleet, id)
		if status.Code(err) == codes.NotFound {
			f.fault = errors.New("its job has expired, or Redis has lost it")
			return nil
		} else if err != nil {
			return err
		}
		if f.job, id = result.Job, result.Job.GetRetriedAs(); id != "" {
			continue
		}
		if f.job.Log, f.job.Results = nil, nil; f.output == "" || f.job.GetState() != fnfleetv1.JobState_JOB_STATE_SUCCEEDED {
			return nil
		}
		err = writeOutput(f.output, result.Output)
		f.written = err == nil
		return cmdline.Usage(err)
	}
}

// explainWait notes what keeps a function's jobs from running whenever that changes, until it is stopped.
func explainWait(c *cli.Context, server string, fleet *client.Client, function string) (stop func()) {
	ctx, cancel := context.WithCancel(c.Context)
	var done sync.WaitGroup
	done.Go(func() {
		for noted := ""; sleep.For(ctx, explainEvery); {
			why := obstacle(ctx, server, fleet, function)
			if why != "" && why != noted && ctx.Err() == nil {
				cmdline.Notef(c, "Waiting: %s", why)
			}
			noted = why
		}
	})
	return func() {
		cancel()
		done.Wait()
	}
}

func obstacle(ctx context.Context, server string, fleet *client.Client, function string) string {
	resp, err := fleet.API().ListFunctions(ctx, &fnfleetv1.ListFunctionsRequest{Function: function, OmitManifests: true})
	if err != nil {
		return explainStatus(server, err).Error()
	}
	if resp.GetWorkers() == 0 {
		return noWorker
	}
	// A dispatcher of an earlier release lists them all.
	if functions := resp.GetFunctions(); len(functions) == 1 {
		if functions[0].GetPause() != nil {
			return function + " is paused; see fnfleet resume"
		}
		return view.ProblemOf(functions[0]).GetMessage()
	}
	return ""
}
