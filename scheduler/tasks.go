package scheduler

import (
	"context"
	"errors"

	"github.com/fnfleet/fnfleet/internal/store"
)

// recover ends or retries what nobody else will: jobs past their deadline, and the leases,
// reservations and tickets of workers that died.
func (s *scheduler) recover(ctx context.Context) error {
	pools, err := s.Store.Awake(ctx)
	if err != nil {
		return err
	}
	return eachPool(pools, func(p store.Entry) error {
		_, err := s.Store.Recover(ctx, p.ID)
		return err
	})
}

// warm starts pods for functions that have fewer than their minimum.
func (s *scheduler) warm(ctx context.Context) error {
	functions, err := s.Catalog.Refresh(ctx)
	if err != nil {
		return err
	}
	for _, f := range functions.Entries() {
		if f.Pool.Limits.MinPods > 0 {
			err = errors.Join(err, s.Launcher.Grow(ctx, f.Pool, store.Warm))
		}
	}
	return err
}

// collect deletes expired results and pods that are not needed, and lets empty pools sleep.
func (s *scheduler) collect(ctx context.Context) error {
	pools, err := s.Store.Collectable(ctx)
	if err != nil || len(pools) == 0 {
		return err
	}
	// The catalog is read second, so a pool that it lacks is superseded and not merely new.
	functions, err := s.Catalog.Refresh(ctx)
	if err != nil {
		return err
	}
	return eachPool(pools, func(p store.Entry) error {
		f := functions.ByPool(p.ID)
		collected, err := s.Store.Collect(ctx, p.ID, f == nil)
		if err != nil {
			return err
		}
		if f != nil && f.Pool.Revision > collected.Revision {
			err = s.Store.Open(ctx, f.Pool) // its limits changed, and no job has brought them yet
		}
		for _, name := range collected.Drained {
			err = errors.Join(err, s.Launcher.Delete(ctx, p.ID, name))
		}
		return errors.Join(err, s.Store.Rest(ctx, p))
	})
}
