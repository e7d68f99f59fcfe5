package store

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// Tests choose whether a time has come by giving it one of these lengths, so none waits for a clock.
const (
	past  = -time.Second
	later = time.Hour
)

const (
	queued    = fnfleetv1.JobState_JOB_STATE_QUEUED
	running   = fnfleetv1.JobState_JOB_STATE_RUNNING
	succeeded = fnfleetv1.JobState_JOB_STATE_SUCCEEDED
	failed    = fnfleetv1.JobState_JOB_STATE_FAILED
	cancelled = fnfleetv1.JobState_JOB_STATE_CANCELLED
)

// fixture is a store with one pool.
type fixture struct {
	*Store
	t   *testing.T
	ctx context.Context
	// doomed stands for a worker that dies: its leases and reservations have lapsed as they are made.
	doomed *Store
	pool   *pool.Pool
}

func newFixture(t *testing.T, limits ...func(*pool.Limits)) *fixture {
	t.Helper()
	return fixtureOn(t, testkit.AnyRedis(t), limits...)
}

func fixtureOn(t *testing.T, rdb redis.UniversalClient, limits ...func(*pool.Limits)) *fixture {
	t.Helper()
	// A Cluster's bus may still carry the notifications of the test before.
	fleet := "test-" + NewToken()[:6]
	f := &fixture{
		Store:  New(rdb, Config{Fleet: fleet, LeaseTTL: later}),
		doomed: New(rdb, Config{Fleet: fleet, LeaseTTL: past}),
		t:      t,
		ctx:    t.Context(),
		pool:   newPool("fn"),
	}
	f.openGrace, f.outageGrace, f.stallGrace, f.logWait = past, 0, 0, 0
	for _, adjust := range limits {
		adjust(&f.pool.Limits)
	}
	return f
}

func newPool(function string) *pool.Pool {
	return pool.New(pool.Spec{Function: function}, pool.Limits{
		Timeout: later, MaxAttempts: 2, MaxQueued: 10_000, MaxPods: 3, Concurrency: 1, IdleTimeout: later,
	}, 1)
}

func (f *fixture) submission(adjust ...func(*Submission)) Submission {
	sub := Submission{
		Pool: f.pool, Input: []byte("input"), Timeout: later, Deadline: 2 * later,
		MaxOutput: 1 << 20, Retention: Retention{Succeeded: later, Failed: later, FailedAtLeast: later, MaxBytes: 1 << 30},
	}
	for _, a := range adjust {
		a(&sub)
	}
	sub.ID = NewJobID(sub.Pool.ID)
	return sub
}

func (f *fixture) submit(adjust ...func(*Submission)) string {
	f.t.Helper()
	sub := f.submission(adjust...)
	testkit.Check(f.t, f.Submit(f.ctx, sub)[0].Err)
	return sub.ID
}

func (f *fixture) addPods(names ...string) {
	f.t.Helper()
	for _, name := range names {
		testkit.Check(f.t, f.Reserve(f.ctx, f.pool, name, Adopt))
		testkit.Check(f.t, f.Ready(f.ctx, f.pool.ID, Endpoint{Name: name, Address: name + ":1", Secret: "secret"}))
	}
}

func (f *fixture) takeUpTo(s *Store, n int) ([]*Attempt, TakeResult) {
	f.t.Helper()
	tokens := make([]string, n)
	for i := range tokens {
		tokens[i] = NewToken()
	}
	attempts, result, err := s.Take(f.ctx, f.pool.ID, tokens)
	testkit.Check(f.t, err)
	return attempts, result
}

func (f *fixture) tryTake(s *Store) (*Attempt, TakeResult) {
	f.t.Helper()
	attempts, result := f.takeUpTo(s, 1)
	return append(attempts, nil)[0], result
}

func (f *fixture) take(s *Store) *Attempt {
	f.t.Helper()
	attempt, _ := f.tryTake(s)
	if attempt == nil {
		f.t.Fatal("there was nothing to take")
	}
	return attempt
}

func (f *fixture) finish(a *Attempt, o Outcome) FinishResult {
	f.t.Helper()
	after, err := f.Finish(f.ctx, a, o)
	testkit.Check(f.t, err)
	return after
}

