package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/job/pool"
)

// Retry says how a job is submitted again. Unless it is empty, the job's input is kept if it fails.
type Retry string

const (
	// SameTimeout is for a job that has a timeout of its own.
	SameTimeout Retry = "same"
	// NewTimeout is for one that has its function's, which may have been raised since.
	NewTimeout Retry = "new"
)

// Original is a job as it was submitted, less its delay, with the pool that it had. Its Timeout is 0 unless that was its own.
type Original struct {
	Submission
	// Failed says that the job has failed. Otherwise it is unfinished.
	Failed bool
	// Err is [ErrNotFound] if the input is not kept.
	Err error

	// Successor and Correction are for [Store.Retried]: the job that retries this one, and a hash of its input if that is another.
	Successor, Correction string
}

// Originals reads jobs with their inputs, in one round trip and another for each of their pools.
func (s *Store) Originals(ctx context.Context, ids ...string) []Original {
	pipe := s.rdb.Pipeline()
	records, inputs := make([]*redis.MapStringStringCmd, len(ids)), make([]*redis.StringCmd, len(ids))
	for i, id := range ids {
		records[i], inputs[i] = pipe.HGetAll(ctx, s.recordKey(id)), pipe.Get(ctx, s.inputKey(id))
	}
	_, _ = pipe.Exec(ctx) // each command holds its own error

	originals, pools := make([]Original, len(ids)), map[string]*pool.Pool{}
	for i, id := range ids {
		o := &originals[i]
		o.ID = id
		runs := records[i].Val()["runs"]
		if o.Err = s.decodeOriginal(o, records[i], inputs[i]); o.Err == nil && pools[poolOf(id)+runs] == nil {
			pools[poolOf(id)+runs], o.Err = s.PoolAs(ctx, poolOf(id), runs)
		}
		o.Pool = pools[poolOf(id)+runs]
	}
	return originals
}

func (s *Store) decodeOriginal(o *Original, fields *redis.MapStringStringCmd, input *redis.StringCmd) error {
	r, err := record(fields.Val()), errors.Join(fields.Err(), input.Err())
	if errors.Is(err, redis.Nil) || err == nil && len(r) == 0 {
		return ErrNotFound
	} else if err != nil {
		return fmt.Errorf("read the job in Redis: %w", err)
	}
	a := Attempt{JobID: o.ID, Input: []byte(input.Val()), keyID: r["sealKey"], hasBlob: r.has("inBlob")}
	if err := s.Unseal(&a); err != nil {
		return err
	}
	o.Input, o.Key, o.Failed, o.Retry = a.Input, a.key, r.has("inputSize"), Retry(r["retry"])
	o.Owner, o.Priority, o.FairKey, o.Labels = r["owner"], r.priority(), r["fairKey"], r.labels()
	o.Parent, o.InputBlob = s.parentOf(o.ID, r), a.InputBlob
	o.Deadline = r.duration("deadline") - max(r.duration("created"), r.duration("notBefore"))
	if o.Retry == SameTimeout {
		o.Timeout = r.duration("timeout")
	}
	o.Callback, err = s.callbackTarget(o.ID, r)
	return err
}

// Retried records the successors of failed jobs, and drops their inputs.
func (s *Store) Retried(ctx context.Context, originals ...Original) error {
	calls := make([]call, len(originals))
	for i, o := range originals {
		calls[i] = call{script: "retried", pool: poolOf(o.ID), args: []any{taskOf(o.ID), o.Successor, o.Correction}}
	}
	_, err := s.runAll(ctx, calls)
	return err
}
