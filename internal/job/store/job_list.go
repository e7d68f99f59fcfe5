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
	"time"

	"github.com/redis/go-redis/v9"
	"google.golang.org/protobuf/types/known/timestamppb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

// tieSlack is how many jobs of one pool may share a microsecond. A scan starts at its cursor's time,
// and drops the entries that it has seen.
const tieSlack = 16

// A listing that must read records to select jobs looks at searchWindow jobs of each index in a round, and at searchRounds of those
// for one page. That bounds how long it holds Redis, and its caller.
const searchWindow, searchRounds = 2000, 25

// ErrBadCursor means that a cursor did not come from [Store.List], or from the same [Sweep].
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

// Query selects jobs, to list or to sweep.
type Query struct {
	// Those up to Until may be left empty, to select all. Reason is that of a job's end.
	Function, Owner string
	State           fnfleetv1.JobState
	Reason          string
	// Key is a job's fairness key, or else its owner. A job must have all of Labels.
	Key    string
	Labels map[string]string
	// Since and Until bound the time of creation. Until itself is left out.
	Since, Until *timestamppb.Timestamp
	Cursor       string
	Limit        int
}

// fields returns the last arguments of a script that uses filter.lua.
func (q Query) fields() []any { return []any{q.Owner, q.Reason, q.Key, encodeLabels(q.Labels)} }

// span returns Since and Until in microseconds, or limits that leave out no job.
func (q Query) span() (since, until int64) {
	if until = math.MaxInt64; q.Until != nil {
		until = q.Until.AsTime().UnixMicro()
	}
	return q.Since.AsTime().UnixMicro(), until
}

func (q Query) state() string {
	if q.State == fnfleetv1.JobState_JOB_STATE_UNSPECIFIED {
		return ""
	}
	return q.State.Word()
}

func (q Query) start() (position, error) {
	if q.Cursor == "" {
		_, until := q.span()
		return position{until, firstJobID}, nil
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
	jobs, err = s.summaries(ctx, page, func(job *fnfleetv1.Job) bool {
		return q.State == fnfleetv1.JobState_JOB_STATE_UNSPECIFIED || job.GetState() == q.State
	})
	return jobs, next, err
}

// search returns jobs from before start, newest first. Unless they fill more than a page, they are all that there
// are down to rest, which is zero at the end.
func (s *Store) search(ctx context.Context, pools []PoolEntry, q Query, start position) (found []position, rest position, err error) {
	limit := q.Limit + tieSlack
	window := limit
	if q.Owner != "" || q.Reason != "" || q.Key != "" || len(q.Labels) > 0 {
		window = searchWindow
	}
	since, _ := q.span()
	args := append([]any{start.time, since, limit, window, q.state()}, q.fields()...)
	calls := make([]call, len(pools))
	for i, p := range pools {
		calls[i] = call{script: "list", pool: p.ID, args: args}
	}
	records, err := s.runAll(ctx, calls)
	for _, r := range records {
		if horizon := r.int("horizon"); horizon > 0 && horizon >= rest.time {
			rest = position{horizon + 1, firstJobID}
		}
		delete(r, "horizon")
		found = append(found, positions(r)...)
	}
	found = slices.DeleteFunc(found, func(p position) bool { return p.compare(start) >= 0 || p.compare(rest) < 0 || p.time < since })
	slices.SortFunc(found, func(a, b position) int { return b.compare(a) })
	return found, rest, err
}

// summaries reads the jobs of a scan. They may have changed or expired since, so keep filters them again.
func (s *Store) summaries(ctx context.Context, page []position, keep func(*fnfleetv1.Job) bool) ([]*fnfleetv1.Job, error) {
	calls := make([]call, len(page))
	for i, p := range page {
		calls[i] = call{script: "get", pool: poolOf(p.id), args: []any{taskOf(p.id), string(Summary), ""}}
	}
	records, err := s.runAll(ctx, calls)
	if err != nil {
		return nil, err
	}
	var jobs []*fnfleetv1.Job
	for _, r := range records {
		job, err := s.decodeJob(r)
		if errors.Is(err, ErrNotFound) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if !job.GetOutputExpired() && keep(job.Job) {
			jobs = append(jobs, job.Job)
		}
	}
	return jobs, nil
}

// watchTTL is how long pools record changes after a feed last asked them to.
const watchTTL = 30 * time.Second

var watchScript = redis.NewScript(lua("index_watch"))

// Feed reads the jobs that have changed since it was made. It holds one cursor for each pool and
// nothing else, so a reader may fall behind by any amount. It is not safe for concurrent use.
type Feed struct {
	store   *Store
	start   position
	cursors map[string]position
}

// NewFeed returns a feed that starts now. Pools record changes only for feeds, and for this one until ctx ends.
func (s *Store) NewFeed(ctx context.Context) (*Feed, error) {
	now, err := s.watch(ctx)
	if err != nil {
		return nil, err
	}
	go func() {
		for sleep.For(ctx, watchTTL/10) {
			_, _ = s.watch(ctx) // while Redis is away, nothing changes either
		}
	}()
	return &Feed{store: s, start: position{time: now}, cursors: map[string]position{}}, nil
}

// watch has all pools record their changes, and returns Redis's time. A pool that joins the index later learns it from there.
func (s *Store) watch(ctx context.Context) (now int64, err error) {
	times, err := watchScript.Run(ctx, s.rdb, s.indexKeys(""), watchTTL.Milliseconds()).Int64Slice()
	if err != nil {
		return 0, fmt.Errorf("watch in Redis: %w", err)
	}
	pools, err := s.ActivePools(ctx)
	if err == nil {
		_, err = s.runOnPools(ctx, pools, "watch", times[1])
	}
	return times[0], err
}

// Next returns the summaries of a pool's next changed jobs, and whether there may be more.
func (f *Feed) Next(ctx context.Context, poolID string) (jobs []*fnfleetv1.Job, more bool, err error) {
	cursor, key := cmp.Or(f.cursors[poolID], f.start), f.store.poolKey(poolID, "changed")
	changes, err := f.store.rdb.ZRangeByScoreWithScores(ctx, key, &redis.ZRangeBy{
		Min: strconv.FormatInt(cursor.time, 10), Max: "+inf", Count: stepSize + tieSlack,
	}).Result()
	if err != nil {
		return nil, false, fmt.Errorf("read changes in Redis: %w", err)
	}
	var page []position
	var tasks []string
	for _, z := range changes {
		if p := (position{int64(z.Score), poolID + "-" + z.Member.(string)}); p.compare(cursor) > 0 && len(page) < stepSize {
			page, tasks = append(page, p), append(tasks, taskOf(p.id))
		}
	}
	if len(page) == 0 {
		return nil, false, nil
	}
	if jobs, err = f.store.summaries(ctx, page, func(*fnfleetv1.Job) bool { return true }); err != nil {
		return nil, false, err
	}

	// A job that has changed again meanwhile comes later.
	latest, err := f.store.rdb.ZMScore(ctx, key, tasks...).Result()
	if err != nil {
		return nil, false, fmt.Errorf("read changes in Redis: %w", err)
	}
	f.cursors[poolID] = page[len(page)-1]
	return slices.DeleteFunc(jobs, func(job *fnfleetv1.Job) bool {
		i := slices.Index(tasks, taskOf(job.GetId()))
		return int64(latest[i]) > page[i].time
	}), len(page) == stepSize, nil
}
