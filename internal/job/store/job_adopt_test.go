package store

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestASilentWorkersCallIsAdoptedAndSpendsNoAttempt(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		t := f.t
		f.addAttachablePods("a")
		id := f.submit()
		f.submit() // which must not get the slot meanwhile
		first := f.take(f.doomed)
		for range 5 {
			f.recover()
			if next := f.take(f.doomed); !next.Adopted || next.CallID != first.CallID || next.JobID != id {
				t.Fatalf("took %+v, want the call of %+v", next, first)
			}
		}
		f.recover()
		f.cfg.Member = "last"
		last := f.take(f.Store)

		// The first worker thaws.
		if renewal := testkit.Must(f.Renew(f.ctx, []*Attempt{first, last})); !cmp.Equal(renewal, Renewal{Adopted: []string{first.Token}}) {
			t.Errorf("got %+v", renewal)
		}
		for _, verdict := range []Verdict{Lost, Returned, Detached, Failed} {
			if after := f.finish(first, Outcome{Verdict: verdict, Evict: true}); !after.Adopted {
				t.Errorf("after %s it may release the call", verdict)
			}
		}
		f.want(id, running, "")
		f.wantNoTake("the call has a worker")

		if f.finish(last, Outcome{Verdict: Succeeded}).Adopted {
			t.Error("the worker that stored the outcome may not release it")
		}
		job := f.want(id, succeeded, "")
		if history := job.GetHistory(); job.GetAttempts() != 1 || len(history) != 1 || history[0].GetWorker() != "last" || f.pods()["a"].GetCalls() != 1 {
			t.Errorf("got %v", job)
		}
	}, func(l *pool.Limits) { l.MaxAttempts = 1 })
}

func TestAnOrphanIsAdoptedWhilePausedAndOnceItsJobHasEnded(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addAttachablePods("a")
	id := f.submit()
	f.finish(f.take(f.Store), Outcome{Verdict: Detached})
	f.pause()
	testkit.Must(f.Cancel(f.ctx, id, ""))
	if got := testkit.Must(f.Backlogged(f.ctx)); len(got) != 1 {
		t.Errorf("workers poll %v", got)
	}
	revoked := f.take(f.Store)
	testkit.Check(t, f.Revoke(f.ctx, f.pool.ID, []string{revoked.Token}))

	a := f.take(f.Store)
	if !a.Adopted || !a.Ended {
		t.Fatalf("took %+v", a)
	}
	f.finish(a, Outcome{Verdict: Returned, Log: []byte("so far")})
	if job := f.want(id, cancelled, fnfleetv1.ReasonCancelled); string(job.GetLog()) != "so far" || f.pods()["a"].GetLeases() != 0 {
		t.Errorf("got %v", job)
	}
}

func TestALastAttemptThatCannotBeAdoptedWaitsForAStalledWorker(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a")
	f.stallGrace = later
	id := f.submit()
	f.take(f.doomed)
	f.recover()
	last := f.take(f.doomed)
	f.recover()
	f.want(id, running, "")
	f.finish(last, Outcome{Verdict: Succeeded})
	f.want(id, succeeded, "")

	f.stallGrace, f.pool.Limits.MaxAttempts = time.Millisecond, 1
	id = f.submit()
	f.take(f.doomed)
	testkit.Eventually(t, "the grace is over", func() bool { f.recover(); return f.job(id).GetState().Ended() })
	f.want(id, failed, fnfleetv1.ReasonWorkerLost)
}

func TestAllOfADeadWorkersCallsAreAdoptedWithoutAWait(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(l *pool.Limits) { l.Concurrency = 20 })
	f.addAttachablePods("a")
	for range 20 {
		f.submit()
	}
	f.takeUpTo(f.doomed, 20)
	f.recover()
	if _, result := f.tryTake(f.Store); result.More != 19 || result.Empty {
		t.Errorf("after the first, the worker is told %+v", result)
	}
	if rest, result := f.takeUpTo(f.Store, 19); len(rest) != 19 || result.More != 0 {
		t.Errorf("it adopted %d, and is told %+v", len(rest), result)
	}
}

func TestAStalledWorkerIsWaitedForOnceHoweverSeldomRecoveryLooks(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(l *pool.Limits) { l.MaxAttempts = 1 })
	f.addPods("a")
	f.stallGrace, f.outageGrace = time.Microsecond, time.Microsecond
	id := f.submit()
	f.take(f.doomed)
	for range 5 {
		f.recover()
	}
	f.want(id, failed, fnfleetv1.ReasonWorkerLost)
}
