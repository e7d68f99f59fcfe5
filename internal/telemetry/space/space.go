// Package space adds up what each function's jobs take in Redis, for listings and gauges. The store counts by pool, and
// enforces the limits; this package only reads.
package space

import (
	"context"
	"slices"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/store"
)

// Pool is a pool that holds anything, and its status.
type Pool struct {
	store.PoolEntry
	store.Status
	// InUse says that it may have pods or unfinished jobs. Any other pool holds only jobs that have ended.
	InUse bool
}

// Read returns the pools of the wanted functions, and the space of each of those functions that has any job.
func Read(ctx context.Context, s *store.Store, wanted func(function string) bool) ([]Pool, map[string]*fnfleetv1.Space, error) {
	entries, err := s.Pools(ctx, "")
	if err != nil {
		return nil, nil, err
	}
	used, err := s.PoolsInUse(ctx)
	if err != nil {
		return nil, nil, err
	}
	inUse := make(map[string]bool, len(used))
	for _, e := range used {
		inUse[e.ID] = true
	}
	entries = slices.DeleteFunc(entries, func(e store.PoolEntry) bool { return !wanted(e.Function) })
	statuses, err := s.Statuses(ctx, entries)
	if err != nil {
		return nil, nil, err
	}
	pools := make([]Pool, len(entries))
	for i, e := range entries {
		pools[i] = Pool{e, statuses[i], inUse[e.ID]}
	}
	return pools, sum(pools), nil
}

func sum(pools []Pool) map[string]*fnfleetv1.Space {
	spaces := map[string]*fnfleetv1.Space{}
	for _, p := range pools {
		if p.MaxBytes == 0 || p.Bytes+p.FailedBytes == 0 {
			continue
		}
		if spaces[p.Function] == nil {
			spaces[p.Function] = &fnfleetv1.Space{}
		}
		s := spaces[p.Function]
		s.Bytes, s.FailedBytes, s.JobsWait = s.GetBytes()+p.Bytes, s.GetFailedBytes()+p.FailedBytes, s.GetJobsWait() || p.OutOfSpace
		s.MaxBytes, s.FailedBudget = max(s.GetMaxBytes(), p.MaxBytes), max(s.GetFailedBudget(), p.FailedBudget)
	}
	for _, s := range spaces {
		s.Bytes += max(0, s.GetFailedBytes()-s.GetFailedBudget())
	}
	return spaces
}
