package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/queue"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
)

// Refusals of a submission.
var (
	ErrQueueFull    = errors.New("the queue is full")
	ErrTooManyBytes = errors.New("the pool holds too many bytes")
	ErrTooManyPools = errors.New("the fleet has too many pools")
)

// Submission is a job to record.
type Submission struct {
	// ID comes from [NewJobID]. Submitting it again returns the job that exists.
	ID    string
	Pool  *pool.Pool
	Input []byte
	// Timeout bounds an attempt. Delay and Deadline count from now, and Delay is the shorter.
	Timeout, Delay, Deadline time.Duration
	// Keep is how long the job is kept after it ends, and KeepSuccess the same if it succeeds.
	Keep, KeepSuccess time.Duration
	MaxOutput         int64
	// MaxPoolBytes bounds the inputs and results that the pool holds, this input included.
	MaxPoolBytes int64
	// Inbox marks the job as synchronous, and is where it is sent when it ends.
	Inbox string
	// Trace is handed to each attempt as it is.
	Trace string
	// WholeLog keeps a long log of a success uncut, for as long as the output.
	WholeLog bool
	// Key seals the job, unless it is nil.
	Key *seal.Key
	// Digest is set if the pool has a cache. Jobs that have the same one may be given each other's outcome.
	Digest string
	// Owner names the caller.
	Owner string
	// Retry says whether the job can be retried if it fails, and RetryOf names the one that it retries.
	Retry   Retry
	RetryOf string
}

// Accepted is a recorded job, or why it was refused.
type Accepted struct {
	// Job is nil for a synchronous job that was recorded just now, and comes to the inbox when it ends. One that
	// the cache answered is here, with its output.
	Job *Job
	// Repeat says that the job had been recorded before.
	Repeat bool
	Err    error
}

// Submit records jobs and enqueues their tasks, in one round trip if their pools are open. Each is
// accepted or refused by itself.
func (s *Store) Submit(ctx context.Context, submissions ...Submission) []Accepted {
	accepted := make([]Accepted, len(submissions))
	var (
		calls   []call
		waiting []int // the submission of each call
		writes  []write
	)
	for i, sub := range submissions {
		op, err := queue.EnqueueScript(ctx, s.Queue(sub.Pool.ID), sub.ID+".1")
		if err != nil {
			accepted[i].Err = err
			continue
		}
		waiting = append(waiting, i)
		calls = append(calls, call{script: "submit", pool: sub.Pool.ID, op: op, args: []any{
			sub.ID, sub.Pool.Spec.Function, sub.Pool.Revision, sub.Key.Seal(sub.Input, place(sub.ID, "", "input")), sub.Timeout.Microseconds(),
			sub.Pool.Limits.MaxAttempts, sub.MaxOutput, sub.Delay.Microseconds(), sub.Deadline.Microseconds(),
			sub.Keep.Microseconds(), sub.KeepSuccess.Microseconds(), sub.MaxPoolBytes, sub.Inbox, sub.Pool.Spec.Image(), sub.Trace, sub.WholeLog,
			sub.Key.ID(), sub.Digest, sub.Pool.Limits.CacheTTL.Microseconds(), sub.Pool.Limits.CacheSize, sub.Owner, string(sub.Retry), sub.RetryOf,
			sub.Pool.Spec.StandIn(),
		}})
	}

	for round := 1; len(calls) > 0; round++ {
		opened := map[string]error{}
		again := 0
		for n, r := range s.runEach(ctx, calls) {
			i := waiting[n]
			if accepted[i] = s.decodeAccepted(r); accepted[i].Err == nil && s.cfg.Replicas > 0 {
				writes = append(writes, s.jobWrite(submissions[i].ID, r.record))
			}
			if !errors.Is(accepted[i].Err, errClosed) || round == openRounds {
				continue
			}
			p := submissions[i].Pool
			if _, tried := opened[p.ID]; !tried {
				opened[p.ID] = s.Open(ctx, p)
			}
			if accepted[i].Err = opened[p.ID]; accepted[i].Err == nil {
				calls[again], waiting[again] = calls[n], i
				again++
			}
		}
		calls = calls[:again]
	}
	if err := s.confirm(ctx, writes...); err != nil {
		for i := range accepted {
			accepted[i] = Accepted{Err: cmp.Or(accepted[i].Err, err)}
		}
	}
	return accepted
}

func (s *Store) decodeAccepted(r reply) Accepted {
	if r.err != nil {
		return Accepted{Err: r.err}
	}
	switch r.record["refused"] {
	case "closed":
		return Accepted{Err: errClosed}
	case "full":
		return Accepted{Err: fmt.Errorf("%w at %d jobs", ErrQueueFull, r.record.int("limit"))}
	case "bytes":
		return Accepted{Err: ErrTooManyBytes}
	}
	if len(r.record) == 0 {
		return Accepted{}
	}
	job, err := s.decodeJob(r.record)
	return Accepted{Job: job, Repeat: r.record.has("repeat"), Err: err}
}

// Recall returns the cached output for a submission, without recording a job. It only reads, and so takes a
// fraction of the time of a submission that the cache answers.
func (s *Store) Recall(ctx context.Context, sub Submission) (output []byte, found bool, err error) {
	values, err := s.rdb.HMGet(ctx, s.poolKey(sub.Pool.ID, "cache:"+sub.Digest), "size", "output").Result()
	if err != nil {
		return nil, false, fmt.Errorf("read the cache in Redis: %w", err)
	}
	sealed, _ := values[1].(string)
	if output, err = sub.Key.Open([]byte(sealed), place("", sub.Digest, "output")); err != nil {
		return nil, false, fmt.Errorf("the cached result %w", err)
	}
	return output, values[0] != nil, nil
}

// Retry says how a job is submitted again. Unless it is empty, the job's input is kept if it fails.
type Retry string

const (
	// SameTimeout is for a job that has a timeout of its own.
	SameTimeout Retry = "same"
	// NewTimeout is for one that has its function's, which may have been raised since.
	NewTimeout Retry = "new"
)

// Original returns a failed job as it was submitted, less its delay, with the pool that it had. Its Timeout is 0
// unless that was its own. It gives [ErrNotFound] if the input is not kept.
func (s *Store) Original(ctx context.Context, id string) (Submission, error) {
	pipe := s.rdb.Pipeline()
	fields, input := pipe.HGetAll(ctx, s.poolKey(poolOf(id), "job:"+id)), pipe.Get(ctx, s.poolKey(poolOf(id), "in:"+id))
	_, err := pipe.Exec(ctx)
	r := record(fields.Val())
	if errors.Is(err, redis.Nil) || err == nil && !r.has("inputSize") {
		return Submission{}, ErrNotFound
	} else if err != nil {
		return Submission{}, fmt.Errorf("read the job in Redis: %w", err)
	}

	a := Attempt{JobID: id, Input: []byte(input.Val()), keyID: r["key"]}
	if err := s.Unseal(&a); err != nil {
		return Submission{}, err
	}
	sub := Submission{Input: a.Input, Owner: r["owner"], Retry: Retry(r["retry"])}
	sub.Deadline = r.duration("deadline") - max(r.duration("created"), r.duration("notBefore"))
	if sub.Retry == SameTimeout {
		sub.Timeout = r.duration("timeout")
	}
	sub.Pool, err = s.Pool(ctx, poolOf(id))
	return sub, err
}

// Retried records the job that retries a failed one, and drops that one's input.
func (s *Store) Retried(ctx context.Context, id, successor string) error {
	_, err := s.run(ctx, call{script: "retried", pool: poolOf(id), args: []any{id, successor}})
	return err
}
