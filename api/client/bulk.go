package client

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// progressStep is how many jobs a bulk change does between two reports of its progress.
const progressStep = 1000

// Bulk is a change of many jobs. It leaves out those that are submitted after it began.
type Bulk struct {
	// Filter must select something, unless All is set. An empty field of it selects all jobs, so check values that come from users.
	Filter Filter
	All    bool
	// DryRun only counts the jobs.
	DryRun bool
	// Progress, unless it is nil, is called as the change goes on. The jobs are then counted first, for total.
	Progress func(done, total int64)
}

// BulkCancel cancels the unfinished jobs that match. Like the other bulk changes, it returns what it has done even with an
// error, and is safe to repeat.
func (c *Client) BulkCancel(ctx context.Context, bulk Bulk) (*fnfleetv1.BulkResult, error) {
	return bulk.run(func(s *fnfleetv1.Selection) (*fnfleetv1.BulkResult, error) {
		resp, err := c.api.BulkCancel(ctx, &fnfleetv1.BulkCancelRequest{Selection: s})
		return resp.GetResult(), err
	})
}

// BulkRetry retries the failed jobs that match. One that is refused is among the result's refusals, and stops no other.
func (c *Client) BulkRetry(ctx context.Context, bulk Bulk) (*fnfleetv1.BulkResult, error) {
	return bulk.run(func(s *fnfleetv1.Selection) (*fnfleetv1.BulkResult, error) {
		resp, err := c.api.BulkRetry(ctx, &fnfleetv1.BulkRetryRequest{Selection: s})
		return resp.GetResult(), err
	})
}

// BulkDelete deletes the ended jobs that match.
func (c *Client) BulkDelete(ctx context.Context, bulk Bulk) (*fnfleetv1.BulkResult, error) {
	return bulk.run(func(s *fnfleetv1.Selection) (*fnfleetv1.BulkResult, error) {
		resp, err := c.api.BulkDelete(ctx, &fnfleetv1.BulkDeleteRequest{Selection: s})
		return resp.GetResult(), err
	})
}

// bulkCall makes one call of a bulk change.
type bulkCall func(*fnfleetv1.Selection) (*fnfleetv1.BulkResult, error)

func (b Bulk) run(call bulkCall) (*fnfleetv1.BulkResult, error) {
	f := b.Filter
	filter := &fnfleetv1.JobFilter{
		Function: unlessEmpty(f.Function), State: f.State, Reason: unlessEmpty(f.Reason), Key: unlessEmpty(f.Key),
		Labels: f.Labels, Since: timestampOf(f.Since), Until: timestampOf(f.Until),
	}
	if b.Progress == nil || b.DryRun {
		return call.all(&fnfleetv1.Selection{Filter: filter, All: b.All, DryRun: b.DryRun}, func(int64) {})
	}
	counted, err := call.all(&fnfleetv1.Selection{Filter: filter, All: b.All, DryRun: true}, func(int64) {})
	if err != nil {
		return &fnfleetv1.BulkResult{}, err
	} else if counted.GetCount() == 0 {
		return counted, nil
	}
	if f.Until.IsZero() || f.Until.After(counted.GetBeganAt().AsTime()) {
		filter.Until = counted.GetBeganAt()
	}
	b.Progress(0, counted.GetCount())
	return call.all(&fnfleetv1.Selection{Filter: filter, PageSize: progressStep}, func(done int64) {
		b.Progress(done, max(done, counted.GetCount()))
	})
}

// all follows a change's page tokens, and adds the results up.
func (call bulkCall) all(selection *fnfleetv1.Selection, progress func(done int64)) (*fnfleetv1.BulkResult, error) {
	sum := &fnfleetv1.BulkResult{}
	for {
		page, err := call(selection)
		if err != nil {
			return sum, err
		}
		sum.Count, sum.Skipped, sum.BeganAt = sum.GetCount()+page.GetCount(), sum.GetSkipped()+page.GetSkipped(), page.GetBeganAt()
		sum.Jobs, sum.Refusals = append(sum.Jobs, page.GetJobs()...), append(sum.Refusals, page.GetRefusals()...)
		progress(sum.GetCount() + int64(len(sum.GetRefusals())))
		if selection.PageToken = page.GetNextPageToken(); selection.PageToken == "" {
			return sum, nil
		}
	}
}

func unlessEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func timestampOf(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}
