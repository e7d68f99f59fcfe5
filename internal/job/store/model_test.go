package store

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/protocol/joblog"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestMain(m *testing.M) {
	// The command line overrides these: -rapid.seed=0 -rapid.checks=10000 searches further.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "100", "rapid.steps": "60", "rapid.nofailfile": "true"} {
		testkit.Must(0, flag.Set(name, value))
	}
	goleak.VerifyTestMain(m)
}

// resender sends each script twice while it is on, as the Redis client does after a lost reply.
type resender struct{ on atomic.Bool }

func (*resender) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*resender) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (r *resender) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if r.on.Load() && strings.HasPrefix(cmd.Name(), "eval") {
			_ = next(ctx, cmd)
		}
		return next(ctx, cmd)
	}
}

// modelJob is what the model knows of a job.
type modelJob struct {
	id string
	// current is the attempt that may write the outcome, if any.
	current *Attempt
	// spent counts its attempts, base those before its last retry, and retries those of them that spent one.
	spent, base, retries int32
	// order is its place among the due jobs that have never started, or 0 if it has been delayed or has started.
	order int
	lane  string
	key   string
	// alone means that the job has lost an attempt, so that its next, which is its last, must have a pod to itself.
	alone bool
	// outcome is the record as it was first seen to have ended.
	outcome map[string]string
}

// model runs random operations of dispatchers, workers and schedulers, some of which die or send
// twice. It predicts what each may do, and Check holds Redis against the invariants after each.
type model struct {
	*fixture
	resend *resender
	// usesControls says that jobs have priorities and keys, and the function may have retries and limits on starts.
	usesControls bool
	jobs         map[string]*modelJob
	ids          []string
	attempts     []*Attempt      // all, ended or not
	leases       map[string]bool // live ones by token, true if they have lapsed
	orphans      map[string]bool // the tokens of those that wait for another worker
	detached     map[string]bool // those of them that no renewal takes back
	// printed holds the bytes that each call has appended to its job's log.
	printed map[string]int64
	// tampered means that the queue has entries twice.
	tampered bool
	// startedUnder holds the keys that have started a job under the present limits. Any rate is so low that it allows one start.
	startedUnder map[string]bool
}

func TestModel(t *testing.T) {
	t.Parallel()
	rdb := testkit.AnyRedis(t)
	base := fixtureOn(t, rdb)
	resend := &resender{}
	rdb.AddHook(resend)

	rapid.Check(t, func(t *rapid.T) {
		testkit.Flush(rdb)
		f := *base
		f.pool = newPool("fn")
		m := &model{fixture: &f, resend: resend, jobs: map[string]*modelJob{}, leases: map[string]bool{}, orphans: map[string]bool{}, detached: map[string]bool{}}
		m.printed = map[string]int64{}
		m.usesControls = rapid.Bool().Draw(t, "controls")
		m.changeLimits(t)
		t.Repeat(map[string]func(*rapid.T){
			"":       m.check,
			"submit": m.submitSome, "submit again": m.submitSome,
			"take": m.takeSome, "take again": m.takeSome, "take once more": m.takeSome,
			"finish": m.finishOne, "finish again": m.finishOne,
			"start pod": m.startPod, "start another pod": m.startPod,
			"append": m.appendOne, "renew": m.renewOne, "cancel": m.cancelOne, "recover": m.recoverAll, "collect": m.collectAll,
			"evict": m.evictOne, "change limits": m.changeLimits, "tamper": m.tamper, "pass time": m.passTime,
			"lose replies": func(t *rapid.T) { resend.on.Store(rapid.Bool().Draw(t, "resend")) },
		})
		m.drain(t)
	})
}

func pick[T any](t *rapid.T, what string, from ...T) T {
	if len(from) == 0 {
		t.Skip("there is no " + what) // to rapid, this means "choose another step"
	}
	return from[rapid.IntRange(0, len(from)-1).Draw(t, what)]
}

