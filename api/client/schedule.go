package client

import (
	"context"
	"iter"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// Schedules yields the schedules of a function, or with "" of all, with their next times and their last runs. An error ends
// the sequence.
func (c *Client) Schedules(ctx context.Context, function string) iter.Seq2[*fnfleetv1.Schedule, error] {
	return func(yield func(*fnfleetv1.Schedule, error) bool) {
		req := &fnfleetv1.ListSchedulesRequest{Function: function}
		for {
			page, err := c.api.ListSchedules(ctx, req)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, schedule := range page.GetSchedules() {
				if !yield(schedule, nil) {
					return
				}
			}
			if req.PageToken = page.GetNextPageToken(); req.GetPageToken() == "" {
				return
			}
		}
	}
}

// Fire runs a schedule now, under its overlap policy. schedule may be empty if the function has only one. The run names its
// job, unless it has to wait.
func (c *Client) Fire(ctx context.Context, function, schedule string) (*fnfleetv1.ScheduleRun, error) {
	resp, err := c.api.FireSchedule(ctx, &fnfleetv1.FireScheduleRequest{Function: function, Schedule: schedule})
	return resp.GetRun(), err
}