func (f *fixture) recover() {
	f.t.Helper()
	_, err := f.Recover(f.ctx, f.pool.ID)
	testkit.Check(f.t, err)
}

func (f *fixture) job(id string) *Job {
	f.t.Helper()
	job, err := f.Get(f.ctx, id, WithOutput, "")
	testkit.Check(f.t, err)
	return job
}

func (f *fixture) want(id string, state fnfleetv1.JobState, reason string) *Job {
	f.t.Helper()
	job := f.job(id)
	if job.GetState() != state || job.GetError().GetReason() != reason {
		f.t.Fatalf("the job is %s with reason %q, want %s with %q", job.GetState(), job.GetError().GetReason(), state, reason)
	}
	return job
}

func (f *fixture) pods() map[string]*fnfleetv1.Pod {
	pods := map[string]*fnfleetv1.Pod{}
	for _, pod := range testkit.Must(f.Pods(f.ctx, "")) {
		pods[pod.GetName()] = pod
	}
	return pods
}

var supersededIf = map[bool]*Superseded{true: {}}

func (f *fixture) collect() []string {
	return testkit.Must(f.Collect(f.ctx, f.pool.ID, nil)).Drained
}

func (f *fixture) deactivate() {
	f.t.Helper()
	for _, entry := range testkit.Must(f.Pools(f.ctx, "")) {
		testkit.Check(f.t, f.Deactivate(f.ctx, entry))
	}
}

func (f *fixture) asynqKey(name string) string { return "asynq:{" + f.Queue(f.pool.ID) + "}:" + name }

// lastingKeys returns the keys that will not expire by themselves.
func (f *fixture) lastingKeys() []string {
	var keys []string
	for _, key := range testkit.Keys(f.rdb, "*") {
		if f.rdb.PTTL(f.ctx, key).Val() < 0 && !strings.HasPrefix(key, "asynq:servers") && !strings.HasPrefix(key, "asynq:workers") {
			keys = append(keys, key)
		}
	}
	return keys
}

// recordBytes is RECORD_BYTES of space.lua.
const recordBytes = 1024

func (f *fixture) status() Status {
	return testkit.Must(f.Statuses(f.ctx, []PoolEntry{{ID: f.pool.ID}}))[0]
}

// payloadBytes returns what the pool counts for its jobs, less their records.
func (f *fixture) payloadBytes() string {
	s := f.status()
	return fmt.Sprint(s.Bytes + s.FailedBytes - recordBytes*int64(len(testkit.Keys(f.rdb, f.asynqKey("t:*")))))
}

// age moves the times of an ended job into the past.
func (f *fixture) age(id string, by time.Duration) {
	r, task := record(f.rdb.HGetAll(f.ctx, f.recordKey(id)).Val()), taskOf(id)
	for _, field := range []string{"created", "finished", "expires", "bound"} {
		if r.has(field) {
			f.rdb.HIncrBy(f.ctx, f.recordKey(id), field, -by.Microseconds())
		}
	}
	f.rdb.ZAddArgsIncr(f.ctx, f.poolKey(poolOf(id), "index:"+r["outcome"]), redis.ZAddArgs{XX: true, Members: []redis.Z{{Member: task, Score: -float64(by.Microseconds())}}})
	f.rdb.ZIncrBy(f.ctx, "asynq:{"+f.Queue(poolOf(id))+"}:"+r["state"], -by.Seconds(), task)
}

// addAttachablePods adds pods whose agents keep calls.
func (f *fixture) addAttachablePods(names ...string) {
	f.t.Helper()
	for _, name := range names {
		testkit.Check(f.t, f.Reserve(f.ctx, f.pool, name, Adopt))
		testkit.Check(f.t, f.Ready(f.ctx, f.pool.ID, Endpoint{Name: name, Attachable: true}))
	}
}

// onBothLuas runs a test on the usual Redis, and on the embedded one, which has another Lua.
func onBothLuas(t *testing.T, test func(*fixture), limits ...func(*pool.Limits)) {
	t.Helper()
	t.Parallel()
	t.Run("usual", func(t *testing.T) { test(newFixture(t, limits...)) })
	t.Run("embedded", func(t *testing.T) { test(fixtureOn(t, testkit.EmbeddedRedis(t), limits...)) })
}
