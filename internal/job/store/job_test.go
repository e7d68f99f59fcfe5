package store

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/redis/go-redis/v9"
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
			Priority: fnfleetv1.Priority_PRIORITY_NORMAL,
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
	if stop := testkit.Must(f.Renew(f.ctx, []*Attempt{first, second})).Stop; !cmp.Equal(stop, []string{first.Token}) {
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
		f.finish(f.take(f.Store), Outcome{Verdict: Returned})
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
		f.rdb.HSet(f.ctx, f.recordKey(id), "deadline", 1)
		f.rdb.ZIncrBy(f.ctx, f.poolKey(f.pool.ID, "due"), -float64(3*later.Microseconds()), "j"+taskOf(id))
	}
	f.recover()
	for _, id := range []string{runs, waits, held} {
		f.want(id, failed, fnfleetv1.ReasonDeadlineExceeded)
	}
	if stop := testkit.Must(f.Renew(f.ctx, []*Attempt{attempt})).Stop; len(stop) != 1 {
		t.Error("the running attempt is not told to stop")
	}

	f.finish(attempt, Outcome{Verdict: Returned})
	late := f.submit(func(s *Submission) { s.Deadline = past })
	if attempt, _ := f.tryTake(f.Store); attempt != nil {
		t.Error("a job began after its deadline")
	}
	f.want(late, failed, fnfleetv1.ReasonDeadlineExceeded)
}

