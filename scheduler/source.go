package scheduler

import (
	"context"
	"errors"
	"time"

	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
)

// keepArtifact is how long code that nothing names is kept: an upload waits for its definition, and a source for its build.
const keepArtifact = 30 * time.Minute

// refill starts the pods that generic pools lack.
func (s *scheduler) refill(ctx context.Context, functions *catalog.Snapshot) (err error) {
	pools, _ := s.Resolver.Generic(ctx, functions)
	for _, p := range pools {
		err = errors.Join(err, s.Launcher.Grow(ctx, p, store.Warm))
	}
	return err
}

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