func (m *model) changeLimits(t *rapid.T) {
	changed := *m.pool
	changed.Revision++
	l := &changed.Limits
	l.MaxPods, l.Concurrency = pick[int32](t, "max", 3, 2, 1), pick[int32](t, "slots", 2, 1)
	l.Burst = pick[int32](t, "burst", 0, 3)
	l.MaxCalls, l.IdleTimeout = pick[int32](t, "calls", 0, 2), pick(t, "idle", later, 0)
	l.CacheTTL, l.CacheSize = later, pick[int64](t, "cache", 1<<20, 1)
	if m.usesControls {
		l.Retry = pick(t, "retry", pool.Retry{}, pool.Retry{Max: 1, Backoff: time.Microsecond, MaxBackoff: time.Microsecond})
		l.Starts = pick(t, "starts", pool.Starts{}, pool.Starts{}, pool.Starts{KeyConcurrency: 1}, pool.Starts{KeyConcurrency: 2, KeyMaxQueued: 1000},
			pool.Starts{KeyInterval: later}, pool.Starts{Interval: later})
	}
	m.pool = &changed
	testkit.Must(0, m.Open(m.ctx, m.pool))
	m.passTime(t)
}

// passTime stands for an hour, as far as rates go.
func (m *model) passTime(t *rapid.T) {
	m.forgetStarts(m.pool, "", "a", "b")
	m.startedUnder = map[string]bool{}
	m.recoverAll(t)
}

// isLimited reports whether a limit holds a key's jobs.
func (m *model) isLimited(key string) bool {
	var running int32
	for _, a := range m.attempts {
		if _, leased := m.leases[a.Token]; leased && m.jobs[a.JobID].key == key {
			running++
		}
	}
	l := m.pool.Limits.Starts
	return l.KeyConcurrency > 0 && running >= l.KeyConcurrency || l.KeyInterval > 0 && m.startedUnder[key] || l.Interval > 0 && len(m.startedUnder) > 0
}

// checkTurn requires that no limit holds a job that has been taken, and that no job is ahead of it in its lane.
func (m *model) checkTurn(t *rapid.T, id string) {
	job := m.jobs[id]
	if m.isLimited(job.key) {
		t.Fatalf("job %s was taken beyond the limits %+v", id, m.pool.Limits.Starts)
	}
	for _, other := range m.jobs {
		if other.lane == job.lane && other.order > 0 && other.order < job.order && !m.tampered && m.record(other.id)["outcome"] == "" {
			t.Fatalf("job %s was taken ahead of %s", id, other.id)
		}
	}
	job.order, m.startedUnder[job.key] = 0, true
}

func (m *model) submitSome(t *rapid.T) {
	var subs []Submission
	for range pick(t, "jobs", 1, 1, 3) {
		subs = append(subs, m.submission(func(s *Submission) {
			s.Delay = pick(t, "delay", 0, 0, 0, time.Microsecond, later)
			s.Inbox = pick(t, "inbox", "", "inbox")
			s.Retry = pick(t, "retry", "", NewTimeout)
			s.Digest = pick(t, "digest", "", "", "a", "a", "b")
			if m.usesControls {
				s.Priority, s.FairKey = pick(t, "priority", 0, high, low), pick(t, "key", "", "a", "b")
				s.Labels = pick(t, "labels", nil, map[string]string{"a": "b"})
			}
			if s.Delay == 0 {
				s.Deadline = pick(t, "deadline", later, later, later, past)
			}
		}))
	}
	for i, accepted := range m.Submit(m.ctx, subs...) {
		testkit.Must(0, accepted.Err)
		sub := subs[i]
		m.jobs[sub.ID], m.ids = &modelJob{id: sub.ID, key: sub.FairKey, lane: sub.priority().Word() + ":" + sub.FairKey}, append(m.ids, sub.ID)
		if sub.Delay == 0 && sub.Digest == "" {
			m.jobs[sub.ID].order = len(m.ids)
		}
	}
}

