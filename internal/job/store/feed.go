package store

import (
	"context"
	"fmt"
	"slices"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// Feed reads the jobs that have changed since it was made. It holds one cursor for each pool and
// nothing else, so a reader may fall behind by any amount. It is not safe for concurrent use.
type Feed struct {
	store   *Store
	start   position
	cursors map[string]position
}

// NewFeed returns a feed that starts now.
func (s *Store) NewFeed(ctx context.Context) (*Feed, error) {
	now, err := s.rdb.Time(ctx).Result()
	if err != nil {
		return nil, fmt.Errorf("read the time in Redis: %w", err)
	}
	return &Feed{store: s, start: position{time: now.UnixMicro()}, cursors: map[string]position{}}, nil
}

// Next returns the summaries of a pool's next changed jobs, and whether there may be more.
func (f *Feed) Next(ctx context.Context, poolID string) (jobs []*fnfleetv1.Job, more bool, err error) {
	cursor, ok := f.cursors[poolID]
	if !ok {
		cursor = f.start
	}
	// A job that has not changed since it was recorded is only in the index of its state.
	r, err := f.store.run(ctx, call{script: "scan", pool: poolID, args: []any{
		cursor.time, batchSize + tieSlack, "jobs:held", "jobs:queued", "changes",
	}})
	if err != nil {
		return nil, false, err
	}
	page := slices.DeleteFunc(positions(r), func(p position) bool { return p.compare(cursor) <= 0 })
	if len(page) == 0 {
		return nil, false, nil
	}
	slices.SortFunc(page, position.compare)
	more = len(page) >= batchSize
	page = page[:min(len(page), batchSize)]

	// A job that has changed again comes later.
	jobs, err = f.store.summaries(ctx, page, func(p position, r record, _ *fnfleetv1.Job) bool { return r.int("changed") == p.time })
	if err != nil {
		return nil, false, err
	}
	f.cursors[poolID] = page[len(page)-1]
	return jobs, more, nil
}
