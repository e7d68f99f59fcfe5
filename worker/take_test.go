package worker

import (
	"fmt"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/queue"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/notify"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/pod/launch"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestPoolsShareALimitOnCallsButEachGetsOne(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct{ concurrency, all, own, want int32 }{
		{256, maxCalls - 3, 5, 3},
		{256, maxCalls, 5, 0},
		{256, maxCalls + 9, 0, 1},
		{maxCalls, maxCalls, 5, (poolsAtFullConcurrency - 1) * maxCalls},
	} {
		r := &runner{worker: &worker{Config: Config{Concurrency: int(tc.concurrency)}}}
		r.leases.count.Store(tc.all)
		r.attempts.Store(tc.own)
		if got := r.callCapacity(); got != int(tc.want) {
			t.Errorf("%+v: got %d", tc, got)
		}
	}
}

func TestOnlyAnIdleRunnerGivesUpItsPlace(t *testing.T) {
	t.Parallel()
	w := &worker{Config: Config{Launcher: &launch.Launcher{}}, runners: map[string]*runner{}}
	for i := range minRunners {
		w.runners[fmt.Sprint(i)] = &runner{consumer: new(queue.Consumer), evicted: notify.NewSignal()}
		w.runners[fmt.Sprint(i)].attempts.Store(1)
	}
	if w.freeRunnerSlot() {
		t.Error("a runner with a call was retired")
	}
	for _, r := range w.runners {
		r.started = time.Now().Add(time.Hour)
		r.attempts.Store(0)
	}
	if w.freeRunnerSlot() {
		t.Error("a new runner was retired")
	}
	for _, r := range w.runners {
		r.started = time.Now().Add(-2 * runnerIdleGrace)
		r.lastTake.Store(int64(time.Hour))
	}
	if w.freeRunnerSlot() {
		t.Error("a runner that has just had a job was retired")
	}
	for _, r := range w.runners {
		r.started = time.Now().Add(-runnerTimeSlice)
	}
	if !w.freeRunnerSlot() || len(w.runners) != minRunners-1 {
		t.Errorf("%d runners are left", len(w.runners))
	}
}

func TestAChildsLargeOutputWaitsForMemoryOutsideItsTimeout(t *testing.T) {
	t.Parallel()
	const size, timeout = 3 << 20, time.Second
	r := newRunner(t, &pool.Pool{Spec: pool.Spec{Command: []string{"head", "-c", fmt.Sprint(size), "/dev/zero"}}})
	testkit.Must(r.children.Load(t.Context(), testkit.Must(launch.LoadRequest(r.pool, "virtual", ""))))
	var asked []int64
	ctx := agent.WithOutputReserver(t.Context(), func(size int64) {
		asked = append(asked, size)
		time.Sleep(timeout * 2 / 3) // as a wait for memory would
	})
	resp := testkit.Must(r.children.Call(ctx, callRequest(ctx, &store.Attempt{JobID: attemptOn(store.Endpoint{}).JobID, Timeout: timeout, MaxOutput: 2 * size, Slots: 1})))
	if resp.GetEnding() != agentpb.Ending_ENDING_EXITED || len(resp.GetOutput()) != size || fmt.Sprint(asked) != fmt.Sprint([]int{1 << 20, 2 * size}) {
		t.Errorf("%s with %d bytes, after asking for %v", resp.GetEnding(), len(resp.GetOutput()), asked)
	}
}

func TestOnlyAWorkerThatKeepsComingTooLateBacksOff(t *testing.T) {
	t.Parallel()
	const ms = time.Millisecond
	for name, tc := range map[string]struct {
		takes        string // l came too late, and w won
		apart, since time.Duration
		want         time.Duration
	}{
		"it has not taken":          {"", ms, 0, 0},
		"late twice":                {"ll", ms, 0, 0},
		"late three times":          {"lll", ms, 0, backoffPause},
		"part of the pause is over": {"lll", ms, 10 * ms, backoffPause - 10*ms},
		"all of it is":              {"lll", ms, time.Second, 0},
		"late after each pause":     {"llllll", backoffPause + ms, 0, backoffPause},
		"it has won since":          {"lllw", ms, 0, 0},
		"it wins now and then":      {"llwllwll", ms, 0, 0},
		"the pool is quiet":         {"llllll", time.Second, 0, 0},
	} {
		var r pollBackoff
		now := time.Now()
		for _, take := range tc.takes {
			now = now.Add(tc.apart)
			r.record(take == 'l', now)
		}
		if got := r.pause(now.Add(tc.since)); got != tc.want {
			t.Errorf("%s: pauses for %s, want %s", name, got, tc.want)
		}
	}
}
