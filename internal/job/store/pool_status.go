package store

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/queue"
)

// Status is a pool's load and pods.
type Status struct {
	Queued, Running int64
	// Backlog is the due jobs that wait only for a slot, and BacklogAge how long the first in line has. Limited is those that a limit holds.
	Backlog, Limited int64
	BacklogAge       time.Duration
	// StartError is why the last pod did not start, while none is ready.
	StartError *fnfleetv1.Error
	// Unanswered means that the last call to end was one that a server did not answer within its timeout.
	Unanswered bool
	// Bytes is what unfinished jobs and results take of MaxBytes, and FailedBytes what failures take of FailedBudget. Both
	// limits hold for all the pools of a function together, and are 0 until the pool has had a job.
	Bytes, MaxBytes, FailedBytes, FailedBudget int64
	// OutOfSpace means that due jobs wait because results fill MaxBytes, or Redis has no room for more of them.
	OutOfSpace bool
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
	records, err := s.runOnPools(ctx, pools, "status")
	if err != nil {
		return nil, err
	}
	statuses := make([]Status, len(pools))
	for i, p := range pools {
		r := records[i]
		statuses[i] = Status{
			Queued: r.int("queued"), Running: r.int("running"), Backlog: r.int("backlog"), Limited: r.int("limited"), BacklogAge: r.duration("waited"),
			StartError: r.cause(), Unanswered: r.has("unanswered"), OutOfSpace: r.has("outOfSpace"),
			Bytes: r.int("bytes"), MaxBytes: r.int("maxBytes"), FailedBytes: r.int("failedBytes"), FailedBudget: r.int("failedBudget"),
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
	// HasOrphans means that calls run in its pods with no worker.
	HasOrphans bool
}

// Backlogs returns that of each pool, in order. It runs no script, and so suits a poll.
func (s *Store) Backlogs(ctx context.Context, pools []PoolEntry) ([]Backlog, error) {
	pipe := s.rdb.Pipeline()
	counts, states := make([]*redis.IntCmd, len(pools)), make([]*redis.SliceCmd, len(pools))
	for i, e := range pools {
		counts[i], states[i] = queue.CountPending(ctx, pipe, s.Queue(e.ID)), pipe.HMGet(ctx, s.poolKey(e.ID, "state"), "paused", "flags", "lanes")
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, fmt.Errorf("count jobs in Redis: %w", err)
	}
	backlogs := make([]Backlog, len(pools))
	for i, e := range pools {
		var flags struct{ Orphans bool }
		encoded, _ := states[i].Val()[1].(string)
		_ = json.Unmarshal([]byte(encoded), &flags) // a pool may have none
		backlogs[i] = Backlog{PoolEntry: e, Jobs: counts[i].Val(), Paused: states[i].Val()[0] != nil, HasOrphans: flags.Orphans}
		scanNumbers(states[i].Val()[2], &backlogs[i].Jobs) // with lanes, the pending list has only some
	}
	return backlogs, nil
}

// Backlogged returns the ids of the pools that need a worker: for an orphan, or for due jobs, whose deadlines pass even while paused.
func (s *Store) Backlogged(ctx context.Context) (ids []string, err error) {
	active, err := s.ActivePools(ctx)
	if err != nil {
		return nil, err
	}
	backlogs, err := s.Backlogs(ctx, active)
	for _, b := range backlogs {
		if b.Jobs > 0 || b.HasOrphans {
			ids = append(ids, b.ID)
		}
	}
	return ids, err
}
