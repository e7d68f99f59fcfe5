package store

import (
	"context"
	"fmt"
)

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
