package store

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// reserveAll reserves pods until the store refuses, and returns their names.
func (f *fixture) reserveAll(need Need) []string {
	f.t.Helper()
	var names []string
	for {
		name := NewToken()
		err := f.Reserve(f.ctx, f.pool, name, need)
		if errors.Is(err, ErrUnneeded) {
			return names
		}
		testkit.Check(f.t, err)
		names = append(names, name)
	}
}

func TestTaskIsTakenOnlyWithTheLeastLoadedSlot(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(l *pool.Limits) { l.Concurrency, l.MaxPods = 2, 2 })
	f.addPods("a", "b")
	for range 5 {
		f.submit()
	}
	var got []string
	for range 4 {
		attempt, result := f.tryTake(f.Store)
		got = append(got, fmt.Sprint(attempt.Pod.Name, " ", result.More > 0))
	}
	if diff := cmp.Diff([]string{"a true", "b true", "a true", "b false"}, got); diff != "" {
		t.Errorf("pods, and whether to take again (-want +got):\n%s", diff)
	}
	if attempt, result := f.tryTake(f.Store); attempt != nil || result.Grow {
		t.Errorf("a full pool gave %v, %+v", attempt, result)
	}
	if n := f.rdb.LLen(f.ctx, f.asynqKey("pending")).Val(); n != 1 {
		t.Errorf("%d tasks wait, want 1", n)
	}
}

func TestAnEmptyTakeLeavesIdleTimeAlone(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a")
	before := f.pods()["a"].GetIdleSince().AsTime()
	f.tryTake(f.Store)
	if after := f.pods()["a"].GetIdleSince().AsTime(); !after.Equal(before) {
		t.Errorf("idle since %s, and before the take since %s", after, before)
	}
	f.submit()
	f.finish(f.take(f.Store), Outcome{Verdict: Succeeded})
	if after := f.pods()["a"].GetIdleSince().AsTime(); !after.After(before) {
		t.Error("a call did not restart the idle time")
	}
}

func TestDemandMakesPodsUnderTheCap(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct{ jobs, want int }{{0, 0}, {1, 1}, {2, 1}, {3, 2}, {50, 3}} {
		f := newFixture(t, func(l *pool.Limits) { l.Concurrency = 2 })
		f.submit(func(s *Submission) { s.Delay = later })
		for range tc.jobs {
			f.submit()
		}
		if _, result := f.tryTake(f.Store); result.Grow != (tc.want > 0) {
			t.Errorf("with %d due jobs, grow is %t", tc.jobs, result.Grow)
		}
		if got := len(f.reserveAll(Demand)); got != tc.want {
			t.Errorf("%d due jobs made %d two-slot pods, want %d", tc.jobs, got, tc.want)
		}
	}
}

func TestAReservationLapsesUnlessItIsHeld(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	testkit.Check(t, f.doomed.Reserve(f.ctx, f.pool, "held", Adopt))
	testkit.Check(t, f.doomed.Reserve(f.ctx, f.pool, "dropped", Adopt))
	if err := f.Reserve(f.ctx, f.pool, "held", Adopt); !errors.Is(err, ErrPodKnown) {
		t.Errorf("a second claim on a name gives %v", err)
	}
	testkit.Check(t, f.RenewReservation(f.ctx, f.pool.ID, "held"))
	f.recover()

	testkit.Check(t, f.Ready(f.ctx, f.pool.ID, Endpoint{Name: "held"}))
	if err := f.Ready(f.ctx, f.pool.ID, Endpoint{Name: "dropped"}); !errors.Is(err, ErrLapsed) {
		t.Errorf("a lapsed pod became ready: %v", err)
	}
	if got := f.collect(); !cmp.Equal(got, []string{"dropped"}) {
		t.Errorf("to delete: %v", got)
	}
}

func TestAFailedStartIsReported(t *testing.T) {
	t.Parallel()
	cause := &fnfleetv1.Error{Reason: "PodStartFailed", Message: "no room"}
	sync := func(s *Submission) { s.Inbox = "inbox" }
	fail := func(f *fixture, permanent bool) {
		testkit.Check(t, f.Reserve(f.ctx, f.pool, "broken", Adopt))
		testkit.Check(t, f.FailStart(f.ctx, f.pool.ID, "broken", cause, permanent))
	}

	f := newFixture(t)
	waiting, patient := f.submit(sync), f.submit()
	fail(f, false)
	f.rdb.HIncrBy(f.ctx, f.poolKey(f.pool.ID, "state"), "retryAt", later.Microseconds())
	f.want(waiting, failed, "PodStartFailed")
	f.want(f.submit(sync), failed, "PodStartFailed")
	f.want(patient, queued, "PodStartFailed")
	if _, result := f.tryTake(f.Store); result.Grow || result.Wake > later+firstStartPause || len(f.reserveAll(Demand)) > 0 {
		t.Errorf("the pool does not back off: %+v", result)
	}
	f.addPods("good")
	f.want(patient, queued, "")

	f = newFixture(t)
	var ids []string
	for range stepSize + 1 {
		ids = append(ids, f.submit())
	}
	fail(f, true)
	f.want(ids[stepSize], failed, "PodStartFailed")

	f = newFixture(t)
	f.addPods("good")
	waiting = f.submit(sync)
	fail(f, true)
	f.want(waiting, queued, "")
}

