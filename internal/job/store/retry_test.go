package store

import (
	"errors"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestOnlyAFailedJobKeepsItsInputAndOnlyUntilItIsRetried(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a")
	end := func(retry Retry, verdict Verdict) string {
		id := f.submit(func(s *Submission) { s.Retry, s.Owner, s.Timeout = retry, "ci", time.Minute })
		f.finish(f.take(f.Store), Outcome{Verdict: verdict})
		return id
	}
	held := func() string { return f.rdb.HGet(f.ctx, f.poolKey(f.pool.ID, "pool"), "bytes").Val() }

	for _, id := range []string{end(NewTimeout, Succeeded), end("", Failed)} {
		if _, err := f.Original(f.ctx, id); !errors.Is(err, ErrNotFound) || f.job(id).GetRetryable() || held() != "0" {
			t.Errorf("job %s: got %v and %s bytes, want no input", id, err, held())
		}
	}
	for retry, timeout := range map[Retry]time.Duration{SameTimeout: time.Minute, NewTimeout: 0} {
		id := end(retry, Failed)
		sub := testkit.Must(f.Original(f.ctx, id))
		if string(sub.Input) != "input" || sub.Timeout != timeout || sub.Deadline != 2*later || sub.Owner != "ci" || sub.Pool.ID != f.pool.ID || held() != "5" {
			t.Errorf("got %+v and %s bytes", sub, held())
		}
		testkit.Check(t, errors.Join(f.Retried(f.ctx, id, "first"), f.Retried(f.ctx, id, "second")))
		if job := f.want(id, failed, ""); job.GetRetriedAs() != "first" || job.GetRetryable() || held() != "0" {
			t.Errorf("got %v and %s bytes", job, held())
		}
	}
}