func TestDelayHoldsTheTaskBack(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a")
	f.submit(func(s *Submission) { s.Delay = later })
	f.recover()
	if attempt, result := f.tryTake(f.Store); attempt != nil || result.Wake > later || result.Wake < later-testkit.WaitTimeout {
		t.Fatalf("took %v, and is to look again in %s", attempt, result.Wake)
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

func TestAWaitingTakeGetsTheNextJobWithNoNotification(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a")
	f.submit()
	f.finish(f.take(f.Store), Outcome{Verdict: Succeeded, Next: Blocks})
	hints := make(chan string, 10)
	note := func(kind string) func(string) { return func(string) { hints <- kind } }
	listener := testkit.Must(f.OnWork(f.ctx, note("work"), note("timer"), note("stop"), func() {}))
	defer listener.Close()

	taken := make(chan *Attempt)
	go func() {
		var attempts []*Attempt
		for tokens := []string{NewToken()}; len(attempts) == 0 && f.ctx.Err() == nil; {
			attempts, _, _ = f.TakeNext(f.ctx, f.rdb, f.pool.ID, tokens)
		}
		taken <- append(attempts, nil)[0]
	}()
	id := f.submit()
	if got := testkit.Receive(t, "the attempt", taken).JobID; got != id {
		t.Errorf("took %s, want %s", got, id)
	}

	// With nobody waiting, workers are notified again.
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
	attempts, _, err := f.Take(f.ctx, f.pool.ID, []string{"late", "too"})
	if job := f.want(id, queued, ""); len(attempts) > 0 || err != nil || job.GetAttempts() != 0 || f.pods()["a"].GetLeases() != 0 {
		t.Errorf("took %v, %v; the job has %d attempts", attempts, err, job.GetAttempts())
	}
}

func TestAStrayEntryInTheQueueRunsNoJobTwice(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(l *pool.Limits) { l.Concurrency = 10 })
	f.addPods("a")
	first, second := f.submit(), f.submit()
	f.rdb.RPush(f.ctx, f.asynqKey("pending"), taskOf(first), "nobody", taskOf(first))

	attempts, _ := f.takeUpTo(f.Store, 10)
	if len(attempts) != 2 || attempts[0].JobID != first || attempts[1].JobID != second {
		t.Errorf("took %+v", attempts)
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
		f.submission(func(s *Submission) { s.Retention.MaxBytes = 2*recordBytes + 9 }),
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
		t.Errorf("%d tasks are queued, want 1", n)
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
	forgetful := func(s *Submission) { s.Retention.Succeeded = past }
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
	if diff := cmp.Diff(first, again, cmp.AllowUnexported(Binding{})); diff != "" {
		t.Errorf("the binding changed:\n%s", diff)
	}
	if ttl := f.rdb.TTL(f.ctx, f.bindingKey(key)).Val(); ttl < later/2 || again.TTL != later {
		t.Errorf("the key expires in %s, and a repeat is told %s", ttl, again.TTL)
	}
	if other := testkit.Must(f.Bind(f.ctx, Key{Function: "a b", Key: "c"}, Binding{JobID: "3"}, later)); other.JobID != "3" {
		t.Error("another function's key collides")
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.submit()
	if stored := testkit.Must(f.rdb.HGet(f.ctx, f.poolKey(f.pool.ID, "state"), "v").Int()); stored != format {
		t.Errorf("the scripts write format %d and Go reads %d", stored, format)
	}
	f.rdb.HSet(f.ctx, f.poolKey(f.pool.ID, "state"), "v", format+1)
	if _, err := f.Pool(f.ctx, f.pool.ID); err == nil || !strings.Contains(err.Error(), "upgrade") {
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
	got = append(got, log(WithOutput), f.payloadBytes())
	if diff := cmp.Diff([]string{"cut", "whole", "cut", "3"}, got); diff != "" {
		t.Errorf("the log alone, with the output, after delivery, and the bytes left (-want +got):\n%s", diff)
	}
}

func TestALargeInputStaysInRedisUntilItIsFetched(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a")
	for size, comes := range map[int]bool{0: true, 64 << 10: true, 64<<10 + 1: false} {
		input := bytes.Repeat([]byte("x"), size)
		f.submit(func(s *Submission) { s.Input = input })
		a := f.take(f.Store)
		if a.InputSize != int64(size) || (len(a.Input) == size) != comes {
			t.Errorf("an input of %d bytes came with the size %d and %d bytes", size, a.InputSize, len(a.Input))
		}
		unfetched := *a
		if testkit.Check(t, f.FetchInput(f.ctx, a)); !bytes.Equal(a.Input, input) {
			t.Errorf("fetched %d bytes of %d", len(a.Input), size)
		}
		f.finish(a, Outcome{Verdict: Succeeded})
		if err := f.FetchInput(f.ctx, &unfetched); !comes && !errors.Is(err, ErrNotFound) {
			t.Errorf("the input of a job that has ended gave %v", err)
		}
	}
}

func TestOnlyAFailedJobKeepsItsInputAndOnlyUntilItIsRetried(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a")
	end := func(retry Retry, verdict Verdict) string {
		id := f.submit(func(s *Submission) { s.Retry, s.Owner, s.Timeout = retry, "ci", time.Minute })
		f.finish(f.take(f.Store), Outcome{Verdict: verdict})
		return id
	}
	held := func() string { return f.payloadBytes() }

	for _, id := range []string{end(NewTimeout, Succeeded), end("", Failed)} {
		if err := f.Originals(f.ctx, id)[0].Err; !errors.Is(err, ErrNotFound) || f.job(id).GetRetryable() || held() != "0" {
			t.Errorf("job %s: got %v and %s bytes, want no input", id, err, held())
		}
	}
	for retry, timeout := range map[Retry]time.Duration{SameTimeout: time.Minute, NewTimeout: 0} {
		id := end(retry, Failed)
		sub := f.Originals(f.ctx, id)[0]
		testkit.Check(t, sub.Err)
		second := sub
		sub.Successor, second.Successor = "first", "second"
		if string(sub.Input) != "input" || sub.Timeout != timeout || sub.Deadline != 2*later || sub.Owner != "ci" || sub.Pool.ID != f.pool.ID || held() != "5" {
			t.Errorf("got %+v and %s bytes", sub, held())
		}
		testkit.Check(t, f.Retried(f.ctx, sub, second))
		if job := f.want(id, failed, ""); job.GetRetriedAs() != "first" || job.GetRetryable() || held() != "0" {
			t.Errorf("got %v and %s bytes", job, held())
		}
	}
}

func TestAJobRemembersItsAttempts(t *testing.T) {
	t.Parallel()
	for name, rdb := range map[string]redis.UniversalClient{"usual": testkit.AnyRedis(t), "embedded": testkit.EmbeddedRedis(t)} {
		f := fixtureOn(t, rdb, func(l *pool.Limits) { l.MaxAttempts = 3 })
		f.cfg.Member = "one"
		id := f.submit(func(s *Submission) { s.Trace = "00-abc-def-01" })
		f.addPods("a")
		first := f.take(f.Store)
		if p := first.Waited; p.Due < p.PodCreated || p.PodCreated <= p.PodReady || p.PodReady <= 0 {
			t.Errorf("%s: the job waited for its pod, and its waits are %+v", name, p)
		}
		f.finish(first, Outcome{Verdict: Lost, Reason: fnfleetv1.ReasonPodLost, Message: "x" + strings.Repeat("é", 400)})
		f.cfg.Member = "two"
		f.work(Outcome{Verdict: Returned, Began: true})
		if history := f.job(id).GetHistory(); len(history) != 2 {
			t.Errorf("%s: a queued job has %v, want its two attempts", name, history)
		}
		f.work(Outcome{Verdict: Succeeded})

		job := f.job(id)
		var got []string
		for _, a := range job.GetHistory() {
			got = append(got, fmt.Sprint(a.GetPod(), " ", a.GetWorker(), " ", a.GetError().GetReason(), " ", a.GetPodReadyAt() != nil))
			if message := a.GetError().GetMessage(); !utf8.ValidString(message) || len(message) > 303 || !a.GetFinishedAt().AsTime().After(a.GetStartedAt().AsTime()) {
				t.Errorf("%s: got the attempt %v", name, a)
			}
		}
		if diff := cmp.Diff([]string{"a one PodLost true", "a two HandedBack false", "a two  false"}, got); diff != "" || job.GetTraceId() != "abc" {
			t.Errorf("%s: trace %q, history (-want +got):\n%s", name, job.GetTraceId(), diff)
		}
	}
}

func TestAHistoryIsBoundedAndKeepsTheAttemptsThatCounted(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(l *pool.Limits) { l.MaxAttempts = 20 })
	f.addPods("a")
	id := f.submit()
	reasons := func() (all string) {
		for _, a := range f.job(id).GetHistory() {
			all += a.GetError().GetReason()[:1]
		}
		return all
	}
	lose := Outcome{Verdict: Lost, Reason: fnfleetv1.ReasonPodLost}
	for _, step := range []struct {
		outcome Outcome
		times   int
		want    string
	}{
		{lose, 1, "P"},
		{Outcome{Verdict: Returned, PodFull: true}, 15, "P"},
		{Outcome{Verdict: Returned, Began: true}, 15, "PHHHHHHHHH"},
		{lose, 12, "PPPPPPPPPP"},
	} {
		for range step.times {
			f.work(step.outcome)
		}
		if got := reasons(); got != step.want {
			t.Errorf("after %+v, the reasons begin with %s, want %s", step.outcome, got, step.want)
		}
	}
}

func TestEveryEndIsReportedOnce(t *testing.T) {
	t.Parallel()
	f := cachedFixture(t, testkit.AnyRedis(t))
	got := map[string]string{}
	f.cfg.OnCompletion = func(e Completion) {
		got[e.JobID] += fmt.Sprintf("%s %s %s cached=%t ran=%t waited=%t", e.Function, e.State.Word(), e.Reason, e.Cached, e.Ran && e.Run > 0, e.Wait >= 0)
	}
	f.addPods("a")
	leader, follower := f.submit(f.about("d")), f.submit(f.about("d"))
	f.work(Outcome{Verdict: Succeeded})
	hit, broken := f.submit(f.about("d")), f.submit()
	attempt := f.take(f.Store)
	for range 2 {
		f.finish(attempt, Outcome{Verdict: Failed, Reason: fnfleetv1.ReasonTimeout})
	}
	delayed, overdue := f.submit(func(s *Submission) { s.Delay = later }), f.submit(func(s *Submission) { s.Deadline = past })
	testkit.Must(f.Cancel(f.ctx, delayed, "no"))
	f.recover()

	if diff := cmp.Diff(map[string]string{
		leader:   "fn succeeded  cached=false ran=true waited=true",
		follower: "fn succeeded  cached=true ran=false waited=true",
		hit:      "fn succeeded  cached=true ran=false waited=true",
		broken:   "fn failed Timeout cached=false ran=true waited=true",
		delayed:  "fn cancelled Cancelled cached=false ran=false waited=false",
		overdue:  "fn failed DeadlineExceeded cached=false ran=false waited=true",
	}, got); diff != "" {
		t.Errorf("completions (-want +got):\n%s", diff)
	}
}

func TestAStatusShowsTheBacklogAndTheLeases(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.cfg.Member = "one"
	f.addPods("a")
	held := f.submit()
	f.take(f.Store)
	f.submit(func(s *Submission) { s.Delay = later })
	if s := f.status(); s.Queued != 1 || s.Backlog != 0 || s.BacklogAge != 0 {
		t.Errorf("with only a delayed job, got %+v", s)
	}
	f.submit()
	s := f.status()
	if s.Queued != 2 || s.Backlog != 1 || s.BacklogAge <= 0 || s.BacklogAge > testkit.WaitTimeout {
		t.Errorf("with a due job, got %+v", s)
	}
	testkit.Check(t, f.AddLeases(f.ctx, s.Pods))
	if leases := s.Pods[0].GetHeld(); len(leases) != 1 || leases[0].GetJob() != held || leases[0].GetWorker() != "one" || leases[0].GetSince() == nil {
		t.Errorf("got the leases %v", leases)
	}
}