func (m *model) takeSome(t *rapid.T) {
	dies, wanted := pick(t, "dies", false, false, true), pick(t, "tokens", 1, 1, 2, 5)
	pods := m.pods()
	attempts, result := m.takeUpTo(map[bool]*Store{false: m.Store, true: m.doomed}[dies], wanted)

	limits := m.pool.Limits
	slots := limits.Concurrency
	if len(pods) >= int(limits.MaxPods) {
		slots = max(slots, limits.Burst)
	}
	free := func() []*fnfleetv1.Pod {
		return slices.DeleteFunc(slices.Collect(maps.Values(pods)), func(pod *fnfleetv1.Pod) bool {
			return pod.GetState() != fnfleetv1.PodState_POD_STATE_READY || pod.GetLeases() >= slots || m.runsAlone(pod.GetName())
		})
	}
	// A job that waits for an empty pod keeps the others off one.
	keepsAPod := func() bool {
		return slices.ContainsFunc(m.pending(), func(id string) bool { return m.jobs[id].alone })
	}
	for _, attempt := range attempts {
		if attempt.Adopted {
			m.adopt(t, attempt, dies)
			continue
		}
		if len(m.orphans) > 0 {
			t.Fatal("a job was begun ahead of an orphan")
		}
		job, chosen := m.jobs[attempt.JobID], pods[attempt.Pod.Name]
		switch {
		case job.outcome != nil || job.current != nil:
			t.Fatalf("job %s was taken although it has ended or runs", attempt.JobID)
		case !slices.Contains(free(), chosen):
			t.Fatalf("pod %s was leased with no free slot", attempt.Pod.Name)
		case attempt.Alone != job.alone || job.alone && chosen.GetLeases() > 0:
			t.Fatalf("job %s is told that it is alone: %t, want %t, in a pod with %d leases", attempt.JobID, attempt.Alone, job.alone, chosen.GetLeases())
		}
		m.checkTurn(t, attempt.JobID)
		retry := slices.ContainsFunc(m.attempts, func(a *Attempt) bool { return a.JobID == attempt.JobID })
		if !retry && !keepsAPod() && slices.ContainsFunc(free(), func(p *fnfleetv1.Pod) bool { return p.GetLeases() < chosen.GetLeases() }) {
			t.Fatalf("pod %s is not the least loaded", attempt.Pod.Name)
		}
		chosen.Leases++
		if chosen.Calls++; limits.MaxCalls > 0 && chosen.GetCalls() >= int64(limits.MaxCalls) {
			chosen.State = fnfleetv1.PodState_POD_STATE_DRAINING
		}
		job.current = attempt
		job.spent++
		m.attempts = append(m.attempts, attempt)
		m.leases[attempt.Token] = dies
	}
	spare := len(free())
	if keepsAPod() && !slices.ContainsFunc(free(), func(p *fnfleetv1.Pod) bool { return p.GetLeases() == 0 }) {
		spare = 0
	}
	startable := slices.ContainsFunc(m.pending(), func(id string) bool { return !m.isLimited(m.jobs[id].key) })
	if spare > 0 && startable && (len(attempts) < wanted || result.More == 0) && !m.tampered {
		t.Fatal("a job waits while a slot is free")
	}
}

// adopt moves the lease of an orphan to its new attempt, which must be the same call in the same pod.
func (m *model) adopt(t *rapid.T, a *Attempt, dies bool) {
	i := slices.IndexFunc(m.attempts, func(old *Attempt) bool { return old.CallID == a.CallID && m.orphans[old.Token] })
	if i < 0 || m.attempts[i].Pod != a.Pod || a.Ended != (m.jobs[a.JobID].outcome != nil) {
		t.Fatalf("%+v was adopted, and the orphans are %v", a, m.orphans)
	}
	delete(m.orphans, m.attempts[i].Token)
	delete(m.leases, m.attempts[i].Token)
	m.attempts, m.leases[a.Token] = append(m.attempts, a), dies
	if !a.Ended {
		m.jobs[a.JobID].current = a
	}
}

func (m *model) runsAlone(pod string) bool {
	return slices.ContainsFunc(m.attempts, func(a *Attempt) bool {
		_, leased := m.leases[a.Token]
		return leased && a.Alone && a.Pod.Name == pod
	})
}