func TestCollection(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		limits     func(*pool.Limits)
		superseded bool
		want       []string // pod a has a lease
	}{
		"nothing is due":       {limits: func(*pool.Limits) {}},
		"idle too long":        {limits: func(l *pool.Limits) { l.IdleTimeout = 0 }, want: []string{"b", "c"}},
		"down to the minimum":  {limits: func(l *pool.Limits) { l.IdleTimeout, l.MinPods = 0, 2 }, want: []string{"b"}},
		"the maximum is lower": {limits: func(l *pool.Limits) { l.MaxPods = 1 }, want: []string{"b", "c"}},
		"superseded":           {limits: func(l *pool.Limits) { l.MinPods = 3 }, superseded: true, want: []string{"b", "c"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			f.addPods("a", "b", "c")
			f.submit()
			f.take(f.Store)
			stale := *f.pool
			tc.limits(&f.pool.Limits)
			f.pool.Revision++
			testkit.Check(t, f.Open(f.ctx, f.pool))
			testkit.Check(t, f.Open(f.ctx, &stale))

			got := testkit.Must(f.Collect(f.ctx, f.pool.ID, supersededIf[tc.superseded])).Drained
			if slices.Sort(got); !slices.Equal(got, tc.want) {
				t.Errorf("to delete: %v, want %v", got, tc.want)
			}
		})
	}
}

func TestAPodDrainsBeforeItGoes(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(l *pool.Limits) { l.Concurrency, l.MaxCalls, l.MaxPods = 3, 2, 1 })
	f.addPods("a")
	for range 3 {
		f.submit()
	}
	first, second := f.take(f.Store), f.take(f.Store)
	if third, result := f.tryTake(f.Store); third != nil || result.Grow {
		t.Fatalf("a pod at its most calls, in a pool at its most pods, gave %v, %+v", third, result)
	}
	testkit.Check(t, f.Remove(f.ctx, f.pool.ID, "a"))
	if f.finish(first, Outcome{Verdict: Succeeded}).Drained || len(f.collect()) > 0 || f.pods()["a"] == nil {
		t.Fatal("a pod with a lease was given up")
	}
	if !f.finish(second, Outcome{Verdict: Succeeded}).Drained {
		t.Fatal("the last lease does not report the pod drained")
	}
	testkit.Check(t, f.Remove(f.ctx, f.pool.ID, "a"))
	if _, result := f.tryTake(f.Store); !result.Grow {
		t.Error("the removed pod made no room")
	}
}

func TestAPoolThatWasJustOpenedWaitsForItsFirstJob(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.openGrace = later
	testkit.Check(t, f.Open(f.ctx, f.pool))
	if f.deactivate(); len(testkit.Must(f.ActivePools(f.ctx))) != 1 {
		t.Error("the pool was deactivated")
	}
}

func TestAPoolDeactivatesAndRetires(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id := f.submit()
	counts := func() string {
		return fmt.Sprint(len(testkit.Must(f.ActivePools(f.ctx))), len(testkit.Must(f.Pools(f.ctx, ""))))
	}
	if f.deactivate(); counts() != "1 1" {
		t.Fatalf("active and indexed pools: %s, want both while a job waits", counts())
	}
	testkit.Must(f.Cancel(f.ctx, id, ""))
	if f.deactivate(); counts() != "0 1" {
		t.Fatalf("active and indexed pools: %s, want one inactive with its result", counts())
	}

	// A scheduler that read the index before the pool joined again cannot hide the new job.
	stale := testkit.Must(f.Pools(f.ctx, ""))[0]
	testkit.Check(t, f.Open(f.ctx, f.pool))
	testkit.Check(t, f.Deactivate(f.ctx, stale))
	f.submit()
	testkit.Check(t, leaveScript.Run(f.ctx, f.rdb, f.indexKeys("fn"), stale.ID, stale.epoch, 0, false).Err())
	if got := testkit.Must(f.Backlogged(f.ctx)); !cmp.Equal(got, []string{f.pool.ID}) {
		t.Errorf("backlogged pools: %v", got)
	}
}

