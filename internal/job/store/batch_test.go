package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/redis/go-redis/v9"
	"google.golang.org/protobuf/testing/protocmp"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// turnstile reports the number of calls in each run of a script, and holds the run until it is let through.
type turnstile struct {
	resender
	arrived chan heldRun
}

type heldRun struct {
	calls int
	pass  chan struct{}
}

func (s *turnstile) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if s.on.Load() && cmd.Name() == "evalsha" {
			h := heldRun{cmd.Args()[4].(int), make(chan struct{})}
			s.arrived <- h
			<-h.pass
		}
		return next(ctx, cmd)
	}
}

func (f *fixture) turnstile() *turnstile {
	s := &turnstile{arrived: make(chan heldRun)}
	s.on.Store(true)
	f.rdb.AddHook(s)
	return s
}

func TestCallsGatherBehindOneThatIsStuck(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id := f.submit()
	gate := f.turnstile()
	get := func(id string) call {
		return call{script: "get", pool: f.pool.ID, args: []any{taskOf(id), "summary", ""}}
	}
	ask := func() {
		if r := f.runBatched(f.ctx, get(id)); r.err != nil || r.record["id"] != id {
			t.Errorf("got %v", r)
		}
	}
	var calling sync.WaitGroup
	calling.Go(ask)
	stuck := testkit.Receive(t, "the lone call", gate.arrived)

	// Joining by hand puts the calls in one batch, however slow the machine.
	first, _, ahead := f.batcher.join(get(id))
	second, place, _ := f.batcher.join(get(NewJobID(f.pool.ID)))
	if ahead == nil || second != first || place != 1 {
		t.Fatalf("the second call has place %d of another batch, or none is ahead", place)
	}
	calling.Go(func() { f.sendBatch(f.ctx, first) })
	shared := testkit.Receive(t, "the batch", gate.arrived)
	close(shared.pass)
	testkit.Receive(t, "its replies", first.done)
	if stuck.calls != 1 || shared.calls != 2 || first.replies[0].record["id"] != id || len(first.replies[1].record) > 0 {
		t.Errorf("runs of %d and %d calls, and the replies %v", stuck.calls, shared.calls, first.replies)
	}
	close(stuck.pass)
	calling.Wait()

	// A batch does not wait for ever for the one ahead.
	calling.Go(ask)
	stuck = testkit.Receive(t, "the lone call", gate.arrived)
	calling.Go(ask)
	close(testkit.Receive(t, "the call behind it", gate.arrived).pass)
	close(stuck.pass)
	calling.Wait()
	if len(f.batcher.last) > 0 {
		t.Errorf("batches are left: %v", f.batcher.last)
	}
}

func TestConcurrentJobsGetTheirOwnAnswers(t *testing.T) {
	t.Parallel()
	const jobs = 3 * maxBatch
	f := newFixture(t, func(l *pool.Limits) { l.Concurrency = jobs })
	f.addPods("a", "b")
	var calling sync.WaitGroup
	for range jobs {
		calling.Go(func() {
			sub := f.submission()
			sub.Input = []byte(sub.ID)
			if got := f.Submit(f.ctx, sub)[0]; got.Err != nil || got.Job.GetId() != sub.ID {
				t.Errorf("submitted %s, and got %v", sub.ID, got)
			}
		})
	}
	calling.Wait()

	for left := jobs - MaxTake; left >= 0; left -= MaxTake {
		attempts, result := f.takeUpTo(f.Store, MaxTake)
		if len(attempts) != MaxTake || result.More != left || result.Empty != (left == 0) || result.Late {
			t.Fatalf("took %d and left %d, with %+v", len(attempts), left, result)
		}
		for _, a := range attempts {
			calling.Go(func() {
				_, err := f.Finish(f.ctx, a, Outcome{Verdict: Succeeded, Output: a.Input})
				if job, lost := f.Get(f.ctx, a.JobID, WithOutput, ""); err != nil || lost != nil || string(job.Output) != a.JobID {
					t.Errorf("job %s: %v, %v, %v", a.JobID, job, err, lost)
				}
			})
		}
	}
	calling.Wait()
	if pods := f.pods(); pods["a"].GetLeases()+pods["b"].GetLeases() != 0 || pods["a"].GetCalls()+pods["b"].GetCalls() != jobs {
		t.Errorf("pods: %v", pods)
	}
	if _, result := f.tryTake(f.Store); !result.Late {
		t.Errorf("a take from an empty queue: %+v", result)
	}
}

