package store

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

const high, low = fnfleetv1.Priority_PRIORITY_HIGH, fnfleetv1.Priority_PRIORITY_LOW

func withKey(key string) func(*Submission) { return func(s *Submission) { s.FairKey = key } }

func withPriority(p fnfleetv1.Priority) func(*Submission) {
	return func(s *Submission) { s.Priority = p }
}

func withStarts(starts pool.Starts) func(*pool.Limits) {
	return func(l *pool.Limits) { l.Starts, l.Concurrency = starts, 8 }
}

func (f *fixture) submitMany(n int, adjust ...func(*Submission)) (ids []string) {
	subs := make([]Submission, n)
	for i := range subs {
		subs[i] = f.submission(adjust...)
		ids = append(ids, subs[i].ID)
	}
	for _, accepted := range f.Submit(f.ctx, subs...) {
		testkit.Check(f.t, accepted.Err)
	}
	return ids
}

// workOff runs up to n jobs, one at a time, and returns their ids.
func (f *fixture) workOff(n int) (ids []string) {
	for range n {
		if a, _ := f.tryTake(f.Store); a != nil {
			f.finishAfter(a, time.Second)
			ids = append(ids, a.JobID)
		}
	}
	return ids
}

// finishAfter ends an attempt as if it had had its slot for so long.
func (f *fixture) finishAfter(a *Attempt, took time.Duration) {
	key := f.poolKey(poolOf(a.JobID), "charges")
	if _, lane, charged := strings.Cut(f.rdb.HGet(f.ctx, key, a.TaskID()).Val(), " "); charged {
		f.rdb.HSet(f.ctx, key, a.TaskID(), fmt.Sprint(time.Now().Add(-took).UnixMicro(), " ", lane))
	}
	f.finish(a, Outcome{Verdict: Succeeded})
}

// forgetStarts has the rates of a pool allow a start for each of some keys, as they do once time has passed.
func (f *fixture) forgetStarts(p *pool.Pool, keys ...string) {
	f.rdb.Del(f.ctx, f.poolKey(p.CommonID(), "rate"))
	for _, key := range keys {
		name := f.poolKey(p.CommonID(), "key:"+key)
		if words := strings.Fields(f.rdb.Get(f.ctx, name).Val()); len(words) > 0 {
			words[4] = "0"
			f.rdb.Set(f.ctx, name, strings.Join(words, " "), redis.KeepTTL)
		}
	}
	if words := strings.Fields(f.rdb.HGet(f.ctx, f.poolKey(p.ID, "state"), "lanes").Val()); len(words) > 0 {
		words[4], words[5] = "0", "0" // the next look, and the promise
		f.rdb.HSet(f.ctx, f.poolKey(p.ID, "state"), "lanes", strings.Join(words, " "))
		held := f.poolKey(p.ID, "held")
		f.rdb.ZUnionStore(f.ctx, held, &redis.ZStore{Keys: []string{held}, Weights: []float64{0}})
	}
}

func (f *fixture) keysOf(ids []string) (keys string) {
	for _, id := range ids {
		keys += f.job(id).GetKey()
	}
	return keys
}

func TestPrioritiesShareABacklogSixteenToFourToOne(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		f.addPods("a")
		lows, normals, highs := f.submitMany(10, withPriority(low)), f.submitMany(20), f.submitMany(40, withPriority(high))
		started := f.workOff(42)
		for _, lane := range []struct {
			ids  []string
			want int
		}{{highs, 32}, {normals, 8}, {lows, 2}} {
			got := slices.DeleteFunc(slices.Clone(started), func(id string) bool { return !slices.Contains(lane.ids, id) })
			if !slices.Equal(got, lane.ids[:lane.want]) {
				f.t.Errorf("%d jobs of priority %s started, want the first %d", len(got), f.job(lane.ids[0]).GetPriority(), lane.want)
			}
		}
	})
}

func TestAnUrgentJobAlwaysGoesFirstWhileOthersGetTheirTurns(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a")
	f.submitMany(30)
	for range 20 {
		if urgent := f.submit(withPriority(high)); f.workOff(2)[0] != urgent {
			t.Fatal("an urgent job waited")
		}
	}
}