func TestAStalledPodIsReportedAndMayStillStart(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	waiting, patient := f.submit(func(s *Submission) { s.Inbox = "inbox" }), f.submit()
	testkit.Check(t, f.Reserve(f.ctx, f.pool, "pending", Demand))
	testkit.Check(t, f.Stall(f.ctx, f.pool.ID, "pending", &fnfleetv1.Error{Reason: "Unschedulable", Message: "no node"}))
	f.want(waiting, failed, "Unschedulable")
	f.want(patient, queued, "Unschedulable")

	testkit.Check(t, f.RenewReservation(f.ctx, f.pool.ID, "pending"))
	testkit.Check(t, f.Ready(f.ctx, f.pool.ID, Endpoint{Name: "pending"}))
	f.want(patient, queued, "")
}

func TestASupersededPoolGivesUpAStalledPodOnceNoJobWaits(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	patient := f.submit()
	for _, name := range []string{"stalled", "starting"} {
		testkit.Check(t, f.Reserve(f.ctx, f.pool, name, Adopt))
	}
	testkit.Check(t, f.Stall(f.ctx, f.pool.ID, "stalled", &fnfleetv1.Error{Reason: "Unschedulable"}))
	drained := func(superseded bool) []string {
		return testkit.Must(f.Collect(f.ctx, f.pool.ID, supersededIf[superseded])).Drained
	}
	if got := drained(true); len(got) > 0 {
		t.Errorf("while a job waits, got %v", got)
	}
	testkit.Must(f.Cancel(f.ctx, patient, ""))
	if current, superseded := drained(false), drained(true); len(current) > 0 || !cmp.Equal(superseded, []string{"stalled"}) {
		t.Errorf("got %v, and once superseded %v", current, superseded)
	}
}

func TestPodsBurstOnlyOnceNoneCanBeAdded(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(l *pool.Limits) { l.MaxPods, l.Burst = 2, 3 })
	f.addPods("a")
	for range 4 {
		f.submit()
	}
	f.take(f.Store)
	if attempt, result := f.tryTake(f.Store); attempt != nil || !result.Grow {
		t.Fatalf("a pool that may grow gave %v, %+v", attempt, result)
	}

	testkit.Check(t, f.Reserve(f.ctx, f.pool, "starting", Demand))
	for range 2 {
		if attempt := f.take(f.Store); attempt.Pod.Name != "a" || attempt.Burst != 3 {
			t.Errorf("got %+v, want a call beyond the slot of the pod a", attempt)
		}
	}
	if attempt, _ := f.tryTake(f.Store); attempt != nil {
		t.Error("the pod took more than its burst")
	}
}

func TestAGenericPodGoesToOnePool(t *testing.T) {
	f, first, second := newFixture(t), newPool("first"), newPool("second")
	f.addPods("generic")
	testkit.Check(t, f.Reserve(f.ctx, first, "a", First))
	testkit.Check(t, f.Reserve(f.ctx, second, "b", First))

	pod := testkit.Must(f.Transfer(f.ctx, f.pool.ID, first.ID, "a"))
	if want := (Endpoint{Name: "generic", Address: "generic:1", Secret: "secret"}); pod != want {
		t.Errorf("got %v, want %v", pod, want)
	}
	if _, err := f.Transfer(f.ctx, f.pool.ID, second.ID, "b"); !errors.Is(err, ErrNotFound) {
		t.Errorf("a second transfer got %v", err)
	}
	testkit.Check(t, f.RenewReservation(f.ctx, first.ID, pod.Name))
	testkit.Check(t, f.Ready(f.ctx, first.ID, pod))
	pods := f.pods()
	if names := slices.Sorted(maps.Keys(pods)); !slices.Equal(names, []string{"b", "generic"}) || pods["generic"].GetPool() != first.ID ||
		pods["generic"].GetState() != fnfleetv1.PodState_POD_STATE_READY {
		t.Errorf("the pods are %v", pods)
	}
}

func TestAPodWhoseTransferIsCutShortIsDeleted(t *testing.T) {
	f := newFixture(t)
	f.addPods("generic")
	if _, err := f.doomed.Transfer(f.ctx, f.pool.ID, newPool("other").ID, "lapsed"); !errors.Is(err, ErrLapsed) {
		t.Fatalf("got %v, want ErrLapsed", err)
	}
	f.recover()
	if drained := f.collect(); !slices.Equal(drained, []string{"generic"}) {
		t.Errorf("%v are to be deleted", drained)
	}
}

func TestAClaimThatIsSentTwiceTakesOnePod(t *testing.T) {
	f := newFixture(t)
	f.addPods("a", "b")
	claim := call{script: "claim", pool: f.pool.ID, args: []any{NewToken(), later.Microseconds()}}
	if first, second := testkit.Must(f.run(f.ctx, claim)), testkit.Must(f.run(f.ctx, claim)); !first.has("name") || first["name"] != second["name"] {
		t.Errorf("got %v and %v", first, second)
	}
}
