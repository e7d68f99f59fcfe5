package store

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestOutcomeIsStoredWhole(t *testing.T) {
	t.Parallel()
	// The embedded Redis runs the same scripts on another Lua.
	for name, f := range map[string]*fixture{"server": newFixture(t), "embedded": fixtureOn(t, testkit.EmbeddedRedis(t))} {
		f.addPods("a")
		awkward := []byte("id 3:\x00\xff\r\n")
		id := f.submit(func(s *Submission) { s.Input = awkward })
		attempt := f.take(f.Store)
		if !bytes.Equal(attempt.Input, awkward) || attempt.Pod != (Endpoint{Name: "a", Address: "a:1", Secret: "secret"}) {
			t.Errorf("%s: took %+v", name, attempt)
		}
		results := []*fnfleetv1.Result{{Severity: "error", Message: "no team", File: "a.yaml"}}
		f.finish(attempt, Outcome{
			Verdict: Failed, Reason: "FunctionFailed", Message: "it failed", ExitCode: new(int32(137)), Signal: "SIGKILL",
			Output: awkward, Log: awkward, Results: results,
		})

		got := f.job(id)
		want := &fnfleetv1.Job{
			Id: id, Function: "fn", State: failed, Attempts: 1, Pod: "a", ExitCode: new(int32(137)), Signal: "SIGKILL", Log: awkward,
			Error: &fnfleetv1.Error{Reason: "FunctionFailed", Message: "it failed"}, Results: results, OutputSize: int64(len(awkward)),
		}
		times := protocmp.IgnoreFields(want, "history", "created_at", "started_at", "finished_at", "deadline", "expires_at")
		if diff := cmp.Diff(want, got.Job, protocmp.Transform(), times); diff != "" || !bytes.Equal(got.Output, awkward) {
			t.Errorf("%s: output %q, job (-want +got):\n%s", name, got.Output, diff)
		}
		if kept := got.GetExpiresAt().AsTime().Sub(got.GetFinishedAt().AsTime()); kept != later {
			t.Errorf("%s: kept for %s, want %s", name, kept, later)
		}
	}
}

func TestOnlyTheCurrentAttemptWritesTheOutcome(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a", "b")
	id := f.submit()
	first := f.take(f.doomed)
	f.recover()
	second := f.take(f.Store)
	if second.Pod.Name == first.Pod.Name {
		t.Errorf("the retry went to pod %s again, although another was free", first.Pod.Name)
	}
	if stop := testkit.Must(f.Renew(f.ctx, []*Attempt{first, second})); !cmp.Equal(stop, []string{first.Token}) {
		t.Errorf("told to stop %v, want only the first attempt", stop)
	}

	f.finish(first, Outcome{Verdict: Succeeded, Output: []byte("first"), Evict: true})
	f.want(id, running, "")
	f.finish(second, Outcome{Verdict: Succeeded, Output: []byte("second")})
	f.finish(second, Outcome{Verdict: Failed, Reason: "Late"})
	testkit.Must(f.Cancel(f.ctx, id, "too late"))
	if job := f.want(id, succeeded, ""); string(job.Output) != "second" || job.GetAttempts() != 2 {
		t.Errorf("output %q after %d attempts, want the second's after 2", job.Output, job.GetAttempts())
	}
}

func TestWhatSpendsAnAttempt(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a")
	id := f.submit()
	behind := f.submit()
	for range 5 {
		if after := f.finish(f.take(f.Store), Outcome{Verdict: Returned}); !after.Held {
			t.Fatal("a returned job does not ask for a ticket")
		}
		f.recover()
	}
	if n := f.want(id, queued, "").GetAttempts(); n != 0 {
		t.Errorf("a job that was only handed back has %d attempts", n)
	}

	f.finish(f.take(f.Store), Outcome{Verdict: Lost, Reason: "PodLost"})
	f.recover()
	f.want(id, queued, "")
	f.take(f.doomed)
	f.recover()
	f.want(id, failed, fnfleetv1.ReasonWorkerLost)
	if f.want(behind, queued, "").GetStartedAt() != nil {
		t.Error("a retried job lost its turn")
	}
}

