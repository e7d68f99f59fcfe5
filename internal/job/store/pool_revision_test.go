package store

import (
	"errors"
	"testing"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// numbered returns the pool of a revision of the fixture's function, whose image is named after it.
func (f *fixture) numbered(number int32, image string) *pool.Pool {
	p := pool.New(pool.Spec{Function: "fn", Container: &pool.Container{Image: image}}, f.pool.Limits, int64(number))
	p.Number = number
	return p
}

func TestMovedJobsKeepTheirOrderAndRunOnlyOnTheOtherRevision(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		good, bad := f.numbered(1, "good"), f.numbered(2, "bad")
		f.pool = bad
		ids := []string{f.submit(), f.submit(), f.submit()}
		f.addPods("busy", "idle")
		first := f.take(f.Store)

		moved := good.Running(bad.ID, 3)
		testkit.Check(f.t, f.Open(f.ctx, moved))
		testkit.Check(f.t, f.Open(f.ctx, bad))
		ids = append(ids, f.submit()) // through a dispatcher that has not heard of the rollback
		if err := f.Reserve(f.ctx, bad, "late", Demand); !errors.Is(err, ErrUnneeded) {
			f.t.Errorf("a pod for the old spec: %v", err)
		}
		f.pool = moved
		f.addPods("new")
		if attempt, result := f.tryTake(f.Store); attempt != nil || !result.Stale {
			f.t.Fatalf("a worker with the old spec got %+v, %+v", attempt, result)
		}
		for _, id := range ids[1:] {
			attempts, _, err := f.Take(f.ctx, moved.Ref(), []string{NewToken()})
			if err != nil || len(attempts) != 1 || attempts[0].JobID != id || attempts[0].Pod.Name != "new" {
				f.t.Fatalf("want %s on the new pod, got %+v, %v", id, attempts, err)
			}
			f.finish(attempts[0], Outcome{Verdict: Succeeded})
			if job := f.job(id); job.GetRevision() != 1 || job.GetImage() != "good" {
				f.t.Errorf("a moved job is %v", job)
			}
		}
		if !f.finish(first, Outcome{Verdict: Failed, Reason: "FunctionFailed"}).Drained {
			f.t.Error("the old pod outlives its call")
		}
		if job := f.job(ids[0]); job.GetRevision() != 2 || job.GetImage() != "bad" {
			f.t.Errorf("the job that ran is %v", job)
		}
		if got := testkit.Must(f.Tallies(f.ctx, good, 1, 2)); got[1].Calls != 3 || got[1].Failures != 0 || got[2].Calls != 1 || got[2].Failures != 1 {
			f.t.Errorf("the counts are %+v", got)
		}
		if was := testkit.Must(f.PoolAs(f.ctx, bad.ID, "")); was.Spec.Image() != "bad" {
			f.t.Errorf("the pool was %+v", was)
		}
	})
}

func TestAMovedJobNeitherFillsTheCacheNorSharesTheOldRevisionsOutcome(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		good, bad := f.numbered(1, "good"), f.numbered(2, "bad")
		f.pool = bad
		same := func(s *Submission) { s.Digest = "same" }
		f.submit(same)
		follower := f.submit(same)
		f.addPods("old")
		leader := f.take(f.Store)

		f.pool = good.Running(bad.ID, 3)
		testkit.Check(f.t, f.Open(f.ctx, f.pool))
		f.finish(leader, Outcome{Verdict: Failed, Reason: "FunctionFailed"})
		f.want(follower, queued, "")
		f.addPods("new")
		attempts, _, err := f.Take(f.ctx, f.pool.Ref(), []string{NewToken()})
		testkit.Check(f.t, err)
		f.finish(attempts[0], Outcome{Verdict: Succeeded, Output: []byte("good")})
		if output, found, _ := f.Recall(f.ctx, f.submission(same)); found {
			f.t.Errorf("the bad revision's cache has %q", output)
		}
	}, func(l *pool.Limits) { l.CacheTTL, l.CacheSize = later, 1<<20 })
}

func TestACanaryOverItsLineWaitsForAVerdict(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		f.pool = f.numbered(2, "canary")
		f.pool.Canary = true
		f.addPods("a")
		stopped := f.submit()
		attempt := f.take(f.Store)
		testkit.Must(f.Cancel(f.ctx, stopped, ""))
		f.finish(attempt, Outcome{Verdict: Failed, Reason: "FunctionFailed"})
		for range 20 {
			f.submit()
			f.finish(f.take(f.Store), Outcome{Verdict: Failed, Reason: "FunctionFailed"})
		}
		f.want(f.submit(), queued, fnfleetv1.ReasonCanaryHalted)
		if attempt, _ := f.tryTake(f.Store); attempt != nil {
			f.t.Fatal("it goes on failing jobs")
		}
		if trial := testkit.Must(f.Trial(f.ctx, f.pool, &Line{Base: 2.5, Slope: 0.9})); trial.Calls != 20 || trial.Failures != 20 {
			f.t.Errorf("the trial is %+v", trial)
		}
		f.take(f.Store)
	})
}
