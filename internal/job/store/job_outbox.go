package store

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/fnfleet/fnfleet/internal/platform/notify"
)

// A pool's outbox names the jobs that a dispatcher must follow up, as with a callback or a pipeline's next step. The script
// that ends a job writes its entry, so nothing is lost with a process. An entry stays, and so does its job's record,
// until it is acknowledged. It may so be followed up more than once.

// claimTTL is how long a dispatcher has for the entries that it claims, before another is given them.
const claimTTL = 5 * time.Second

// OnOutbox tells of pools whose outbox has an entry that is due. The scheduler's ticks repeat that for as long as it holds.
// On the same connection, it tells that a callback may be due.
func (s *Store) OnOutbox(ctx context.Context, due func(poolID string), callbackDue func()) (*notify.Listener, error) {
	return notify.Listen(ctx, s.rdb, notify.Handlers{s.fleetKey("outbox"): due, s.fleetKey("callbacks"): func(string) { callbackDue() }}, callbackDue)
}

// ClaimOutbox returns summaries of the jobs whose entries are due, deleted ones too, and whether there may be more.
func (s *Store) ClaimOutbox(ctx context.Context, poolID string) (jobs []*Job, more bool, err error) {
	replies := s.send(ctx, batch{{script: "claim_outbox", pool: poolID, args: []any{stepSize, claimTTL.Microseconds()}}})
	last := len(replies) - 1
	if err := replies[last].err; err != nil {
		return nil, false, err
	}
	for _, r := range replies[:last] {
		job, err := s.decodeJob(r.record)
		if err != nil {
			return nil, false, err
		}
		jobs = append(jobs, job)
	}
	return jobs, last == stepSize, nil
}

// ConfirmOutcomes returns once no failover can undo the ends of jobs that were claimed, or came to an inbox. It fails if one has.
func (s *Store) ConfirmOutcomes(ctx context.Context, jobs []*Job) error {
	var writes []write
	for _, job := range jobs {
		if finished := job.GetFinishedAt(); finished != nil && s.cfg.Replicas > 0 {
			writes = append(writes, write{s.recordKey(job.GetId()), "finished", strconv.FormatInt(finished.AsTime().UnixMicro(), 10)})
		}
	}
	return s.confirm(ctx, writes...)
}

// Acknowledge removes the entries of jobs that have ended.
func (s *Store) Acknowledge(ctx context.Context, jobs []*Job) error {
	byPool := map[string][]any{}
	for _, job := range jobs {
		if id := job.GetId(); job.GetState().Ended() {
			byPool[poolOf(id)] = append(byPool[poolOf(id)], taskOf(id))
		}
	}
	pipe := s.rdb.Pipeline()
	for poolID, tasks := range byPool {
		pipe.ZRem(ctx, s.poolKey(poolID, "outbox"), tasks...)
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return fmt.Errorf("acknowledge in Redis: %w", err)
	}
	return nil
}