func TestAKeysLimitStarvesNoPriority(t *testing.T) {
	t.Parallel()
	f := newFixture(t, withStarts(pool.Starts{KeyConcurrency: 1}))
	f.addPods("a")
	f.submitMany(30, withPriority(high))
	if id := f.submit(withPriority(low)); !slices.Contains(f.workOff(18), id) {
		t.Error("a low job did not get its turn")
	}
}

func TestKeysGetEqualWorkerTime(t *testing.T) {
	t.Parallel()
	for _, slots := range []int32{1, 2, 3, 8} {
		f := newFixture(t, func(l *pool.Limits) { l.Concurrency = slots })
		f.addPods("a")
		took := map[string]time.Duration{"quick": 10 * time.Second, "slow": 100 * time.Second}
		f.submitMany(100, withKey("slow"))
		f.submitMany(700, withKey("quick"))

		// Time is simulated: the attempt that ends first goes next.
		var now time.Duration
		ends, had := map[*Attempt]time.Duration{}, map[string]time.Duration{}
		for had["quick"]+had["slow"] < 8000*time.Second {
			attempts, _ := f.takeUpTo(f.Store, int(slots))
			for _, a := range attempts {
				ends[a] = now + took[f.job(a.JobID).GetKey()]
			}
			first := slices.MinFunc(slices.Collect(maps.Keys(ends)), func(a, b *Attempt) int { return int(ends[a] - ends[b]) })
			key := f.job(first.JobID).GetKey()
			now, had[key] = ends[first], had[key]+took[key]
			delete(ends, first)
			f.finishAfter(first, took[key])
		}
		if share := had["slow"].Seconds() / (had["quick"] + had["slow"]).Seconds(); share < 0.45 || share > 0.55 {
			t.Errorf("with %d slots, the slow jobs had %.2f of the time", slots, share)
		}
	}
}

func TestANewKeyStartsNextAndBanksNoCredit(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		f.addPods("a")
		f.submitMany(40, withKey("a"))
		f.submit(withKey("b"))
		if got := f.keysOf(f.workOff(20)); got != "b"+strings.Repeat("a", 19) {
			f.t.Fatalf("the keys started as %s", got)
		}
		f.submitMany(10, withKey("b"))
		if got := f.keysOf(f.workOff(10)); got[0] != 'b' || strings.Count(got, "b") > 6 {
			f.t.Errorf("after one was idle, the keys started as %s", got)
		}
	})
}

func TestAStreamOfNewKeysStarvesNoOldOne(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a")
	old, waited := f.submitMany(30, withKey("old")), 0
	for n := range 100 {
		for i := range 3 {
			f.submit(withKey(strconv.Itoa(3*n + i)))
		}
		if waited++; slices.Contains(old, f.workOff(1)[0]) {
			waited = 0
		} else if waited > 16 {
			t.Fatalf("the old key has not started for %d jobs", waited)
		}
	}
}

func TestJobsForOneTimeStartInOrder(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a")
	at := time.Now().Add(later).Truncate(time.Second)
	ids := f.submitMany(20, func(s *Submission) { s.At = at })
	if got := f.job(ids[19]).GetNotBefore().AsTime(); !got.Equal(at) {
		t.Errorf("the job may start at %s, want %s", got, at)
	}
	timers := f.poolKey(f.pool.ID, "due")
	for _, id := range ids {
		f.rdb.ZIncrBy(f.ctx, timers, -float64(later.Microseconds()), "j"+taskOf(id))
	}
	if f.recover(); !slices.Equal(f.workOff(20), ids) {
		t.Error("the jobs started in another order")
	}
	if id := f.submit(func(s *Submission) { s.At = at.Add(-2 * later) }); !slices.Equal(f.workOff(1), []string{id}) {
		t.Error("a job for a time that has passed did not start")
	}
}

