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
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
)

// recover ends or retries what nobody else will: jobs past their deadline, and the leases and
// reservations of workers that died. It also tells the pools of one function what the others hold.
func (s *scheduler) recover(ctx context.Context) error {
	pools, err := s.Store.DuePools(ctx)
	if err != nil {
		return err
	}
	nextTick := time.Now().Add(s.Tick)
	err = eachPool(pools, func(p store.PoolEntry) error { return s.recoverUntil(ctx, p.ID, nextTick) })
	return errors.Join(err, s.checkBacklogs(ctx, pools), s.Store.ShareLimits(ctx, pools, 5*s.Tick))
}

// recoverUntil fires a pool's due timers now, and in the background those that fall due before the next tick. So a timer
// is on time even where no worker serves the pool.
func (s *scheduler) recoverUntil(ctx context.Context, poolID string, nextTick time.Time) error {
	wake, err := s.Store.Recover(ctx, poolID)
	if wake > 0 && wake < time.Until(nextTick) {
		s.followUps.Go(func() {
			// The pause keeps a stream of timers from being fired one by one.
			if sleep.For(s.stopping, max(wake, 10*time.Millisecond)) {
				_ = s.recoverUntil(s.stopping, poolID, nextTick) // the next tick reports a failure
			}
		})
	}
	return err
}

// checkBacklogs reports each function's backlog, and completes a pause or a resume that has reached only some of its pools.
func (s *scheduler) checkBacklogs(ctx context.Context, pools []store.PoolEntry) error {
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
		due[b.Function] += b.Jobs
		if b.Paused != (pauses[b.Function] != nil) {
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
		if f.InForce().Function.Spec.Pods.Min == 0 {
			continue
		}
		// An image that cannot run is no failure of this task: the function's listing shows why.
		if p, unresolved := s.Resolver.Peek(ctx, f); unresolved == nil {
			err = errors.Join(err, s.Launcher.Grow(ctx, p, store.Warm))
		}
	}
	err = errors.Join(err, s.warmProfiles(ctx, functions))
	generic, _ := s.Resolver.Generic(ctx, functions)
	for _, p := range generic {
		err = errors.Join(err, s.Launcher.Grow(ctx, p, store.Warm))
	}
	return err
}

// warmProfiles gives the image that a profile names its first pod, once, as soon as the image can be found.
func (s *scheduler) warmProfiles(ctx context.Context, functions *catalog.Snapshot) error {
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

// collect deletes expired results and pods that are not needed, and deactivates pools with nothing to do.
func (s *scheduler) collect(ctx context.Context) error {
	pools, err := s.Store.DuePools(ctx)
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
		var superseded *store.Superseded
		if current == nil && !undecided {
			superseded = &store.Superseded{Function: p.Function}
			if entry := s.Resolver.Definition(functions, p.Function); entry != nil {
				superseded.Revision, superseded.Limits = entry.Revision, entry.Limits()
			}
		}
		collected, err := s.Store.Collect(ctx, p.ID, superseded)
		if err != nil {
			return err
		}
		if current != nil && current.Revision > collected.Revision {
			err = s.Store.Open(ctx, current) // stores the new limits, which would otherwise wait for the next job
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
		found, exists := actual[pod.GetName()]
		running, virtual := exists && found.Exit == nil, pod.GetAddress() == ""
		if pod.GetState() == fnfleetv1.PodState_POD_STATE_READY && !running && !virtual {
			err = errors.Join(err, s.evictIfGone(ctx, pod))
		}
	}

	for _, pod := range append(before, after...) {
		delete(actual, pod.GetName())
	}
	return errors.Join(err, s.adoptOrDelete(ctx, actual, functions))
}

// evictIfGone asks the backend about the pod itself, because a listing may be too old to have it.
func (s *scheduler) evictIfGone(ctx context.Context, pod *fnfleetv1.Pod) error {
	found, err := s.Launcher.Backend.Get(ctx, pod.GetName())
	if err != nil || found.Exit == nil {
		return err
	}
	s.Log.Warn("evicting a pod that has vanished", "pod", pod.GetName(), "cause", found.Exit)
	return s.Launcher.Evict(ctx, pod.GetPool(), pod.GetName())
}

// adoptOrDelete adopts the unknown pods that a function can use, and deletes the rest. It deletes a running pod only when
// it finds it for the second time: when Redis has lost the registry, the catalog too needs a moment to refill.
func (s *scheduler) adoptOrDelete(ctx context.Context, unknown map[string]backend.Pod, functions *catalog.Snapshot) (err error) {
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

// prune removes code that no function, no kept revision and no accepted job needs.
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
		keep = append(keep, e.Routing.Artifacts...)
		for _, release := range []*catalog.Release{e.Build.Serving, e.Build.Next} {
			if release != nil {
				keep = append(keep, release.Artifact)
			}
		}
	}
	// The pools are read second, so a release that has just been replaced is in one or the other.
	active, err := s.Store.PoolsInUse(ctx)
	if err != nil {
		return err
	}
	for _, entry := range active {
		if pool.IsImage(entry.Function) {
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

// spares returns the task that keeps the configured number of spare pods, or nil if the backend has none.
func (s *scheduler) spares() func(context.Context) error {
	spares, ok := s.Launcher.Backend.(backend.SpareKeeper)
	if !ok {
		return nil
	}
	return func(ctx context.Context) error { return spares.KeepSpares(ctx, s.Spares) }
}

// eachPool visits every pool, even after a visit has failed, and joins the errors.
func eachPool(pools []store.PoolEntry, visit func(store.PoolEntry) error) error {
	var errs []error
	for _, p := range pools {
		if err := visit(p); err != nil {
			errs = append(errs, fmt.Errorf("pool %s of %s: %w", p.ID, p.Function, err))
		}
	}
	return errors.Join(errs...)
}