func TestDeadlineEndsAJobInEveryState(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a")
	runs := f.submit()
	attempt := f.take(f.Store)
	waits, held := f.submit(), f.submit(func(s *Submission) { s.Delay = later })
	for _, id := range []string{runs, waits, held} {
		f.rdb.HSet(f.ctx, f.poolKey(f.pool.ID, "job:"+id), "deadline", 1)
		f.rdb.ZIncrBy(f.ctx, f.poolKey(f.pool.ID, "timers"), -float64(3*later.Microseconds()), "j"+id)
	}
	f.recover()
	for _, id := range []string{runs, waits, held} {
		f.want(id, failed, fnfleetv1.ReasonDeadlineExceeded)
	}
	if stop := testkit.Must(f.Renew(f.ctx, []*Attempt{attempt})); len(stop) != 1 {
		t.Error("the running attempt is not told to stop")
	}

	f.finish(attempt, Outcome{Verdict: Returned})
	late := f.submit(func(s *Submission) { s.Deadline = past })
	if attempt, _ := f.tryTake(f.Store); attempt != nil {
		t.Error("a job began after its deadline")
	}
	f.want(late, failed, fnfleetv1.ReasonDeadlineExceeded)
}

func TestDelayHoldsTheTicketBack(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a")
	f.submit(func(s *Submission) { s.Delay = later })
	f.recover()
	if attempt, advice := f.tryTake(f.Store); attempt != nil || advice.Wake > later || advice.Wake < later-testkit.Patience {
		t.Fatalf("took %v, and is to look again in %s", attempt, advice.Wake)
	}
	soon := f.submit(func(s *Submission) { s.Delay = time.Microsecond })
	f.recover()
	if got := f.take(f.Store).JobID; got != soon {
		t.Errorf("took %s, want the job whose delay is over", got)
	}
}

func TestCancelKeepsTheSlotUntilTheProcessHasStopped(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a")
	stops := make(chan string, 1)
	listener := testkit.Must(f.OnWork(f.ctx, func(string) {}, func(string) {}, func(token string) { stops <- token }, func() {}))
	defer listener.Close()
	id := f.submit()
	attempt := f.take(f.Store)
	f.submit()

	testkit.Must(f.Cancel(f.ctx, id, "enough"))
	if got := testkit.Receive(t, "the notice to stop", stops); got != attempt.Token {
		t.Errorf("told %s to stop, want %s", got, attempt.Token)
	}
	if next, _ := f.tryTake(f.Store); next != nil {
		t.Error("the slot was given away while the process may run")
	}
	f.finish(attempt, Outcome{Verdict: Succeeded})
	f.want(id, cancelled, fnfleetv1.ReasonCancelled)
	f.take(f.Store)
}

func TestAWaitingTakeGetsTheNextJobWithNoDoorbell(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a")
	hints := make(chan string, 10)
	note := func(kind string) func(string) { return func(string) { hints <- kind } }
	listener := testkit.Must(f.OnWork(f.ctx, note("work"), note("timer"), note("stop"), func() {}))
	defer listener.Close()

	taken := make(chan *Attempt)
	go func() {
		var attempts []*Attempt
		for tokens := []string{NewToken()}; len(attempts) == 0 && f.ctx.Err() == nil; {
			attempts, _, _ = f.TakeNext(f.ctx, f.rdb, f.pool.ID, tokens, f.dequeue)
		}
		taken <- append(attempts, nil)[0]
	}()
	testkit.Eventually(t, "the take waits", func() bool { return f.rdb.PTTL(f.ctx, f.poolKey(f.pool.ID, "waiting")).Val() > MaxTakeWait/2 })
	id := f.submit()
	if got := testkit.Receive(t, "the attempt", taken).JobID; got != id {
		t.Errorf("took %s, want %s", got, id)
	}

	// With nobody waiting, the doorbell rings again.
	testkit.Must(f.Cancel(f.ctx, id, ""))
	f.submit()
	if got := []string{testkit.Receive(t, "a hint", hints), testkit.Receive(t, "a hint", hints)}; !cmp.Equal(got, []string{"stop", "work"}) {
		t.Errorf("hints: %v", got)
	}
}

