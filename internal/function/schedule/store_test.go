package schedule_test

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/schedule"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

var id = schedule.ID{Function: "report", Name: "often"}

func onEachRedis(t *testing.T, run func(t *testing.T, rdb redis.UniversalClient, store *schedule.Store, define func(input string, lines ...string))) {
	t.Helper()
	for name, open := range map[string]func(testing.TB) *redis.Client{"server": testkit.Redis, "embedded": testkit.EmbeddedRedis} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rdb := open(t)
			functions := catalog.New(rdb, "test")
			run(t, rdb, schedule.NewStore(rdb, "test", func(schedule.ID, schedule.Run) {}), func(input string, lines ...string) {
				f := &v1alpha1.Function{Spec: v1alpha1.FunctionSpec{Command: []string{"cat"}}}
				for _, line := range lines {
					f.Spec.Schedules = append(f.Spec.Schedules, v1alpha1.Schedule{Name: id.Name, Cron: line, Input: input})
				}
				f.Name = id.Function
				f.Default()
				testkit.Must(functions.Put(t.Context(), []*v1alpha1.Function{f}))
			})
		})
	}
}

func TestAScheduleStartsAndEndsWithItsDefinition(t *testing.T) {
	onEachRedis(t, func(t *testing.T, rdb redis.UniversalClient, store *schedule.Store, define func(string, ...string)) {
		t.Helper()
		first := func() time.Time { return testkit.Must(store.Get(t.Context(), id)).Next(time.Time{}) }
		began := time.Now()
		define("a", "* * * * * *")
		want := first()
		if want.Before(began) {
			t.Errorf("the first time is %s, and the schedule is from %s", want, began)
		}
		testkit.Eventually(t, "that time has passed", func() bool { return time.Now().After(want) })
		define("\x00 \"schedules\":[ é 😀", "* * * * * *")
		define("b", "@yearly")
		if got := first(); !got.Equal(want) {
			t.Errorf("after two edits the first time is %s, want %s", got, want)
		}

		testkit.Must(store.Update(t.Context(), id, func(s *schedule.State) error {
			s.Record(v1alpha1.CatchUpAll)
			return nil
		}))
		define("b")
		if _, err := store.Get(t.Context(), id); !errors.Is(err, schedule.ErrNotFound) || len(testkit.Keys(rdb, "*schedules*")) > 0 {
			t.Errorf("a removed schedule gives %v, and leaves %v", err, testkit.Keys(rdb, "*schedules*"))
		}
		began = time.Now()
		if define("a", "* * * * * *"); first().Before(began) {
			t.Errorf("a schedule that is defined again has the time %s, from before %s", first(), began)
		}
	})
}

func TestUpdatesThatRaceAllStandAndAreClaimedOnce(t *testing.T) {
	onEachRedis(t, func(t *testing.T, _ redis.UniversalClient, store *schedule.Store, define func(string, ...string)) {
		t.Helper()
		define("", "@yearly")
		if ids, wait, err := store.Claim(t.Context(), 10); len(ids) > 0 || wait >= 0 || err != nil {
			t.Errorf("with no run, a claim gives %v, %s, %v", ids, wait, err)
		}
		var racing sync.WaitGroup
		for i := range 20 {
			racing.Go(func() {
				testkit.Must(store.Update(t.Context(), id, func(s *schedule.State) error {
					s.Fire(time.UnixMicro(int64(i + 1)))
					s.Due = s.Now
					return nil
				}))
			})
		}
		racing.Wait()
		if n := len(testkit.Must(store.Get(t.Context(), id)).Waiting); n != 20 {
			t.Errorf("%d of 20 runs wait", n)
		}
		ids, wait, err := store.Claim(t.Context(), 10)
		if !slices.Equal(ids, []schedule.ID{id}) || wait <= 0 || err != nil {
			t.Errorf("a claim gives %v, %s, %v; want the schedule, which is then put off", ids, wait, err)
		}
	})
}
