package rollout

import (
	"math/rand/v2"
	"testing"

	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/job/store"
)

// simulation is a rollout. It is judged after every call, which is the most that it can be, unless it is busy.
type simulation struct {
	// earlier is the old revision's calls before the rollout, at the rate earlierRate.
	earlier                          int
	earlierRate, oldRate, canaryRate float64
	share                            float64
	// busy has it judged only when its pool halts, as when all its calls come between two ticks.
	busy bool
}

// run returns after how many of its calls the canary is withdrawn, or 0 if it survives the limit.
func (s simulation) run(random *rand.Rand, limit int64) int64 {
	fails := func(rate float64) int64 {
		if random.Float64() < rate {
			return 1
		}
		return 0
	}
	var before catalog.Counts
	for range s.earlier {
		before.Calls, before.Failures = before.Calls+1, before.Failures+fails(s.earlierRate)
	}
	old, canary := before, store.Trial{}
	halt := haltLine(lineFor(before, old), canary)
	for canary.Calls < limit {
		if random.Float64() >= s.share {
			old.Calls, old.Failures = old.Calls+1, old.Failures+fails(s.oldRate)
			continue
		}
		canary.Calls, canary.Failures = canary.Calls+1, canary.Failures+fails(s.canaryRate)
		if s.busy && !failsClearlyMore(halt, canary) {
			continue
		}
		verdict := lineFor(before, old)
		if failsClearlyMore(verdict, canary) {
			return canary.Calls
		}
		halt = haltLine(verdict, canary)
	}
	return 0
}

func TestWhichCanariesAreWithdrawn(t *testing.T) {
	const rollouts = 2000
	for name, c := range map[string]struct {
		simulation
		calls       int64
		least, most int // of the rollouts
	}{
		"as good, at 10%":                   {simulation{1000, 0.05, 0.05, 0.05, 0.1, false}, 500, 0, rollouts/100 - 1},
		"as good, at 50%":                   {simulation{1000, 0.05, 0.05, 0.05, 0.5, false}, 1000, 0, rollouts/100 - 1},
		"as good, with no history":          {simulation{0, 0, 0.05, 0.05, 0.5, false}, 1000, 0, rollouts/100 - 1},
		"as good, with every job":           {simulation{100, 0.05, 0.05, 0.05, 1, false}, 1000, 0, rollouts/100 - 1},
		"both hit by an outage":             {simulation{1000, 0, 0.5, 0.5, 0.1, false}, 200, 0, rollouts/100 - 1},
		"30% against none":                  {simulation{0, 0, 0, 0.3, 0.5, false}, 200, rollouts, rollouts},
		"30% against 5%, at 10%":            {simulation{1000, 0.05, 0.05, 0.3, 0.1, false}, 200, rollouts, rollouts},
		"30% against 5%, at 50%":            {simulation{1000, 0.05, 0.05, 0.3, 0.5, false}, 200, rollouts * 995 / 1000, rollouts},
		"30% against none, busy":            {simulation{0, 0, 0, 0.3, 0.5, true}, 200, rollouts, rollouts},
		"30% against 5%, busy":              {simulation{1000, 0.05, 0.05, 0.3, 0.1, true}, 200, rollouts * 995 / 1000, rollouts},
		"always failing, with no old calls": {simulation{0, 0, 0, 1, 1, false}, 2 * MinCalls, rollouts, rollouts},
	} {
		t.Run(name, func(t *testing.T) {
			random, withdrawn, slowest := rand.New(rand.NewPCG(1, 2)), 0, int64(0)
			for range rollouts {
				if after := c.run(random, c.calls); after > 0 {
					withdrawn, slowest = withdrawn+1, max(slowest, after)
				}
			}
			t.Logf("%d of %d were withdrawn, the last after %d calls", withdrawn, rollouts, slowest)
			if withdrawn < c.least || withdrawn > c.most {
				t.Errorf("want from %d to %d", c.least, c.most)
			}
		})
	}
}