func TestARevokedTakeCostsNoAttempt(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a")
	id := f.submit()
	testkit.Check(t, f.Revoke(f.ctx, f.pool.ID, []string{"first", f.take(f.Store).Token}))
	f.recover()

	// The revocation may also overtake its take.
	testkit.Check(t, f.Revoke(f.ctx, f.pool.ID, []string{"late", "too"}))
	attempts, _, err := f.Take(f.ctx, f.pool.ID, []string{"late", "too"}, f.dequeue)
	if job := f.want(id, queued, ""); len(attempts) > 0 || err != nil || job.GetAttempts() != 0 || f.pods()["a"].GetLeases() != 0 {
		t.Errorf("took %v, %v; the job has %d attempts", attempts, err, job.GetAttempts())
	}
}

func TestTicketsAreOnlyHints(t *testing.T) {
	t.Parallel()
	for name, tamper := range map[string]func(f *fixture, ticket string){
		"the queue is deleted": func(f *fixture, _ string) { f.rdb.Del(f.ctx, f.asynqKey("pending")) },
		"one entry is removed": func(f *fixture, ticket string) { f.rdb.LRem(f.ctx, f.asynqKey("pending"), 0, ticket) },
		"its task is deleted":  func(f *fixture, ticket string) { f.rdb.Del(f.ctx, f.asynqKey("t:"+ticket)) },
		"it is duplicated":     func(f *fixture, ticket string) { f.rdb.RPush(f.ctx, f.asynqKey("pending"), ticket) },
		"a stranger is queued": func(f *fixture, _ string) { f.rdb.RPush(f.ctx, f.asynqKey("pending"), "nobody.1") },
		"it is taken and never claimed": func(f *fixture, _ string) {
			f.rdb.Eval(f.ctx, f.dequeue.Source, f.dequeue.Keys, f.dequeue.Args...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, func(l *pool.Limits) { l.Concurrency = 10 })
			f.addPods("a")
			want := map[string]int{f.submit(): 1}
			for id := range want {
				want[f.submit()] = 1
				tamper(f, id+".1")
				break
			}

			got := map[string]int{}
			var attempts []*Attempt
			for range 5 {
				if attempt, _ := f.tryTake(f.Store); attempt != nil {
					got[attempt.JobID]++
					attempts = append(attempts, attempt)
				}
				f.recover()
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("attempts by job (-want +got):\n%s", diff)
			}
			for _, attempt := range attempts {
				f.finish(attempt, Outcome{Verdict: Succeeded})
			}
			if left := testkit.Keys(f.rdb, f.asynqKey("*")); len(left) > 0 {
				t.Errorf("asynq still holds %v", left)
			}
		})
	}
}

func TestAdmission(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(l *pool.Limits) { l.MaxQueued = 2 })
	f.cfg.MaxPools = 2
	first := f.submission()
	other, third := newPool("other"), newPool("third")
	var got []error
	for _, accepted := range f.Submit(f.ctx,
		first,
		f.submission(func(s *Submission) { s.MaxPoolBytes = 9 }),
		f.submission(func(s *Submission) { s.Delay = later }),
		f.submission(),
		first,
		f.submission(func(s *Submission) { s.Pool = other }),
		f.submission(func(s *Submission) { s.Pool = third }),
	) {
		got = append(got, accepted.Err)
	}
	for i, want := range []error{nil, ErrTooManyBytes, nil, ErrQueueFull, nil, nil, ErrTooManyPools} {
		if !errors.Is(got[i], want) {
			t.Errorf("submission %d: got %v, want %v", i, got[i], want)
		}
	}
	if n := f.rdb.LLen(f.ctx, f.asynqKey("pending")).Val(); n != 1 {
		t.Errorf("%d tickets are queued, want 1", n)
	}
}

func TestBatchSurvivesAFlushOfScripts(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.submit()
	testkit.Check(t, f.rdb.ScriptFlush(f.ctx).Err())
	for _, accepted := range f.Submit(f.ctx, f.submission(), f.submission()) {
		testkit.Check(t, accepted.Err)
	}
}

