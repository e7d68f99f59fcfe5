package store

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// revision returns the fixture of a later pool of the same function.
func (f *fixture) revision(n int64) *fixture {
	next := *f
	next.pool = pool.New(pool.Spec{Function: "fn", Command: []string{fmt.Sprint(n)}}, f.pool.Limits, n)
	return &next
}

func (f *fixture) wantBlocked() {
	f.t.Helper()
	if err := f.Reserve(f.ctx, f.pool, NewToken(), Demand); !errors.Is(err, ErrBlocked) {
		f.t.Fatalf("revision %d reserved a pod: %v", f.pool.Revision, err)
	}
}

// preempt deletes a pod as a launcher would, and returns its name.
func (f *fixture) preempt() string {
	poolID, name, err := f.Preempt(f.ctx, f.pool)
	if testkit.Check(f.t, err); name != "" {
		testkit.Check(f.t, f.Remove(f.ctx, poolID, name))
	}
	return name
}

func TestRevisionsTakeTurnsAtOnePod(t *testing.T) {
	onBothLuas(t, func(first *fixture) {
		t := first.t
		second, third := first.revision(2), first.revision(3)
		for _, f := range []*fixture{first, second, third} {
			f.submit()
		}
		first.addPods("a")
		second.wantBlocked()
		third.wantBlocked()
		if name := second.preempt(); name != "" {
			t.Fatalf("pod %s was taken before its pool had had its turn", name)
		}
		for _, field := range []string{"created", "readied"} {
			first.rdb.HIncrBy(first.ctx, first.poolKey(first.pool.ID, "pod:a"), field, -podSlice.Microseconds())
		}
		if name := third.preempt(); name != "a" {
			t.Fatalf("took pod %q", name)
		}
		// The pool that has waited longest goes first.
		first.wantBlocked()
		third.wantBlocked()
		testkit.Check(t, second.Reserve(second.ctx, second.pool, "b", Demand))
		third.wantBlocked()
	}, func(l *pool.Limits) { l.MaxPods = 1 })
}

func TestANewRevisionGetsItsShareAtOnce(t *testing.T) {
	t.Parallel()
	old := newFixture(t, func(l *pool.Limits) { l.MaxPods = 4 })
	next := old.revision(2)
	for range 10 {
		old.submit()
		next.submit()
	}
	old.addPods("a", "b", "c", "d")
	for next.wantBlocked(); next.preempt() != ""; next.wantBlocked() {
		old.wantBlocked()
		testkit.Check(t, next.Reserve(next.ctx, next.pool, NewToken(), Demand))
	}
	if got := fmt.Sprint(len(old.status().Pods), len(next.status().Pods)); got != "2 2" {
		t.Errorf("the revisions have %s pods", got)
	}
}

func TestRevisionsThatRaceKeepToTheMaximum(t *testing.T) {
	t.Parallel()
	base := newFixture(t)
	var racing sync.WaitGroup
	var reserved atomic.Int32
	for n := range int64(8) {
		f := base.revision(n + 2)
		for range 5 {
			f.submit()
		}
		racing.Go(func() {
			for range 5 {
				if err := f.Reserve(f.ctx, f.pool, NewToken(), Demand); err == nil {
					reserved.Add(1)
				} else if !errors.Is(err, ErrUnneeded) {
					t.Error(err)
				}
			}
		})
	}
	if racing.Wait(); int(reserved.Load()) != len(base.pods()) || reserved.Load() > base.pool.Limits.MaxPods {
		t.Errorf("%d pods were reserved, and the registry has %d", reserved.Load(), len(base.pods()))
	}
}

func TestRevisionsShareTheQueueAndTheSpace(t *testing.T) {
	onBothLuas(t, func(old *fixture) {
		t := old.t
		next := old.revision(2)
		waiting := old.submit()
		old.submit()
		refusal := func(maxBytes int64) error {
			return next.Submit(next.ctx, next.submission(func(s *Submission) { s.Retention.MaxBytes = maxBytes }))[0].Err
		}
		if err := refusal(later.Nanoseconds()); !errors.Is(err, ErrQueueFull) {
			t.Errorf("with the old revision's queue full: %v", err)
		}
		testkit.Must(old.Cancel(old.ctx, waiting, ""))
		testkit.Check(t, old.ShareLimits(old.ctx, testkit.Must(old.DuePools(old.ctx)), later))
		if err := refusal(3 * recordBytes); !errors.Is(err, ErrTooManyBytes) {
			t.Errorf("with the space taken: %v", err)
		}
		testkit.Check(t, refusal(4*recordBytes))
	}, func(l *pool.Limits) { l.MaxQueued = 2 })
}

func TestAWarmPodIsNotTakenFromARevisionWithWork(t *testing.T) {
	t.Parallel()
	old := newFixture(t, func(l *pool.Limits) { l.MinPods, l.MaxPods = 1, 1 })
	next := old.revision(2)
	old.submit()
	old.addPods("a")
	if err := next.Reserve(next.ctx, next.pool, "b", Warm); !errors.Is(err, ErrUnneeded) || errors.Is(err, ErrBlocked) {
		t.Errorf("got %v", err)
	}
}

func TestARevisionThatNeverStartsDoesNotStarveItsFix(t *testing.T) {
	onBothLuas(t, func(broken *fixture) {
		t, fixed := broken.t, broken.revision(2)
		broken.submit()
		fixed.submit()
		testkit.Check(t, broken.Reserve(broken.ctx, broken.pool, "a", Demand))
		if fixed.wantBlocked(); fixed.preempt() != "" {
			t.Fatal("a start was cut short at once")
		}
		broken.rdb.HIncrBy(broken.ctx, broken.poolKey(broken.pool.ID, "pod:a"), "created", -podSlice.Microseconds())
		if name := fixed.preempt(); name != "a" {
			t.Fatalf("took pod %q", name)
		}
		testkit.Check(t, fixed.Reserve(fixed.ctx, fixed.pool, "b", Demand))
		if err := broken.Reserve(broken.ctx, broken.pool, "c", Demand); !errors.Is(err, ErrUnneeded) || errors.Is(err, ErrBlocked) {
			t.Errorf("the broken revision may take the pod back: %v", err)
		}
	}, func(l *pool.Limits) { l.MaxPods = 1 })
}
