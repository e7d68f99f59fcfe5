package scheduler

import (
	"context"
	"errors"
	"fmt"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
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

// survey records each function's backlog, and mends a pause that has reached only some of its pools.
func (s *scheduler) survey(ctx context.Context, pools []store.PoolEntry) error {
	if len(pools) == 0 {
		return nil
	}
	backlogs, err := s.Store.Backlogs(ctx, pools)
	if err != nil {
		return err
	}
	pauses, err := s.Store.Pauses(ctx)
	if err != nil {
		return err
	}
	due := map[string]int64{}
	for _, b := range backlogs {
		if due[b.Function] += b.Jobs; b.Paused != (pauses[b.Function] != nil) {
			err = errors.Join(err, s.Store.SyncPause(ctx, b.Function))
		}
	}
	for function, jobs := range due {
		s.Meter.Backlog(function, jobs)
	}
	return err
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

// refill starts the pods that generic pools lack.
func (s *scheduler) refill(ctx context.Context, functions *catalog.Snapshot) (err error) {
	pools, _ := s.Resolver.Generic(ctx, functions)
	for _, p := range pools {
		err = errors.Join(err, s.Launcher.Grow(ctx, p, store.Warm))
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

// converge drops pods that the backend no longer runs, and adopts or deletes those that the registry
// does not know.
//
// Pods come and go meanwhile, so the registry is read on both sides of the listing. A pod that was
// ready before it and is not in it has vanished. A pod is reserved before it is created, so one that
// is in the listing and not in the registry after it is unknown.
func (s *scheduler) converge(ctx context.Context) error {
	before, err := s.Store.Pods(ctx, "")
	if err != nil {
		return err
	}
	listed, err := s.Launcher.Backend.List(ctx)
	if err != nil {
		return err
	}
	after, err := s.Store.Pods(ctx, "")
	if err != nil {
		return err
	}
	functions, err := s.Catalog.Refresh(ctx)
	if err != nil {
		return err
	}

	actual := map[string]backend.Pod{}
	for _, pod := range listed {
		actual[pod.Name] = pod
	}
	for _, pod := range before {
		virtual := pod.GetAddress() == ""
		if found, exists := actual[pod.GetName()]; pod.GetState() != fnfleetv1.PodState_POD_STATE_READY || virtual || exists && found.Exit == nil {
			continue
		}
		// The listing may be too old to have the pod.
		found, unsure := s.Launcher.Backend.Get(ctx, pod.GetName())
		if err = errors.Join(err, unsure); unsure == nil && found.Exit != nil {
			s.Log.Warn("evicting a pod that has vanished", "pod", pod.GetName(), "cause", found.Exit)
			err = errors.Join(err, s.Launcher.Evict(ctx, pod.GetPool(), pod.GetName()))
		}
	}

	for _, pod := range append(before, after...) {
		delete(actual, pod.GetName())
	}
	return errors.Join(err, s.claim(ctx, actual, functions))
}

// claim adopts the unknown pods that a function can use, and deletes the rest. A live one is deleted
// only on second sight: when Redis has lost the registry, the catalog too needs a moment to refill.
func (s *scheduler) claim(ctx context.Context, unknown map[string]backend.Pod, functions *catalog.Snapshot) (err error) {
	for _, pod := range unknown {
		_, seenBefore := s.unknown[pod.Name]
		if current, undecided := s.Resolver.Current(ctx, functions, pod.Function, pod.Pool); current != nil && pod.Exit == nil {
			s.Log.Info("adopting a pod", "pod", pod.Name)
			err = errors.Join(err, s.Launcher.Adopt(ctx, current, pod))
		} else if seenBefore && !undecided || pod.Exit != nil {
			s.Log.Info("deleting a pod that no function needs", "pod", pod.Name)
			err = errors.Join(err, s.Launcher.Backend.Delete(ctx, pod.Name))
		}
	}
	s.unknown = unknown
	return err
}

// keepArtifact is how long code that nothing names is kept: an upload waits for its definition, and a source for its build.
const keepArtifact = 30 * time.Minute

// prune removes code that no function and no accepted job needs.
func (s *scheduler) prune(ctx context.Context) error {
	functions, err := s.Catalog.Refresh(ctx)
	if err != nil {
		return err
	}
	var keep []string
	for _, e := range functions.Entries() {
		if source := e.Function.Spec.Source; source != nil && source.Upload != "" {
			keep = append(keep, source.Upload)
		}
		for _, release := range []*catalog.Release{e.Build.Serving, e.Build.Next} {
			if release != nil {
				keep = append(keep, release.Artifact)
			}
		}
	}
	// The pools are read second, so a release that has just been replaced is in one or the other.
	awake, err := s.Store.ActivePools(ctx)
	if err != nil {
		return err
	}
	for _, entry := range awake {
		if functions.ByPool(entry.ID) != nil || pool.IsImage(entry.Function) {
			continue
		}
		if p, err := s.Store.Pool(ctx, entry.ID); err == nil && p.Spec.Code != nil {
			keep = append(keep, p.Spec.Code.Artifact)
		} else if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
	}
	return s.Launcher.Artifacts.Collect(ctx, keep, keepArtifact)
}

// eachPool visits every pool, whatever becomes of the others.
func eachPool(pools []store.PoolEntry, visit func(store.PoolEntry) error) error {
	var errs []error
	for _, p := range pools {
		if err := visit(p); err != nil {
			errs = append(errs, fmt.Errorf("pool %s of %s: %w", p.ID, p.Function, err))
		}
	}
	return errors.Join(errs...)
}
