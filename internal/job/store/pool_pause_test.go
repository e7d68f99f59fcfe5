package store

import (
	"errors"
	"strings"
	"testing"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func (f *fixture) pause() { testkit.Must(f.Pause(f.ctx, "fn", "ops")) }

func (f *fixture) takesNothing() {
	f.t.Helper()
	if attempt, result := f.tryTake(f.Store); attempt != nil || result.Grow || result.More > 0 {
		f.t.Fatalf("a paused pool gave %v and %+v", attempt, result)
	}
}

func TestAPausedPoolAcceptsJobsAndStartsNone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(l *pool.Limits) { l.IdleTimeout = 0 })
	f.addPods("a")
	first := f.submit()
	attempt := f.take(f.Store)

	f.pause()
	second, overdue := f.submit(), f.submit(func(s *Submission) { s.Deadline = past })
	f.finish(attempt, Outcome{Verdict: Succeeded})
	f.want(first, succeeded, "")
	f.takesNothing()
	f.want(second, queued, fnfleetv1.ReasonPaused)
	if err := f.Reserve(f.ctx, f.pool, "b", Demand); !errors.Is(err, ErrUnneeded) {
		t.Errorf("a paused pool's demand gives %v", err)
	}
	f.recover()
	if message := f.want(overdue, failed, fnfleetv1.ReasonDeadlineExceeded).GetError().GetMessage(); !strings.Contains(message, "paused") {
		t.Errorf("a deadline's message hides the pause: %s", message)
	}
	if drained := f.collect(); len(drained) != 1 {
		t.Errorf("drained %v, want the pod that only paused jobs wait for", drained)
	}

	testkit.Check(t, f.Resume(f.ctx, "fn"))
	f.want(second, queued, "")
	f.addPods("c")
	if got := f.take(f.Store).JobID; got != second {
		t.Errorf("took %s, want %s", got, second)
	}
}

func TestAPauseHoldsForLaterPoolsAndForNoOtherFunction(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	since := testkit.Must(f.Pause(f.ctx, "fn", "ops team"))
	if again := testkit.Must(f.Pause(f.ctx, "fn", "another")); again.GetBy() != "ops team" || !again.GetSince().AsTime().Equal(since.GetSince().AsTime()) {
		t.Errorf("a repeat made the pause %v, from %v", again, since)
	}
	f.addPods("a")
	f.submit()
	f.takesNothing()
	f.want(f.submit(func(s *Submission) { s.Pool = newPool("fn2") }), queued, "")
}

func TestAFailedStartEndsNoPausedJob(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.pause()
	waiting := f.submit()
	testkit.Check(t, f.Reserve(f.ctx, f.pool, "a", First))
	testkit.Check(t, f.FailStart(f.ctx, f.pool.ID, "a", &fnfleetv1.Error{Reason: fnfleetv1.ReasonInvalidCommand, Message: "missing"}, true))
	f.want(waiting, queued, fnfleetv1.ReasonPaused)
	f.want(f.submit(synchronous), queued, fnfleetv1.ReasonPaused)
}

func TestAPoolKeepsTheLaterWordOfAPause(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id := f.submit()
	// This caller has reached the index, and is held up on its way to the pool.
	slow := testkit.Must(pauseScript.Run(f.ctx, f.rdb, f.indexKeys("fn"), "fn", "pause", "", 10).StringSlice())
	f.want(id, queued, "")
	testkit.Check(t, f.SyncPause(f.ctx, "fn"))
	f.want(id, queued, fnfleetv1.ReasonPaused)

	testkit.Check(t, f.Resume(f.ctx, "fn"))
	testkit.Must(f.run(f.ctx, call{script: "pause", pool: f.pool.ID, args: []any{true, slow[0], 1000}}))
	f.want(id, queued, "")
}

func TestPausesAreBounded(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.cfg.MaxPools = 1
	f.pause()
	f.pause()
	if _, err := f.Pause(f.ctx, "fn2", ""); !errors.Is(err, ErrTooManyPaused) {
		t.Errorf("got %v", err)
	}
}
