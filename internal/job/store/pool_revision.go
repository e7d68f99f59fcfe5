package store

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
)

// A job's id names its pool, and its sealed fields are tied to that id. So a rollback moves no record. It opens the pool
// with another pool's spec (see [pool.Pool.Running]), which takes the same time for any backlog. open.lua then drains the pods,
// and a take or a reservation by a role that still has the old spec is refused.
//
// These fields of a pool's state serve that, and the counts of its revisions:
//
//	runs    the pool whose spec it runs, unless that is its own; a job's record has the same of its last attempt
//	was:ID  the definition that it had while runs was ID, for the pipelines' jobs that began then
//	number  its revision, which a take writes into the job's record as revision
//	tally   that revision's calls, failures and microseconds, until the pool goes inactive or changes its revision
//	totals  where they go then: with the number after it, the key of a hash that the function's pools share
//
// A canary's pool has the flag trial. lua/lib/revisions.lua reads it.

func (s *Store) totalsPrefix(p *pool.Pool) string {
	return s.poolKey(p.CommonID(), "totals:"+strconv.FormatInt(p.Series, 10)+":")
}

// Tally counts the attempts that have ended on a revision, less those that were cancelled or handed back.
type Tally struct {
	Calls, Failures int64
	// Time is what they took together.
	Time time.Duration
}

// Tallies returns those of some revisions of the function that p is a pool of, by number.
func (s *Store) Tallies(ctx context.Context, p *pool.Pool, numbers ...int32) (map[int32]Tally, error) {
	ids, err := s.rdb.SMembers(ctx, s.indexKeys(p.Spec.Function)[siblingsKey]).Result()
	if err != nil {
		return nil, fmt.Errorf("list a function's pools in Redis: %w", err)
	}
	// The totals are read first, so that counts which move there meanwhile are not added twice.
	pipe, prefix := s.rdb.Pipeline(), s.totalsPrefix(p)
	totals, live := make([]*redis.MapStringStringCmd, len(numbers)), make([]*redis.SliceCmd, len(ids))
	for i, number := range numbers {
		totals[i] = pipe.HGetAll(ctx, prefix+strconv.Itoa(int(number)))
	}
	for i, id := range ids {
		live[i] = pipe.HMGet(ctx, s.poolKey(id, "state"), "totals", "number", "tally")
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, fmt.Errorf("read a function's counts in Redis: %w", err)
	}

	tallies := map[int32]Tally{}
	for i, number := range numbers {
		r := record(totals[i].Val())
		tallies[number] = Tally{Calls: r.int("calls"), Failures: r.int("failures"), Time: r.duration("micros")}
	}
	for _, state := range live {
		var (
			number                int32
			calls, failures, took int64
		)
		scanNumbers(state.Val()[1], &number)
		scanNumbers(state.Val()[2], &calls, &failures, &took)
		if t, wanted := tallies[number]; wanted && state.Val()[0] == prefix {
			tallies[number] = Tally{t.Calls + calls, t.Failures + failures, t.Time + time.Duration(took)*time.Microsecond}
		}
	}
	return tallies, nil
}

// Trial is how a canary has done since its rollout began.
type Trial struct {
	Calls, Failures int64
	// BadStarts counts the starts that have failed since a pod was last ready. One that timed out, or cannot pass, counts [MaxBadStarts].
	BadStarts int64
	// StartError is as in [Status].
	StartError *fnfleetv1.Error
}

// MaxBadStarts is how many failed starts in a row show that a canary cannot run.
const MaxBadStarts = 3

// Line bounds a canary's failures to Base + Slope × its calls. Over it, the pool starts no job until it gets another.
type Line struct{ Base, Slope float64 }

// Trial returns that of a canary's pool. Unless line is nil, the pool holds to it from now on.
func (s *Store) Trial(ctx context.Context, canary *pool.Pool, line *Line) (Trial, error) {
	args := []any{canary.Number, "", ""}
	if line != nil {
		args[1], args[2] = line.Base, line.Slope
	}
	r, err := s.run(ctx, call{script: "trial", pool: canary.ID, args: args})
	return Trial{Calls: r.int("calls"), Failures: r.int("failures"), BadStarts: r.int("badStarts"), StartError: r.cause()}, err
}
