package store

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func (f *fixture) isGone(id string) bool { return f.rdb.Exists(f.ctx, f.recordKey(id)).Val() == 0 }

func TestAJobOutlivesItsResultWhileItsKeyIsBound(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		t := f.t
		f.addPods("a")
		for name, remove := range map[string]func(id string){
			"collected":         func(id string) { f.age(id, 2*later); f.collect() },
			"not collected yet": func(id string) { f.age(id, 2*later) },
			"deleted":           func(id string) { testkit.Check(t, f.Delete(f.ctx, id)) },
		} {
			sub := f.submission(func(s *Submission) { s.BoundFor = 3 * later })
			f.Submit(f.ctx, sub)
			f.work(Outcome{Verdict: Succeeded, Output: []byte("output")})
			remove(sub.ID)

			repeat := f.Submit(f.ctx, sub)[0]
			if job := testkit.Must(repeat.Job, repeat.Err); !repeat.Repeat || job.GetState() != succeeded || !job.GetOutputExpired() || job.HasOutput {
				t.Errorf("%s: the repeat gave %+v", name, job)
			}
			if _, err := f.Get(f.ctx, sub.ID, WithOutput, ""); errors.Is(err, ErrNotFound) != (name == "deleted") {
				t.Errorf("%s: reading it gave %v", name, err)
			}
			if listed := f.listAll(Query{}); len(listed) > 0 || f.payloadBytes() != "0" {
				t.Errorf("%s: %v are listed, and take %s bytes", name, listed, f.payloadBytes())
			}
			f.wantNoTake("the job has run")
			f.age(sub.ID, 4*later)
			if f.collect(); !f.isGone(sub.ID) || f.status().Bytes != 0 {
				t.Errorf("%s: the record outlives its key", name)
			}
		}
	})
}

func TestOnlyAnEndedJobIsDeleted(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	resend := &resender{}
	f.rdb.AddHook(resend)
	f.addPods("a")
	id := f.submit(func(s *Submission) { s.Retry = NewTimeout })
	if err := f.Delete(f.ctx, id); !errors.Is(err, ErrUnfinished) {
		t.Errorf("a queued job: %v", err)
	}
	f.work(Outcome{Verdict: Failed, Output: []byte("output")})
	resend.on.Store(true)
	testkit.Check(t, f.Delete(f.ctx, id))
	if left := testkit.Keys(f.rdb, "*"+taskOf(id)); len(left) > 0 || f.status().FailedBytes != 0 {
		t.Errorf("left are %v and %+v", left, f.status())
	}
	if err := f.Delete(f.ctx, id); !errors.Is(err, ErrNotFound) {
		t.Errorf("a second time: %v", err)
	}
}

func TestALowerRetentionAppliesToWhatIsStored(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		t := f.t
		var old []string
		for range stepSize + 5 {
			old = append(old, testkit.Must(f.Cancel(f.ctx, f.submit(), "")).GetId())
			f.age(old[len(old)-1], later/2)
		}
		recent := testkit.Must(f.Cancel(f.ctx, f.submit(), "")).GetId()
		f.deactivate()

		shorter := f.submission().Retention
		shorter.Succeeded = later / 4
		testkit.Check(t, f.Retain(f.ctx, testkit.Must(f.Pools(f.ctx, "")), shorter))
		if due := testkit.Must(f.DuePools(f.ctx)); len(due) != 1 {
			t.Fatal("the scheduler would not visit the pool")
		}
		if f.collect(); slices.ContainsFunc(old, func(id string) bool { return !f.isGone(id) }) || f.status().Bytes != recordBytes {
			t.Errorf("%d bytes are left", f.status().Bytes)
		}
		f.age(recent, later/3)
		if f.collect(); !f.isGone(recent) {
			t.Error("a recent job is collected only at its old time")
		}
	})
}

func TestFailuresHaveABudgetInWhichTheOldestYield(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		t := f.t
		const each = 10_000
		f.addPods("a")
		roomy := func(s *Submission) { s.Retention.Failed, s.Retention.MaxBytes = 100*later, 4*3*each }
		var ids []string
		for range 5 {
			f.submit(roomy)
			ids = append(ids, f.work(Outcome{Verdict: Failed, Output: make([]byte, each-recordBytes)}))
		}
		left := func() int { f.collect(); return len(f.listAll(Query{State: failed})) }
		if s := f.status(); left() != 5 || s.Bytes != 0 || s.FailedBudget != 3*each {
			t.Fatalf("recent failures must stay, in their own account: %+v", s)
		}
		for _, id := range ids {
			f.age(id, 2*later)
		}
		if left() != 3 || !f.isGone(ids[0]) || !f.isGone(ids[1]) {
			t.Errorf("%d failures are left, want the newest three", left())
		}
	})
}