func TestALimitedJobWaitsInPlaceAndBlocksNoOtherKey(t *testing.T) {
	for reason, starts := range map[string]pool.Starts{
		fnfleetv1.ReasonKeyConcurrencyLimit: {KeyConcurrency: 1}, fnfleetv1.ReasonKeyRateLimit: {KeyInterval: later},
	} {
		t.Run(reason, func(t *testing.T) {
			onBothLuas(t, func(f *fixture) {
				f.addPods("a")
				full, other := f.submitMany(30, withKey("full")), f.submit(withKey("other"))
				attempts, result := f.takeUpTo(f.Store, 5)
				if len(attempts) != 2 || !slices.ContainsFunc(attempts, func(a *Attempt) bool { return a.JobID == other }) || result.Grow || result.More > 0 {
					f.t.Fatalf("%d jobs began, and then %+v", len(attempts), result)
				}
				if s := f.status(); f.want(full[1], queued, reason).GetAttempts() != 0 || s.Backlog != 0 || s.Limited != 29 {
					f.t.Errorf("the status is %+v", s)
				}
				for _, a := range attempts {
					f.finishAfter(a, 0)
				}
				if starts.KeyInterval > 0 {
					f.forgetStarts(f.pool, "full")
				}
				if got := f.take(f.Store).JobID; got != full[1] {
					f.t.Errorf("job %s began, want the key's second", got)
				}
			}, withStarts(starts))
		})
	}
}

func TestOneWorkerIsToldWhenTheRateAllowsAStart(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		f.addPods("a")
		ids := f.submitMany(30)
		attempts, first := f.takeUpTo(f.Store, 5)
		_, second := f.takeUpTo(f.Store, 5)
		if len(attempts) != 1 || first.TakeIn < later-time.Minute || first.TakeIn > later || first.Grow || second.TakeIn != 0 {
			f.t.Fatalf("%d jobs began, and the takes answered %+v and %+v", len(attempts), first, second)
		}
		if f.finish(attempts[0], Outcome{Verdict: Succeeded}).Backlog {
			f.t.Error("a worker is told to take before its time")
		}
		f.want(ids[1], queued, fnfleetv1.ReasonRateLimit)

		f.pool.Limits.Starts, f.pool.Revision = pool.Starts{}, 2
		testkit.Check(f.t, f.Open(f.ctx, f.pool))
		if attempts, _ = f.takeUpTo(f.Store, 5); len(attempts) != 5 {
			f.t.Errorf("%d jobs began once the limit was removed", len(attempts))
		}
	}, withStarts(pool.Starts{Interval: later}))
}

func TestANewLimitCountsTheJobsThatRun(t *testing.T) {
	t.Parallel()
	f := newFixture(t, withStarts(pool.Starts{}))
	f.addPods("a")
	f.submitMany(5, withKey("k"))
	running, _ := f.takeUpTo(f.Store, 3)
	f.pool.Limits.Starts.KeyConcurrency, f.pool.Revision = 2, 2
	testkit.Check(t, f.Open(f.ctx, f.pool))
	for i, a := range running[:2] {
		if f.finishAfter(a, 0); len(f.workOff(1)) != i {
			t.Fatalf("a take was wrong with %d jobs running", 2-i)
		}
	}
}

func TestLimitsHoldAcrossRevisions(t *testing.T) {
	t.Parallel()
	old := newFixture(t, withStarts(pool.Starts{}))
	old.addPods("a")
	ids := old.submitMany(2, withKey("k"))
	first := old.take(old.Store)

	f := *old
	limits := old.pool.Limits
	limits.Starts = pool.Starts{KeyConcurrency: 1}
	f.pool = pool.New(pool.Spec{Function: "fn", Env: []string{"V=2"}}, limits, 2)
	testkit.Must(old.Collect(f.ctx, old.pool.ID, &Superseded{Function: "fn", Revision: 2, Limits: limits}))
	f.addPods("b")
	testkit.Check(t, f.ShareLimits(f.ctx, []PoolEntry{{ID: f.pool.ID, Function: "fn"}}, later))
	newer := f.submit(withKey("k"))
	f.want(newer, queued, fnfleetv1.ReasonKeyConcurrencyLimit)
	if len(old.workOff(1))+len(f.workOff(1)) > 0 {
		t.Fatal("a second job of the key began")
	}
	if old.finishAfter(first, 0); len(f.workOff(1)) > 0 || !slices.Equal(old.workOff(1), ids[1:]) {
		t.Fatal("the older job did not go first")
	}
	testkit.Eventually(t, "the newer job begins", func() bool { return len(f.workOff(1)) == 1 })
}

