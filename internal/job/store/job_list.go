package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// tieSlack is how many jobs of one pool may share a microsecond. A scan starts at its cursor's time,
// and drops the entries that it has seen.
const tieSlack = 16

// A listing by owner or reason looks at searchWindow jobs of each index in a round, and at searchRounds of those
// for one page. That bounds how long it holds Redis, and its caller.
const searchWindow, searchRounds = 2000, 25

// ErrBadCursor means that a cursor did not come from [Store.List].
var ErrBadCursor = errors.New("malformed cursor")

// position is a job's place in an index.
type position struct {
	time int64
	id   string
}

func (p position) compare(q position) int {
	return cmp.Or(cmp.Compare(p.time, q.time), strings.Compare(p.id, q.id))
}

func positions(r record) []position {
	var all []position
	for id := range r {
		all = append(all, position{r.int(id), id})
	}
	return all
}

// Query selects jobs to list.
type Query struct {
	// Those up to Reason may be left empty, to select all. Reason is that of a job's end.
	Function, Owner string
	State           fnfleetv1.JobState
	Reason          string
	Cursor          string
	Limit           int
}

func (q Query) indexes() []any {
	switch {
	case q.Reason != "" && q.State == fnfleetv1.JobState_JOB_STATE_UNSPECIFIED:
		return []any{"jobs:failed", "jobs:cancelled"}
	case q.State == fnfleetv1.JobState_JOB_STATE_UNSPECIFIED:
		return []any{"jobs:" + scheduled, "jobs:queued", "jobs:running", "jobs:succeeded", "jobs:failed", "jobs:cancelled"}
	case q.State == fnfleetv1.JobState_JOB_STATE_QUEUED:
		return []any{"jobs:" + scheduled, "jobs:queued"}
	default:
		return []any{"jobs:" + q.State.Word()}
	}
}

func (q Query) start() (position, error) {
	if q.Cursor == "" {
		return position{time: math.MaxInt64}, nil
	}
	micros, id, _ := strings.Cut(q.Cursor, ".")
	t, err := strconv.ParseInt(micros, 10, 64)
	if err != nil || !jobIDPattern.MatchString(id) {
		return position{}, ErrBadCursor
	}
	return position{t, id}, nil
}

// List returns summaries of the jobs of those functions that are wanted, newest first, and the cursor of the next
// page, if there is one.
func (s *Store) List(ctx context.Context, q Query, wanted func(function string) bool) (jobs []*fnfleetv1.Job, next string, err error) {
	start, err := q.start()
	if err != nil {
		return nil, "", err
	}
	pools, err := s.Pools(ctx, q.Function)
	if err != nil {
		return nil, "", err
	}
	pools = slices.DeleteFunc(pools, func(e PoolEntry) bool { return !wanted(e.Function) })

	var page []position
	for round := 0; round < searchRounds && start.time > 0 && len(page) <= q.Limit; round++ {
		var found []position
		if found, start, err = s.search(ctx, pools, q, start); err != nil {
			return nil, "", err
		}
		page = append(page, found...)
	}
	if len(page) > q.Limit {
		page, start = page[:q.Limit], page[q.Limit-1]
	}
	if start.time > 0 {
		next = fmt.Sprintf("%d.%s", start.time, start.id)
	}
	jobs, err = s.summaries(ctx, page, func(_ position, _ record, job *fnfleetv1.Job) bool {
		return q.State == fnfleetv1.JobState_JOB_STATE_UNSPECIFIED || job.GetState() == q.State
	})
	return jobs, next, err
}

// search returns jobs from before start, newest first. Unless they fill more than a page, they are all that there
// are down to rest, which is zero at the end.
func (s *Store) search(ctx context.Context, pools []PoolEntry, q Query, start position) (found []position, rest position, err error) {
	limit := q.Limit + tieSlack
	window := limit
	if q.Owner != "" || q.Reason != "" {
		window = searchWindow
	}
	calls := make([]call, len(pools))
	for i, p := range pools {
		calls[i] = call{script: "list", pool: p.ID, args: append([]any{start.time, limit, window, q.Owner, q.Reason}, q.indexes()...)}
	}
	records, err := s.runAll(ctx, calls)
	for _, r := range records {
		if horizon := r.int("horizon"); horizon > 0 && horizon >= rest.time {
			rest = position{horizon + 1, firstJobID}
		}
		delete(r, "horizon")
		found = append(found, positions(r)...)
	}
	found = slices.DeleteFunc(found, func(p position) bool { return p.compare(start) >= 0 || p.compare(rest) < 0 })
	slices.SortFunc(found, func(a, b position) int { return b.compare(a) })
	return found, rest, err
}

// summaries reads the jobs of a scan. They may have changed or expired since, so keep filters them again.
func (s *Store) summaries(ctx context.Context, page []position, keep func(position, record, *fnfleetv1.Job) bool) ([]*fnfleetv1.Job, error) {
	calls := make([]call, len(page))
	for i, p := range page {
		calls[i] = call{script: "get", pool: poolOf(p.id), args: []any{p.id, string(Summary), ""}}
	}
	records, err := s.runAll(ctx, calls)
	if err != nil {
		return nil, err
	}
	var jobs []*fnfleetv1.Job
	for i, r := range records {
		job, err := s.decodeJob(r)
		if errors.Is(err, ErrNotFound) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if keep(page[i], r, job.Job) {
			jobs = append(jobs, job.Job)
		}
	}
	return jobs, nil
}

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
		cursor.time, stepSize + tieSlack, "jobs:" + scheduled, "jobs:queued", "changes",
	}})
	if err != nil {
		return nil, false, err
	}
	page := slices.DeleteFunc(positions(r), func(p position) bool { return p.compare(cursor) <= 0 })
	if len(page) == 0 {
		return nil, false, nil
	}
	slices.SortFunc(page, position.compare)
	more = len(page) >= stepSize
	page = page[:min(len(page), stepSize)]

	// A job that has changed again comes later.
	jobs, err = f.store.summaries(ctx, page, func(p position, r record, _ *fnfleetv1.Job) bool { return r.int("changed") == p.time })
	if err != nil {
		return nil, false, err
	}
	f.cursors[poolID] = page[len(page)-1]
	return jobs, more, nil
}
