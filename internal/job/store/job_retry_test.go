package store

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
)

func withRetries(l *pool.Limits) {
	l.Retry = pool.Retry{Max: 3, Backoff: time.Minute, MaxBackoff: 3 * time.Minute}
}

func failure(advice RetryAdvice) Outcome {
	advice.Summary = "summary"
	return Outcome{Verdict: Failed, Reason: fnfleetv1.ReasonFunctionFailed, Message: "message", Retry: &advice}
}

// failAndWait fails a job's next attempt, and returns the pause before its retry, which it then cuts short.
func (f *fixture) failAndWait(id string, advice RetryAdvice) time.Duration {
	f.t.Helper()
	if after := f.finish(f.take(f.Store), failure(advice)); !after.Retried || after.Wake == 0 {
		f.t.Fatalf("the finish answered %+v", after)
	}
	job := f.want(id, queued, fnfleetv1.ReasonFunctionFailed)
	if a, _ := f.tryTake(f.Store); a != nil {
		f.t.Fatal("the job began before its time")
	}
	f.rdb.ZAddXX(f.ctx, f.poolKey(f.pool.ID, "due"), redis.Z{Member: "j" + taskOf(id)})
	f.recover()
	return job.GetNextAttemptAt().AsTime().Sub(job.GetHistory()[len(job.GetHistory())-1].GetFinishedAt().AsTime())
}

func TestRetriesBackOffUntilTheyAreSpent(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		f.addPods("a")
		id := f.submit()
		for _, want := range []time.Duration{time.Minute, 2 * time.Minute, 3 * time.Minute} {
			if pause := f.failAndWait(id, RetryAdvice{}); pause < want*3/4 || pause > min(want*5/4, 3*time.Minute) {
				f.t.Errorf("the pause is %s, want about %s", pause, want)
			}
			// Each retry may lose a call, although the job has only two attempts.
			f.finish(f.take(f.Store), Outcome{Verdict: Lost, Reason: fnfleetv1.ReasonPodLost})
		}
		last := f.take(f.Store)
		f.finish(last, failure(RetryAdvice{}))
		job := f.want(id, failed, fnfleetv1.ReasonFunctionFailed)
		if job.GetRetries() != 3 || last.Number != 7 || len(job.GetHistory()) != 7 || job.GetError().GetMessage() != "message" || job.GetNextAttemptAt() != nil {
			f.t.Errorf("got %v", job)
		}
	}, withRetries)
}

func TestNotNowSpendsNoRetryAndEndsAtTheDeadline(t *testing.T) {
	t.Parallel()
	f := newFixture(t, withRetries)
	f.addPods("a")
	id, pauses := f.submit(), map[time.Duration]bool{}
	f.failAndWait(id, RetryAdvice{})
	for range 125 {
		pause := f.failAndWait(id, RetryAdvice{NotNow: true, After: 10 * time.Minute})
		if pauses[pause] = true; pause < 10*time.Minute || pause > 13*time.Minute {
			t.Fatalf("the pause is %s", pause)
		}
	}
	f.finish(f.take(f.Store), failure(RetryAdvice{NotNow: true, After: 3 * later}))
	job := f.want(id, failed, fnfleetv1.ReasonDeadlineExceeded)
	if history := job.GetHistory(); job.GetRetries() != 1 || len(history) != 121 || history[0].GetNotNow() || !history[1].GetNotNow() || len(pauses) < 100 {
		t.Errorf("%d retries, %d attempts and %d different pauses", job.GetRetries(), len(history), len(pauses))
	}
}

func TestAFailureIsFinalWithoutRetriesOrTime(t *testing.T) {
	t.Parallel()
	for name, f := range map[string]*fixture{"off": newFixture(t), "no time": newFixture(t, withRetries)} {
		f.addPods("a")
		id := f.submit(func(s *Submission) { s.Deadline = 40 * time.Second })
		f.finish(f.take(f.Store), failure(RetryAdvice{NotNow: name == "off"}))
		f.want(id, failed, fnfleetv1.ReasonFunctionFailed)
	}
}