func TestLimitsHoldWithinOneRun(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(l *pool.Limits) { l.MaxQueued = 3 })
	withSpaceFor := func(inputs int) Submission {
		return f.submission(func(s *Submission) { s.Retention.MaxBytes = int64(inputs * (recordBytes + len(s.Input))) })
	}
	accepted := f.Submit(f.ctx, withSpaceFor(2), withSpaceFor(2), withSpaceFor(2), withSpaceFor(9), withSpaceFor(9))
	for i, want := range []error{nil, nil, ErrTooManyBytes, nil, ErrQueueFull} {
		if !errors.Is(accepted[i].Err, want) {
			t.Errorf("job %d: got %v, want %v", i, accepted[i].Err, want)
		}
	}
}

func TestAFailedCallSparesItsBatch(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.submit()
	subs := []Submission{f.submission(), f.submission(), f.submission()}
	broken := f.recordKey(subs[1].ID)
	testkit.Check(t, f.rdb.Set(f.ctx, broken, "not a hash", 0).Err())

	accepted := f.Submit(f.ctx, subs...)
	if accepted[0].Err != nil || accepted[2].Err != nil || !strings.Contains(fmt.Sprint(accepted[1].Err), "WRONGTYPE") {
		t.Errorf("got %v", accepted)
	}
	if got := f.rdb.ZRange(f.ctx, f.poolKey(f.pool.ID, "index:open"), 0, -1).Val(); len(got) != 3 || slices.Contains(got, taskOf(subs[1].ID)) {
		t.Errorf("queued: %v", got)
	}
}

func TestASubmissionAnswersWhatWasRecorded(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.pool = pool.New(pool.Spec{Function: "fn", Container: &pool.Container{Image: "example.com/fn"}}, f.pool.Limits, 1)
	testkit.Check(t, f.Reserve(f.ctx, f.pool, "a", Adopt))
	testkit.Check(t, f.FailStart(f.ctx, f.pool.ID, "a", &fnfleetv1.Error{Reason: "Broken", Message: "it broke"}, false))
	full := f.submission(func(s *Submission) { s.Delay, s.Owner, s.RetryOf, s.Retry = time.Minute, "ci", "earlier", NewTimeout })
	for _, accepted := range f.Submit(f.ctx, f.submission(), full) {
		testkit.Check(t, accepted.Err)
		if diff := cmp.Diff(f.job(accepted.Job.GetId()).Job, accepted.Job.Job, protocmp.Transform()); diff != "" {
			t.Errorf("(-recorded +answered):\n%s", diff)
		}
	}
}

func TestAKeptSlotNotifiesNoWorker(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a")
	for range 3 {
		f.submit()
	}
	hints := make(chan string, 10)
	listener := testkit.Must(f.OnWork(f.ctx, func(id string) { hints <- id }, func(string) {}, func(string) {}, func() {}))
	defer listener.Close()
	// A Cluster's bus may still carry the notifications of the submissions.
	notificationsSince := func() (n int) {
		testkit.Check(t, f.rdb.Eval(f.ctx, "return redis.call('PUBLISH', ARGV[1], 'mark')", []string{f.poolKey(f.pool.ID, "state")}, f.fleetKey("ready")).Err())
		for testkit.Receive(t, "the mark", hints) != "mark" {
			n++
		}
		return n
	}
	notificationsSince()

	for i, step := range []struct {
		next          Next
		backlog       bool
		notifications int
	}{{TakesIfBacklog, true, 0}, {"", true, 1}, {"", false, 0}} {
		after := f.finish(f.take(f.Store), Outcome{Verdict: Succeeded, Next: step.next})
		if notifications := notificationsSince(); after.Backlog != step.backlog || notifications != step.notifications {
			t.Errorf("job %d: %+v and %d notifications, want %+v", i, after, notifications, step)
		}
	}
}
