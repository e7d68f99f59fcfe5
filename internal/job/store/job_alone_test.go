package store

import (
	"errors"
	"testing"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func sharedPods(l *pool.Limits) { l.Concurrency, l.MaxAttempts = 4, 3 }

// strike ends an attempt in a way that a neighbour may have caused, and queues its job again.
func (f *fixture) strike(a *Attempt, scope Scope) {
	f.finish(a, Outcome{Verdict: Lost, Alone: scope, Reason: fnfleetv1.ReasonPodLost})
	f.recover()
}

func (f *fixture) wantNoTake(why string) TakeResult {
	f.t.Helper()
	attempt, result := f.tryTake(f.Store)
	if attempt != nil || result.More > 0 {
		f.t.Fatalf("%s, but a take gave %+v with %+v", why, attempt, result)
	}
	return result
}

func TestAJobThatMustRunAloneGetsAnEmptyPodAndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sharedPods)
	f.addPods("a", "b")
	for range 3 {
		f.submit()
	}
	first, _ := f.takeUpTo(f.Store, 3)
	onA, onB, struck := first[0], first[1], first[2]
	f.strike(struck, InPod)
	if result := f.wantNoTake("no pod is empty"); !result.Grow {
		t.Error("no pod is asked for")
	}
	testkit.Check(t, f.Reserve(f.ctx, f.pool, "stalled", Demand))

	// Later jobs pass it, and leave it one of the pods.
	f.submit()
	f.submit()
	passing, _ := f.takeUpTo(f.Store, 3)
	if len(passing) != 2 || passing[0].Pod.Name != onB.Pod.Name || passing[1].Pod.Name != onB.Pod.Name {
		t.Fatalf("got %+v, want two attempts on pod %s", passing, onB.Pod.Name)
	}
	f.submit()
	f.submit()
	f.finish(onA, Outcome{Verdict: Succeeded})
	next, _ := f.takeUpTo(f.Store, 3)
	if len(next) != 2 || next[0].JobID != struck.JobID || !next[0].Alone || next[0].Pod.Name != onA.Pod.Name || next[1].Pod.Name != onB.Pod.Name {
		t.Fatalf("got %+v, want the job alone, and the other pod filled", next)
	}
	f.wantNoTake("one pod is full and the other taken")

	f.finish(next[0], Outcome{Verdict: Succeeded})
	f.submit()
	if last, _ := f.takeUpTo(f.Store, 3); len(last) != 2 {
		t.Errorf("the pod took %d jobs afterwards, want 2", len(last))
	}
}

func TestAJobThatMustRunAloneInItsPool(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sharedPods)
	f.addPods("a", "b", "c")
	f.submit()
	f.submit()
	other, struck := f.take(f.Store), f.take(f.Store)
	f.strike(struck, InPool)
	f.submit()
	f.wantNoTake("another job runs")
	f.finish(other, Outcome{Verdict: Succeeded})
	alone := f.take(f.Store)
	f.wantNoTake("a job runs alone")
	f.finish(alone, Outcome{Verdict: Succeeded})
	f.want(struck.JobID, succeeded, "")
	f.take(f.Store)
}

func TestAFailureAmongOthersIsFinalOnlyAlone(t *testing.T) {
	t.Parallel()
	doubtful := Outcome{Verdict: Failed, Alone: InPod, Reason: fnfleetv1.ReasonTimeout, Log: []byte("printed")}
	for most, runs := range map[int32]int32{1: 1, 2: 2, 3: 2} {
		f := newFixture(t, sharedPods, func(l *pool.Limits) { l.MaxAttempts = most })
		f.addPods("a")
		id := f.submit()
		for range runs {
			f.finish(f.take(f.Store), doubtful)
			f.recover()
		}
		if job := f.want(id, failed, fnfleetv1.ReasonTimeout); job.GetAttempts() != runs || string(job.GetLog()) != "printed" {
			t.Errorf("with %d attempts: got %v, want %d of them and the log", most, job, runs)
		}
	}
}

func TestAFullPodGetsNoMoreCallsAndAnotherIsStarted(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sharedPods)
	f.addPods("a")
	f.submit()
	f.submit()
	admitted, refused := f.take(f.Store), f.take(f.Store)
	f.finish(refused, Outcome{Verdict: Returned, PodFull: true})
	f.recover()
	f.wantNoTake("the pod is full")
	testkit.Check(t, f.Reserve(f.ctx, f.pool, "b", Demand))
	if err := f.Reserve(f.ctx, f.pool, "c", Demand); !errors.Is(err, ErrUnneeded) {
		t.Errorf("a third pod: %v", err)
	}

	f.finish(admitted, Outcome{Verdict: Succeeded})
	f.submit()
	if attempts, _ := f.takeUpTo(f.Store, 2); len(attempts) != 2 || f.job(refused.JobID).GetAttempts() != 1 {
		t.Errorf("the idle pod took %d jobs, and the refused one is %v", len(attempts), f.job(refused.JobID))
	}
}

func TestALogOutlastsACancellationAndALoss(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(l *pool.Limits) { l.MaxAttempts = 1 })
	f.addPods("a")
	lost := f.submit()
	f.finish(f.take(f.Store), Outcome{Verdict: Lost, Reason: fnfleetv1.ReasonPodLost, Log: []byte("last words")})
	if log := f.want(lost, failed, fnfleetv1.ReasonPodLost).GetLog(); string(log) != "last words" {
		t.Errorf("the lost job's log is %q", log)
	}

	id := f.submit(func(s *Submission) { s.Inbox = "inbox" }) // its end is announced as well
	attempt := f.take(f.Store)
	testkit.Must(f.Cancel(f.ctx, id, ""))
	if !f.job(id).stopping {
		t.Error("a reader is not told that the log is yet to come")
	}
	for range 2 { // the reply to the first may be lost
		f.finish(attempt, Outcome{Verdict: Returned, Log: []byte("so far")})
	}
	if job := f.want(id, cancelled, fnfleetv1.ReasonCancelled); string(job.GetLog()) != "so far" || job.stopping {
		t.Errorf("the cancelled job is %+v", job)
	}
	if held := f.payloadBytes(); held != "16" {
		t.Errorf("the pool counts %s bytes, want those of the two logs", held)
	}
}
