package store

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func (f *fixture) claimOutbox() []*Job {
	jobs, _, err := f.ClaimOutbox(f.ctx, f.pool.ID)
	testkit.Check(f.t, err)
	return jobs
}

func TestAnEndedJobStaysInTheOutboxUntilItIsAcknowledged(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		plain, id := f.submit(), f.submit(func(s *Submission) { s.FollowUp = true })
		if jobs := f.claimOutbox(); len(jobs) > 0 {
			f.t.Fatalf("before any job ended, the outbox has %v", jobs)
		}
		for _, id := range []string{plain, id} {
			testkit.Must(f.Cancel(f.ctx, id, ""))
			testkit.Check(f.t, f.Delete(f.ctx, id))
		}
		if first, second := f.claimOutbox(), f.claimOutbox(); len(first) != 1 || first[0].GetState() != cancelled || len(second) > 0 {
			f.t.Fatalf("two claims gave %v and %v", first, second)
		}

		f.rdb.ZAddXX(f.ctx, f.poolKey(f.pool.ID, "outbox"), redis.Z{Member: taskOf(id)}) // the claim lapses
		f.age(id, later)
		f.collect()
		f.deactivate()
		again := f.claimOutbox()
		if len(again) != 1 || again[0].GetId() != id || len(testkit.Must(f.ActivePools(f.ctx))) != 1 {
			f.t.Fatalf("a later claim gave %v", again)
		}
		testkit.Check(f.t, f.Acknowledge(f.ctx, again))
		f.age(id, later)
		f.collect()
		if f.deactivate(); len(f.lastingKeys()) > 0 {
			f.t.Errorf("keys are left: %v", f.lastingKeys())
		}
	})
}