func TestEndIsSentToEachInboxThatAsked(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a")
	ended := make(chan *Job, 4)
	for _, inbox := range []string{"one", "two"} {
		listener := testkit.Must(f.OnEnd(f.ctx, inbox, func(job *Job) { ended <- job }, func() {}))
		defer listener.Close()
	}
	for _, size := range []int{10, 100_000} {
		id := f.submit(func(s *Submission) { s.Inbox = "one" })
		testkit.Must(f.Get(f.ctx, id, Summary, "two"))
		f.finish(f.take(f.Store), Outcome{Verdict: Succeeded, Output: make([]byte, size)})
		for range 2 {
			if job := testkit.Receive(t, "the job", ended); job.GetId() != id || job.HasOutput != (size == 10) {
				t.Errorf("for an output of %d bytes, got job %s with output: %t", size, job.GetId(), job.HasOutput)
			}
		}
		testkit.Check(t, f.Discard(f.ctx, []string{id}))
		if f.job(id).HasOutput {
			t.Error("a discarded output can still be read")
		}
	}
}

func TestResultsExpire(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a")
	forgetful := func(s *Submission) { s.KeepSuccess = past }
	good, bad := f.submit(forgetful), f.submit(forgetful)
	f.finish(f.take(f.Store), Outcome{Verdict: Succeeded})
	f.finish(f.take(f.Store), Outcome{Verdict: Failed, Reason: "FunctionFailed"})
	if _, err := f.Get(f.ctx, good, Summary, ""); !errors.Is(err, ErrNotFound) {
		t.Errorf("an expired job gives %v", err)
	}
	f.want(bad, failed, "FunctionFailed")
}

func TestIdempotencyKeyKeepsItsFirstBinding(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	key := Key{Function: "a", Key: "b c"}
	if _, err := f.Binding(f.ctx, key); !errors.Is(err, ErrNotFound) {
		t.Errorf("an unused key gives %v", err)
	}
	first := testkit.Must(f.Bind(f.ctx, key, Binding{JobID: "1", Request: "x", Pool: f.pool}, later))
	again := testkit.Must(f.Bind(f.ctx, key, Binding{JobID: "2", Request: "y", Pool: newPool("moved")}, time.Second))
	if diff := cmp.Diff(first, again); diff != "" {
		t.Errorf("the binding changed:\n%s", diff)
	}
	if ttl := f.rdb.TTL(f.ctx, f.bindingKey(key)).Val(); ttl < later/2 {
		t.Errorf("the key expires in %s", ttl)
	}
	if other := testkit.Must(f.Bind(f.ctx, Key{Function: "a b", Key: "c"}, Binding{JobID: "3"}, later)); other.JobID != "3" {
		t.Error("another function's key collides")
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id := f.submit()
	if stored := testkit.Must(f.rdb.HGet(f.ctx, f.poolKey(f.pool.ID, "job:"+id), "v").Int()); stored != format {
		t.Errorf("the scripts write format %d and Go reads %d", stored, format)
	}
	f.rdb.HSet(f.ctx, f.poolKey(f.pool.ID, "job:"+id), "v", sealedFormat+1)
	if _, err := f.Get(f.ctx, id, Summary, ""); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("got %v, want an error that says to upgrade", err)
	}
}

func TestAWholeLogComesAndGoesWithTheOutput(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a")
	id := f.submit(func(s *Submission) { s.WholeLog = true })
	attempt := f.take(f.Store)
	if !attempt.WholeLog {
		t.Error("the attempt does not ask for the whole log")
	}
	f.finish(attempt, Outcome{Verdict: Succeeded, Output: []byte("out"), Log: []byte("cut"), WholeLog: []byte("whole")})
	log := func(detail Detail) string { return string(testkit.Must(f.Get(f.ctx, id, detail, "")).GetLog()) }

	got := []string{log(WithLog), log(WithOutput)}
	testkit.Check(t, f.Discard(f.ctx, []string{id}))
	got = append(got, log(WithOutput), f.rdb.HGet(f.ctx, f.poolKey(f.pool.ID, "pool"), "bytes").Val())
	if diff := cmp.Diff([]string{"cut", "whole", "cut", "3"}, got); diff != "" {
		t.Errorf("the log alone, with the output, after delivery, and the bytes left (-want +got):\n%s", diff)
	}
}
