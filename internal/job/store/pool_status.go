package store

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// Status is a pool's load and pods.
type Status struct {
	Queued, Running int64
	// Backlog is the queued jobs that are due, and BacklogAge how long the first in line has been.
	Backlog    int64
	BacklogAge time.Duration
	// StartError is why the last pod did not start, while none is ready.
	StartError *fnfleetv1.Error
	// Unanswered means that the last call to end was one that a server did not answer within its timeout.
	Unanswered bool
	// Pods are in order of name.
	Pods []*fnfleetv1.Pod
}

// Unresponsive explains [Status.Unanswered], and is nil without it.
func (s Status) Unresponsive() *fnfleetv1.Error {
	if !s.Unanswered {
		return nil
	}
	return &fnfleetv1.Error{Reason: fnfleetv1.ReasonTimeout, Message: "its last call got no answer in time; have it answer every request, or raise spec.timeout"}
}

// ReadyPods counts the pods that take calls.
func (s Status) ReadyPods() (n int32) {
	for _, pod := range s.Pods {
		if pod.GetState() == fnfleetv1.PodState_POD_STATE_READY {
			n++
		}
	}
	return n
}

// Statuses returns the status of each pool, in order.
func (s *Store) Statuses(ctx context.Context, pools []PoolEntry) ([]Status, error) {
	calls := make([]call, len(pools))
	for i, p := range pools {
		calls[i] = call{script: "status", pool: p.ID}
	}
	records, err := s.runAll(ctx, calls)
	if err != nil {
		return nil, err
	}
	statuses := make([]Status, len(pools))
	for i, p := range pools {
		r := records[i]
		statuses[i] = Status{
			Queued: r.int("queued"), Running: r.int("running"), Backlog: r.int("backlog"), BacklogAge: r.duration("waited"),
			StartError: r.cause(), Unanswered: r.has("unanswered"),
		}
		if statuses[i].Pods, err = decodePods(p, r["pods"]); err != nil {
			return nil, err
		}
	}
	return statuses, nil
}

// Backlog is the due jobs of a pool.
type Backlog struct {
	PoolEntry
	Jobs int64
	// Paused is the pool's own copy of its function's pause.
	Paused bool
}

// Backlogs returns that of each pool, in order. It runs no script, and so suits a poll.
func (s *Store) Backlogs(ctx context.Context, pools []PoolEntry) ([]Backlog, error) {
	pipe := s.rdb.Pipeline()
	counts, paused := make([]*redis.IntCmd, len(pools)), make([]*redis.BoolCmd, len(pools))
	for i, e := range pools {
		counts[i], paused[i] = pipe.ZCard(ctx, s.poolKey(e.ID, "jobs:queued")), pipe.HExists(ctx, s.poolKey(e.ID, "pool"), "paused")
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, fmt.Errorf("count jobs in Redis: %w", err)
	}
	backlogs := make([]Backlog, len(pools))
	for i, e := range pools {
		backlogs[i] = Backlog{PoolEntry: e, Jobs: counts[i].Val(), Paused: paused[i].Val()}
	}
	return backlogs, nil
}

// Backlogged returns the ids of the pools that have due jobs, paused or not: their deadlines need a worker too.
func (s *Store) Backlogged(ctx context.Context) (ids []string, err error) {
	active, err := s.ActivePools(ctx)
	if err != nil {
		return nil, err
	}
	backlogs, err := s.Backlogs(ctx, active)
	for _, b := range backlogs {
		if b.Jobs > 0 {
			ids = append(ids, b.ID)
		}
	}
	return ids, err
}
