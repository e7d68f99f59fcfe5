package stats

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func all(string) bool { return true }

func TestPercentilesAreWithinNinePercent(t *testing.T) {
	for _, unit := range []time.Duration{time.Microsecond * 7, time.Millisecond, 37 * time.Second} {
		var h Histogram
		for n := range time.Duration(100) {
			h.Observe((n + 1) * unit)
		}
		got := h.summary()
		for want, got := range map[time.Duration]time.Duration{50 * unit: got.GetP50().AsDuration(), 95 * unit: got.GetP95().AsDuration(), 99 * unit: got.GetP99().AsDuration()} {
			if math.Abs(float64(got)/float64(want)-1) > 0.091 {
				t.Errorf("got %s for %s", got, want)
			}
		}
	}
}

func TestProcessesAddUp(t *testing.T) {
	t.Parallel()
	for name, rdb := range map[string]redis.UniversalClient{"usual": testkit.AnyRedis(t), "embedded": testkit.EmbeddedRedis(t)} {
		reader := New(rdb, "test")
		for i, token := range []string{"a", "b", "b"} {
			tally := &Counts{Succeeded: 2, Backlog: int64(9 - i)}
			tally.Fail("Timeout")
			tally.Fail(token)
			tally.Run.Observe(time.Duration(i+1) * time.Second)
			testkit.Check(t, New(rdb, "test").Add(t.Context(), token, map[string]*Counts{"fn": tally, "hidden": tally}))
			testkit.Must(reader.Read(t.Context(), all, 0)) // what it keeps of this must not hide the next
		}

		functions := testkit.Must(reader.Read(t.Context(), func(f string) bool { return f == "fn" }, Window)).GetFunctions()
		if len(functions) != 1 || len(functions[0].GetSteps()) == 0 {
			t.Fatalf("%s: got %v", name, functions)
		}
		got := functions[0].GetTotal()
		if diff := cmp.Diff(map[string]int64{"Timeout": 2, "a": 1, "b": 1}, got.GetReasons()); diff != "" ||
			got.GetSucceeded() != 4 || got.GetFailed() != 4 || got.GetBacklog() != 9 || got.GetRun().GetCount() != 2 || got.GetWait() != nil {
			t.Errorf("%s: got %v", name, got)
		}
		for _, key := range testkit.Keys(rdb, "*") {
			if rdb.TTL(t.Context(), key).Val() <= 0 {
				t.Errorf("%s: %s never expires", name, key)
			}
		}
	}
}

func TestTheWindowAndItsLastMinute(t *testing.T) {
	t.Parallel()
	rdb := testkit.AnyRedis(t)
	store, now := New(rdb, "test"), testkit.Must(rdb.Time(t.Context()).Result())
	for ago, n := range map[time.Duration]int{Window + Step: 100, Window / 2: 10, 2 * Step: 1} {
		key := fmt.Sprint(store.key, ":", now.Add(-ago).UnixMilli()/Step.Milliseconds())
		testkit.Check(t, rdb.HSet(t.Context(), key, "fn", fmt.Sprintf(`{"succeeded": %d}`, n)).Err())
	}
	for stepsFor, steps := range map[time.Duration]int{0: 0, time.Minute: 1, Window: 2, time.Hour: 2} {
		got := testkit.Must(store.Read(t.Context(), all, stepsFor)).GetFunctions()[0]
		if got.GetTotal().GetSucceeded() != 11 || got.GetRecent().GetSucceeded() != 1 || len(got.GetSteps()) != steps {
			t.Errorf("with the steps of %s, got %v", stepsFor, got)
		}
	}
}

func TestAStepIsBounded(t *testing.T) {
	t.Parallel()
	rdb, tallies := testkit.AnyRedis(t), map[string]*Counts{}
	for i := range 3 * MaxFunctions {
		tallies[fmt.Sprint("fn", i)] = &Counts{Succeeded: 1}
	}
	testkit.Check(t, New(rdb, "test").Add(t.Context(), "a", tallies))
	var largest int64
	for _, key := range testkit.Keys(rdb, "*:stats:[0-9]*") {
		largest = max(largest, rdb.HLen(t.Context(), key).Val())
	}
	if largest != MaxFunctions {
		t.Errorf("the largest step has %d functions", largest)
	}
}
