package scheduler

import (
	"context"
	"errors"

	"github.com/fnfleet/fnfleet/internal/job/store"
)

// survey records each function's backlog, and mends a pause that has reached only some of its pools.
func (s *scheduler) survey(ctx context.Context, pools []store.PoolEntry) error {
	if len(pools) == 0 {
		return nil
	}
	backlogs, err := s.Store.Backlogs(ctx, pools)
	if err != nil {
		return err
	}
	pauses, err := s.Store.Pauses(ctx)
	if err != nil {
		return err
	}
	due := map[string]int64{}
	for _, b := range backlogs {
		if due[b.Function] += b.Jobs; b.Paused != (pauses[b.Function] != nil) {
			err = errors.Join(err, s.Store.SyncPause(ctx, b.Function))
		}
	}
	for function, jobs := range due {
		s.Meter.Backlog(function, jobs)
	}
	return err
}