func TestALimitedKeysJobsWaitForThoseOfAnOlderRevisionThatCanRun(t *testing.T) {
	onBothLuas(t, func(old *fixture) {
		first := old.submit(withKey("k")) // it waits for a pod, and no limit holds it
		old.submit(withKey("stuck"))
		f := *old
		f.pool = pool.New(pool.Spec{Function: "fn", Env: []string{"V=2"}}, old.pool.Limits, 2)
		f.addPods("new")
		share := func() { testkit.Check(f.t, f.ShareLimits(f.ctx, []PoolEntry{{ID: f.pool.ID, Function: "fn"}}, later)) }
		starts := func(what string, want ...string) {
			f.forgetStarts(f.pool)
			if got := f.workOff(3); !slices.Equal(got, want) {
				f.t.Fatalf("%s, the jobs %v began, want %v", what, got, want)
			}
		}
		share()
		second, third := f.submit(withKey("k")), f.submit(withKey("stuck"))
		starts("behind older jobs", f.submit(withKey("stuck"), withPriority(high)), f.submit(withKey("other")))

		testkit.Must(old.Cancel(f.ctx, first, ""))
		starts("once the older job has gone", second)

		testkit.Check(f.t, old.Reserve(f.ctx, old.pool, "broken", Demand))
		testkit.Check(f.t, old.FailStart(f.ctx, old.pool.ID, "broken", &fnfleetv1.Error{Reason: "Broken"}, false))
		share()
		starts("behind a revision that cannot start", third)
	}, withStarts(pool.Starts{KeyConcurrency: 1}))
}

func TestRevisionsShareARateByPriority(t *testing.T) {
	t.Parallel()
	old := newFixture(t, withStarts(pool.Starts{Interval: later}))
	old.addPods("a")
	old.submitMany(40, withPriority(low))
	f := *old
	f.pool = pool.New(pool.Spec{Function: "fn", Env: []string{"V=2"}}, old.pool.Limits, 2)
	f.addPods("b")
	f.submitMany(40, withPriority(high))
	testkit.Check(t, f.ShareLimits(f.ctx, []PoolEntry{{ID: f.pool.ID, Function: "fn"}}, later))

	started := map[*fixture]int{}
	for range 34 {
		for _, each := range []*fixture{old, &f} {
			each.forgetStarts(each.pool)
			each.rdb.Set(f.ctx, f.poolKey(f.pool.CommonID(), "rate"), time.Now().UnixMicro(), later)
			each.tryTake(each.Store) // which enters the pool for a turn
		}
		turns := record(f.rdb.HGetAll(f.ctx, f.poolKey(f.pool.CommonID(), "turns")).Val())
		next := map[bool]*fixture{true: old, false: &f}[turns.int(old.pool.ID) < turns.int(f.pool.ID)]
		next.forgetStarts(next.pool)
		started[next] += len(next.workOff(1))
	}
	if started[&f] != 32 || started[old] != 2 {
		t.Errorf("%d urgent jobs started, and %d others", started[&f], started[old])
	}
}

func TestAKeysQueueIsBounded(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		refused := func() bool { return errors.Is(f.Submit(f.ctx, f.submission(withKey("k")))[0].Err, ErrKeyQueueFull) }
		f.addPods("a")
		f.submit(withKey("k"), withPriority(low))
		delayed := f.submit(withKey("k"), func(s *Submission) { s.Delay = later })
		if !refused() {
			f.t.Fatal("a third job was accepted")
		}
		if f.take(f.Store); refused() || !refused() {
			f.t.Fatal("a start did not make room for exactly one")
		}
		f.submit(withKey("other"))
		if testkit.Must(f.Cancel(f.ctx, delayed, "")); refused() || !refused() {
			f.t.Fatal("a cancellation did not make room for exactly one")
		}
	}, withStarts(pool.Starts{KeyMaxQueued: 2}))
}
