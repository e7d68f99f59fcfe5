package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"
)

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
