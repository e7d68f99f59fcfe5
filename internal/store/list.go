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
	// Function and State may be left empty, to select all.
	Function string
	State    fnfleetv1.JobState
	Cursor   string
	Limit    int
}

func (q Query) indexes() []any {
	switch q.State {
	case fnfleetv1.JobState_JOB_STATE_UNSPECIFIED:
		return []any{"jobs:held", "jobs:queued", "jobs:running", "jobs:succeeded", "jobs:failed", "jobs:cancelled"}
	case fnfleetv1.JobState_JOB_STATE_QUEUED:
		return []any{"jobs:held", "jobs:queued"}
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

// List returns summaries of jobs, newest first, and the cursor of the next page, if there is one.
func (s *Store) List(ctx context.Context, q Query) (jobs []*fnfleetv1.Job, next string, err error) {
	start, err := q.start()
	if err != nil {
		return nil, "", err
	}
	pools, err := s.Pools(ctx, q.Function)
	if err != nil {
		return nil, "", err
	}
	calls := make([]call, len(pools))
	for i, p := range pools {
		calls[i] = call{script: "scan", pool: p.ID, args: append([]any{"descending", start.time, q.Limit + tieSlack}, q.indexes()...)}
	}
	records, err := s.runAll(ctx, calls)
	if err != nil {
		return nil, "", err
	}

	var page []position
	for _, r := range records {
		page = append(page, positions(r)...)
	}
	page = slices.DeleteFunc(page, func(p position) bool { return p.compare(start) >= 0 })
	slices.SortFunc(page, func(a, b position) int { return b.compare(a) })
	if len(page) > q.Limit {
		page = page[:q.Limit]
		next = fmt.Sprintf("%d.%s", page[q.Limit-1].time, page[q.Limit-1].id)
	}
	jobs, err = s.summaries(ctx, page, func(_ position, _ record, job *fnfleetv1.Job) bool {
		return q.State == fnfleetv1.JobState_JOB_STATE_UNSPECIFIED || job.GetState() == q.State
	})
	return jobs, next, err
}

// summaries reads the jobs of a scan. They may have changed or expired since, so keep has a last say.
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