func (m *model) finishOne(t *rapid.T) {
	live := slices.DeleteFunc(slices.Clone(m.attempts), func(a *Attempt) bool { return m.jobs[a.JobID].current != a })
	a, verdict := pick(t, "attempt", append(live, m.attempts...)...), pick(t, "verdict", Succeeded, Failed, Lost, Returned, Detached)
	if verdict != Detached {
		m.end(t, a, verdict)
	} else if _, leased := m.leases[a.Token]; a.Pod.Attachable {
		if m.finish(a, Outcome{Verdict: Detached}); leased {
			m.orphans[a.Token], m.detached[a.Token] = true, true
		}
	}
}

func (m *model) end(t *rapid.T, a *Attempt, verdict Verdict) {
	job := m.jobs[a.JobID]
	before := m.job(a.JobID)
	advice := pick(t, "advice", nil, &RetryAdvice{}, &RetryAdvice{NotNow: true})
	m.finish(a, Outcome{Verdict: verdict, Output: []byte(a.Token), Evict: verdict == Lost, Retry: advice})
	delete(m.leases, a.Token)
	delete(m.orphans, a.Token)

	want, wantOutput := before.GetState(), string(before.Output)
	if job.current == a {
		job.current, want = nil, queued
		switch policy := m.pool.Limits.Retry; {
		case verdict == Succeeded:
			want, wantOutput = succeeded, a.Token
		case verdict == Failed && advice != nil && policy.Max > 0 && (advice.NotNow || job.retries < policy.Max):
			if job.base = job.spent; !advice.NotNow {
				job.retries++
			}
		case verdict == Failed:
			want, wantOutput = failed, a.Token
		case verdict == Returned:
			job.spent--
		case job.spent-job.base == m.pool.Limits.MaxAttempts:
			want = failed
		default:
			job.alone = true
		}
	}
	if got := m.job(a.JobID); got.GetState() != want || string(got.Output) != wantOutput {
		t.Fatalf("after %s the job is %s with output %q, want %s with %q", verdict, got.GetState(), got.Output, want, wantOutput)
	}
}

// appendOne requires that only a job's current attempt adds to its log, and that a part which is sent twice is there once.
func (m *model) appendOne(t *rapid.T) {
	a := pick(t, "attempt", m.attempts...)
	line := []byte(NewToken() + "\n")
	next, err := m.AppendLog(m.ctx, a, joblog.Part{Offset: m.printed[a.CallID], Data: line}, "")
	want := 0
	if m.jobs[a.JobID].current == a {
		if want, m.printed[a.CallID] = 1, m.printed[a.CallID]+int64(len(line)); err != nil || next != m.printed[a.CallID] {
			t.Fatalf("the log goes on at %d, want %d: %v", next, m.printed[a.CallID], err)
		}
	} else if !errors.Is(err, ErrNotFound) {
		t.Fatalf("an attempt that has ended appends, with %v", err)
	}
	var log []byte
	for _, part := range testkit.Must(m.ReadLog(m.ctx, a.JobID, 0)).Parts {
		log = append(log, part.Data...)
	}
	if got := bytes.Count(log, line); got != want {
		t.Fatalf("the line is in the log %d times, want %d", got, want)
	}
}

func (m *model) renewOne(t *rapid.T) {
	a := pick(t, "attempt", m.attempts...)
	renewal, current := testkit.Must(m.Renew(m.ctx, []*Attempt{a})), m.jobs[a.JobID].current
	if want := current != a; (len(renewal.Stop)+len(renewal.Adopted) == 1) != want {
		t.Fatalf("told to end: %v, want %t", renewal, want)
	}
	if current != nil && current.CallID == a.CallID && len(renewal.Stop) > 0 {
		t.Fatal("a worker is told to stop a call that another has adopted")
	}
	if !m.detached[a.Token] {
		delete(m.orphans, a.Token)
	}
	if m.leases[a.Token] {
		m.leases[a.Token] = false
	}
}

func (m *model) cancelOne(t *rapid.T) {
	id := pick(t, "job", m.ids...)
	if got := testkit.Must(m.Cancel(m.ctx, id, "")); m.jobs[id].outcome == nil && got.GetState() != cancelled {
		t.Fatalf("a cancelled job is %s", got.GetState())
	}
	m.jobs[id].current = nil
}

