package store

import (
	"cmp"
	"context"
	"fmt"

	"github.com/fnfleet/fnfleet/internal/platform/seal"
)

// place is the associated data of a sealed field, which keeps it from being opened as another field or job. A cached
// function's result is tied to its input's digest instead, as scripts copy it from job to job.
func place(jobID, digest, field string) string { return cmp.Or(digest, jobID) + " " + field }

// Keys returns those that seal the fleet's jobs.
func (s *Store) Keys() *seal.Keyring { return s.cfg.Keys }

// WorkersByKeys counts the workers that have the fleet's shared keys, and those that have none.
func (s *Store) WorkersByKeys(ctx context.Context) (keyed, keyless int64, err error) {
	counts, err := s.listeners(ctx, "ready", "withKeys")
	return counts["withKeys"], counts["ready"] - counts["withKeys"], err
}

// MarkSealed records, for good, that the fleet's dispatchers seal every job.
func (s *Store) MarkSealed(ctx context.Context) error {
	return s.rdb.SetNX(ctx, s.fleetKey("sealed"), "1", 0).Err()
}

// IsSealed reports whether the fleet has the mark of [Store.MarkSealed].
func (s *Store) IsSealed(ctx context.Context) (bool, error) {
	n, err := s.rdb.Exists(ctx, s.fleetKey("sealed")).Result()
	return n > 0, err
}

// KeyID names the key that an attempt's job is sealed with.
func (a *Attempt) KeyID() string { return a.keyID }

// Unseal must be called once, before an attempt's input is used. Its outcome is sealed with the same key.
func (s *Store) Unseal(a *Attempt) (err error) {
	if a.key, err = s.cfg.Keys.Find(a.keyID); err == nil && (!a.Adopted || len(a.Input) > 0) {
		a.Input, err = a.key.Open(a.Input, place(a.JobID, "", "input"))
		if a.InputSize = int64(len(a.Input)); err == nil {
			a.Input, a.InputBlob, err = splitBlob(a.Input, a.hasBlob)
		}
	}
	if err != nil {
		return fmt.Errorf("the job's input %w", err)
	}
	return nil
}

// unsealed returns a field of a job's result. The key is needed only if the field was read.
func (s *Store) unsealed(r record, field string) ([]byte, error) {
	if !r.has(field) {
		return nil, nil
	}
	key, err := s.cfg.Keys.Find(r["sealKey"])
	var plain []byte
	if err == nil {
		plain, err = key.Open([]byte(r[field]), place(r["id"], r["digest"], field))
	}
	if err != nil {
		return nil, fmt.Errorf("the result of job %s %w", r["id"], err)
	}
	return plain, nil
}
