package scheduler

import (
	"context"
	"errors"

	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/job/store"
)

// recover ends or retries what nobody else will: jobs past their deadline, and the leases,
// reservations and tickets of workers that died.
func (s *scheduler) recover(ctx context.Context) error {
	pools, err := s.Store.ActivePools(ctx)
	if err != nil {
		return err
	}
	err = eachPool(pools, func(p store.PoolEntry) error {
		_, err := s.Store.Recover(ctx, p.ID)
		return err
	})
	return errors.Join(err, s.survey(ctx, pools))
}

// warm starts pods for functions and generic pools that have fewer than their minimum.
func (s *scheduler) warm(ctx context.Context) error {
	functions, err := s.Catalog.Refresh(ctx)
	if err != nil {
		return err
	}
	for _, f := range functions.Entries() {
		if f.Function.Spec.Pods.Min == 0 {
			continue
		}
		// Why an image cannot run shows in the function's listing.
		if p, unresolved := s.Resolver.Peek(ctx, f); unresolved == nil {
			err = errors.Join(err, s.Launcher.Grow(ctx, p, store.Warm))
		}
	}
	return errors.Join(err, s.warmUp(ctx, functions), s.refill(ctx, functions))
}

// warmUp gives the image that a profile names its first pod, once, as soon as the image can be found.
func (s *scheduler) warmUp(ctx context.Context, functions *catalog.Snapshot) error {
	profiles, err := s.Catalog.Cold(ctx, functions)
	for _, profile := range profiles {
		p, unresolved := s.Resolver.Peek(ctx, profile.WarmUp())
		if unresolved != nil {
			continue
		}
		failed := s.Launcher.Grow(ctx, p, store.First)
		if failed == nil {
			failed = s.Catalog.Warmed(ctx, profile)
		}
		err = errors.Join(err, failed)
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
	return eachPool(pools, func(p store.PoolEntry) error {
		current, undecided := s.Resolver.Current(ctx, functions, p.Function, p.ID)
		collected, err := s.Store.Collect(ctx, p.ID, current == nil && !undecided)
		if err != nil {
			return err
		}
		if current != nil && current.Revision > collected.Revision {
			err = s.Store.Open(ctx, current) // its limits changed, and no job has brought them yet
		}
		for _, name := range collected.Drained {
			err = errors.Join(err, s.Launcher.Delete(ctx, p.ID, name))
		}
		return errors.Join(err, s.Store.Deactivate(ctx, p))
	})
}