func (m *model) recoverAll(*rapid.T) {
	m.recover()
	for _, a := range m.attempts {
		if m.leases[a.Token] && a.Pod.Attachable {
			m.orphans[a.Token] = true
		} else if m.leases[a.Token] {
			delete(m.leases, a.Token)
		}
	}
	for _, job := range m.jobs {
		if job.current != nil {
			if _, live := m.leases[job.current.Token]; !live {
				job.current, job.alone = nil, true
			}
		}
	}
}

func (m *model) startPod(t *rapid.T) {
	name, fate := NewToken(), pick(t, "fate", "ready", "ready", "ready", "dies", "fails", "fails for good")
	err := map[bool]*Store{false: m.Store, true: m.doomed}[fate == "dies"].Reserve(m.ctx, m.pool, name, pick(t, "need", Adopt, Demand))
	if errors.Is(err, ErrUnneeded) {
		return
	}
	if n := len(m.pods()); err != nil || n > int(m.pool.Limits.MaxPods) {
		t.Fatalf("reserved pod %d of at most %d: %v", n, m.pool.Limits.MaxPods, err)
	}
	if fate == "ready" {
		testkit.Must(0, m.Ready(m.ctx, m.pool.ID, Endpoint{Name: name, Attachable: rapid.Bool().Draw(t, "attachable")}))
	} else if fate != "dies" {
		testkit.Must(0, m.FailStart(m.ctx, m.pool.ID, name, &fnfleetv1.Error{Reason: "Broken"}, fate == "fails for good"))
		// The pause would make the next steps depend on the clock.
		m.rdb.HSet(m.ctx, m.poolKey(m.pool.ID, "state"), "retryAt", 1)
	}
}

func (m *model) evictOne(t *rapid.T) {
	name := pick(t, "pod", slices.Sorted(maps.Keys(m.pods()))...)
	testkit.Must(m.Evict(m.ctx, m.pool.ID, name))
	testkit.Must(0, m.Remove(m.ctx, m.pool.ID, name)) // even if it was not drained
}

func (m *model) collectAll(t *rapid.T) {
	for _, name := range m.collect() {
		if m.pods()[name].GetLeases() > 0 {
			t.Fatalf("pod %s is to be deleted under a lease", name)
		}
		testkit.Must(0, m.Remove(m.ctx, m.pool.ID, name))
	}
	m.deactivate()
}

func (m *model) tamper(t *rapid.T) {
	pending := m.asynqKey("pending")
	task := pick(t, "task", m.rdb.LRange(m.ctx, pending, 0, -1).Val()...)
	m.rdb.LPush(m.ctx, pending, task)
	m.tampered = true
}

// drain lets a healthy fleet work on, and requires that every job ends and nothing is left.
func (m *model) drain(t *rapid.T) {
	m.pool.Limits.MaxCalls, m.pool.Limits.IdleTimeout, m.pool.Limits.Starts = 0, 0, pool.Starts{}
	m.pool.Revision++
	for _, a := range m.attempts {
		m.end(t, a, Succeeded)
	}
	m.recoverAll(t)
	for name := range m.pods() {
		testkit.Must(m.Evict(m.ctx, m.pool.ID, name))
	}
	m.collectAll(t)
	m.addPods("last")
	for range 2*len(m.ids) + 1 {
		m.recover()
		if attempt, _ := m.tryTake(m.Store); attempt != nil {
			m.finish(attempt, Outcome{Verdict: Succeeded})
		}
	}

	for _, id := range m.ids {
		job := m.job(id)
		if delay := job.GetNotBefore().AsTime().Sub(job.GetCreatedAt().AsTime()); !job.GetState().Ended() && delay != later {
			t.Fatalf("job %s never ends", id)
		}
		testkit.Must(m.Cancel(m.ctx, id, ""))
		m.age(id, 2*later)
	}
	m.collectAll(t)
	if left := m.lastingKeys(); len(left) > 0 {
		t.Fatalf("keys are left: %v", left)
	}
}