func TestJobsWaitWhileResultsFillThePool(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		t := f.t
		f.addPods("a")
		small := func(s *Submission) { s.Retention.MaxBytes = 100_000 }
		for range 4 {
			f.submit(small)
		}
		large := Outcome{Verdict: Succeeded, Output: make([]byte, 60_000)}
		first := f.work(large)
		f.work(large)
		if result := f.wantNoTake("results fill the pool"); result.Grow || !f.status().OutOfSpace {
			t.Errorf("got %+v and %+v", result, f.status())
		}
		f.want(f.listAll(Query{State: queued})[0], queued, fnfleetv1.ReasonResultsFull)
		testkit.Check(t, f.Delete(f.ctx, first))
		f.work(large)
	})
}

func TestAPoolWithOnlyDelayedJobsIsNotVisitedUntilOneIsNearlyDue(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		t := f.t
		id := f.submit(func(s *Submission) { s.Delay = later })
		counts := func() string {
			return fmt.Sprint(len(testkit.Must(f.ActivePools(f.ctx))), len(testkit.Must(f.DuePools(f.ctx))), len(testkit.Must(f.PoolsInUse(f.ctx))))
		}
		if f.deactivate(); counts() != "0 0 1" {
			t.Fatalf("active, due and in use: %s", counts())
		}
		f.rdb.ZIncrBy(f.ctx, f.poolKey(f.pool.ID, "due"), -float64(later.Microseconds()), "j"+taskOf(id))
		if f.deactivate(); counts() != "0 0 1" { // it refuses now, so the index still has the old time
			t.Fatalf("active, due and in use: %s", counts())
		}
		f.rdb.ZIncrBy(f.ctx, f.indexKeys("")[visitsKey], -float64(later.Microseconds()), f.pool.ID)
		if counts() != "0 1 1" {
			t.Fatalf("once it is due: %s", counts())
		}
		if f.recover(); counts() != "1 1 1" || f.status().Backlog != 1 {
			t.Errorf("after recovery: %s, and %+v", counts(), f.status())
		}
	})
}

func TestChangesAreRecordedOnlyWhileSomebodyWatches(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	changes := func(p *pool.Pool) int64 {
		f.submit(func(s *Submission) { s.Pool = p })
		return f.rdb.ZCard(f.ctx, f.poolKey(p.ID, "changed")).Val()
	}
	before := changes(f.pool)
	testkit.Must(f.NewFeed(f.ctx))
	if got := fmt.Sprint(before, changes(f.pool), changes(newPool("later"))); got != "0 1 1" {
		t.Errorf("changes before a watch, during it, and in a pool that came later: %s", got)
	}
}

func TestARefusedJobFreesItsKeyAndIsNeverRecorded(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		t := f.t
		key := Key{Function: "fn", Key: "key"}
		bind := func() Submission {
			sub := f.submission(func(s *Submission) { s.BoundFor = later })
			sub.Binding = testkit.Must(f.Bind(f.ctx, key, Binding{JobID: sub.ID}, later))
			sub.ID = sub.Binding.JobID
			return sub
		}
		inTheWay, first, overlapping := f.submit(), bind(), bind()
		if err := f.Submit(f.ctx, first)[0].Err; !errors.Is(err, ErrQueueFull) {
			t.Fatal(err)
		}
		if _, err := f.Binding(f.ctx, key); !errors.Is(err, ErrNotFound) {
			t.Errorf("the key is still bound: %v", err)
		}

		testkit.Must(f.Cancel(f.ctx, inTheWay, ""))
		second := bind()
		if err := f.Submit(f.ctx, overlapping)[0].Err; !errors.Is(err, ErrQueueFull) {
			t.Errorf("a repeat with the old binding: %v", err)
		}
		if testkit.Check(t, f.Submit(f.ctx, second)[0].Err); bind().ID != second.ID {
			t.Error("the key does not name the job that was accepted")
		}
	}, func(l *pool.Limits) { l.MaxQueued = 1 })
}
