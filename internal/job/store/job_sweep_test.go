package store

import (
	"fmt"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// sweep makes a bulk change with a new [Sweep] for each step, as calls with page tokens do.
func (f *fixture) sweep(action Action, dryRun bool, q Query, afterStep func()) (count int64) {
	f.t.Helper()
	for {
		w := testkit.Must(f.NewSweep(f.ctx, action, dryRun, q, anyFunction))
		if !w.Done() {
			count += testkit.Must(w.Step(f.ctx, 7)).Count
		}
		if q.Cursor = w.Cursor(); q.Cursor == "" {
			return count
		}
		afterStep()
	}
}

func TestASweepChangesEachMatchingJobOnceAndNoLaterOne(t *testing.T) {
	t.Parallel()
	for name, rdb := range map[string]redis.UniversalClient{"usual": testkit.AnyRedis(t), "embedded": testkit.EmbeddedRedis(t)} {
		t.Run(name, func(t *testing.T) {
			f, other, labels := fixtureOn(t, rdb), newPool("other"), map[string]string{"a": "%1"}
			var matching []string
			for i := range 60 {
				id := f.submit(func(s *Submission) {
					if s.FairKey = fmt.Sprint(i % 4); i%2 == 0 {
						s.Pool = other
					}
					if i%3 > 0 {
						s.Labels = labels
					}
				})
				if i%3 > 0 {
					matching = slices.Insert(matching, 0, id)
				}
			}
			// Jobs may share a microsecond, also where a step would end.
			for _, id := range matching[5:25] {
				testkit.Check(t, rdb.ZAdd(f.ctx, f.poolKey(poolOf(id), "index:open"), redis.Z{Score: 1000, Member: taskOf(id)}).Err())
			}

			q, addOne := Query{Labels: labels}, func() { f.submit(func(s *Submission) { s.Labels = labels }) }
			counts := []int64{f.sweep(CancelJobs, true, q, func() {}), f.sweep(CancelJobs, false, q, addOne)}
			if got := f.listAll(Query{State: cancelled}); !slices.Equal(got, matching) {
				t.Errorf("cancelled %v, want %v", got, matching)
			}
			counts = append(counts, f.sweep(DeleteJobs, false, Query{Key: "1"}, addOne), f.sweep(DeleteJobs, false, q, addOne), f.sweep(DeleteJobs, true, Query{}, addOne))
			if want := []int64{40, 40, 10, 30, 0}; !slices.Equal(counts, want) {
				t.Errorf("the counts are %v, want %v", counts, want)
			}
		})
	}
}

func TestASweepLeavesTheOtherJobsInTheirOrder(t *testing.T) {
	t.Parallel()
	for name, rdb := range map[string]redis.UniversalClient{"usual": testkit.AnyRedis(t), "embedded": testkit.EmbeddedRedis(t)} {
		t.Run(name, func(t *testing.T) {
			f, labels := fixtureOn(t, rdb), map[string]string{"a": "1"}
			var kept []string
			for i := range 40 {
				if i%3 == 0 {
					kept = slices.Insert(kept, 0, taskOf(f.submit()))
				} else {
					f.submit(func(s *Submission) { s.Labels = labels })
				}
			}
			f.sweep(CancelJobs, false, Query{Labels: labels}, func() {})
			if got := rdb.LRange(f.ctx, "asynq:{"+f.Queue(f.pool.ID)+"}:pending", 0, -1).Val(); !slices.Equal(got, kept) {
				t.Errorf("the queue is %v, want %v", got, kept)
			}
		})
	}
}

func TestCancellingRunningJobsSparesThoseThatStartMeanwhile(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a", "b")
	first, second := f.submit(), f.submit()
	f.take(f.Store)
	if n := f.sweep(CancelJobs, false, Query{State: running}, func() { f.take(f.Store) }); n != 1 {
		t.Errorf("%d jobs were cancelled, want 1", n)
	}
	f.want(first, cancelled, "Cancelled")
	f.want(second, running, "")
}
