package member

import (
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestMembersLeaveOrFallSilent(t *testing.T) {
	t.Parallel()
	for server, rdb := range map[string]redis.UniversalClient{"usual": testkit.AnyRedis(t), "embedded": testkit.EmbeddedRedis(t)} {
		members := NewDirectory(rdb, "test")
		for name, role := range map[string]string{"a": Worker, "b": Dispatcher, "left": Worker, "dead": Worker} {
			testkit.Check(t, members.Report(t.Context(), &fnfleetv1.Member{Name: name, Roles: []string{role}}))
		}
		testkit.Check(t, members.Leave(t.Context(), "left"))
		testkit.Check(t, rdb.ZIncrBy(t.Context(), members.keys[1], -float64(Silence.Milliseconds()), "dead").Err())

		var names []string
		for _, m := range testkit.Must(members.List(t.Context())) {
			if names = append(names, m.GetName()); time.Since(m.GetSeenAt().AsTime()).Abs() > testkit.WaitTimeout {
				t.Errorf("%s: got %v", server, m)
			}
		}
		if !slices.Equal(names, []string{"b", "a"}) || rdb.HLen(t.Context(), members.keys[0]).Val() != 2 || rdb.TTL(t.Context(), members.keys[0]).Val() <= 0 {
			t.Errorf("%s: got %v", server, names)
		}
	}
}
