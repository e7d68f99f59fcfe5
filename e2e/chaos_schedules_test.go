//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/e2e/history"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// chaosSchedules gives the interval of each schedule. They queue and catch up on all, so that no time may go without a job.
var chaosSchedules = map[string]time.Duration{"cron": 2 * time.Second, "every": 3 * time.Second}

// startSchedules defines a function with schedules. check waits until they have caught up, and returns each time that has two
// jobs or none. It deletes the function.
func (x *chaos) startSchedules() (check func() (faults []string)) {
	const policies = "overlap: queue, catchUp: all"
	x.ask(func(ctx context.Context, api fnfleetv1.JobsClient) error {
		_, err := api.ApplyFunction(ctx, &fnfleetv1.ApplyFunctionRequest{Manifest: x.manifest("scheduled", "true", "keep: {succeeded: 24h}",
			"schedules: [{name: cron, cron: '*/2 * * * * *', "+policies+"}, {name: every, cron: '@every 3s', "+policies+"}]")})
		return err
	})
	defined := time.Now()

	return func() (faults []string) {
		until := time.Now()
		testkit.Within(x.t, 4*testkit.WaitTimeout, 250*time.Millisecond, "the schedules have caught up", func() bool { return x.caughtUp(until) })
		x.ask(func(ctx context.Context, api fnfleetv1.JobsClient) error {
			_, err := api.DeleteFunction(ctx, &fnfleetv1.DeleteFunctionRequest{Name: "scheduled"})
			return err
		})
		jobs, total := x.jobsByTime(), 0
		for name, interval := range chaosSchedules {
			first := defined.Add(interval)
			for at := range jobs[name] {
				if at.Before(first) {
					first = at
				}
			}
			for at := first; at.Before(until); at = at.Add(interval) {
				if total++; len(jobs[name][at]) != 1 {
					faults = append(faults, fmt.Sprintf("schedule %s has the jobs %v for %s", name, jobs[name][at], at.Format(time.TimeOnly)))
				}
			}
		}
		x.t.Logf("%d scheduled times, of which %d have two jobs or none", total, len(faults))
		return faults
	}
}

func (x *chaos) ask(request func(context.Context, fnfleetv1.JobsClient) error) {
	x.retryRequest(&history.Call{}, request)
}

// caughtUp reports whether each schedule has given a job to a time after the given one.
func (x *chaos) caughtUp(until time.Time) bool {
	resp, _ := x.callers[0].ListSchedules(x.ctx, &fnfleetv1.ListSchedulesRequest{Function: "scheduled"}) // a failure counts as no
	done := map[string]bool{}
	for _, s := range resp.GetSchedules() {
		for _, run := range s.GetRuns() {
			if run.GetJob() != "" && run.GetTime().AsTime().After(until) {
				done[s.GetName()] = true
			}
		}
	}
	return len(done) == len(chaosSchedules)
}

// jobsByTime returns the ids of each schedule's jobs, once they have ended.
func (x *chaos) jobsByTime() map[string]map[time.Time][]string {
	jobs := map[string]map[time.Time][]string{}
	for name := range chaosSchedules {
		jobs[name] = map[time.Time][]string{}
	}
	for req := (&fnfleetv1.ListRequest{Function: "scheduled", PageSize: 1000}); ; {
		var page *fnfleetv1.ListResponse
		x.ask(func(ctx context.Context, api fnfleetv1.JobsClient) (err error) {
			page, err = api.List(ctx, req)
			return err
		})
		for _, job := range page.GetJobs() {
			at := job.GetScheduledFor().AsTime()
			if jobs[job.GetSchedule()][at] = append(jobs[job.GetSchedule()][at], job.GetId()); !job.GetState().Ended() {
				x.await(&history.Call{IDs: []string{job.GetId()}})
			}
		}
		if req.PageToken = page.GetNextPageToken(); req.GetPageToken() == "" {
			return jobs
		}
	}
}
