package jobs

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/types/known/durationpb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
)

// sourceDeleted is that of a function of which only a pause is left.
const sourceDeleted = "deleted"

// addLoad fills in what the store knows of defined functions. After them it lists the wanted ones that only the store
// knows: images that have pods or jobs, and whatever else is paused.
func (s *Service) addLoad(ctx context.Context, defined []*fnfleetv1.Function, wanted func(function string) bool) ([]*fnfleetv1.Function, error) {
	pools, err := s.cfg.Store.ActivePools(ctx)
	if err != nil {
		return nil, unavailable(ctx, err)
	}
	pauses, err := s.cfg.Store.Pauses(ctx)
	if err != nil {
		return nil, unavailable(ctx, err)
	}
	pools = slices.DeleteFunc(pools, func(e store.PoolEntry) bool { return !wanted(e.Function) })
	images, err := s.describeImages(ctx, pools)
	if err != nil {
		return nil, err
	}

	functions := slices.Concat(defined, images)
	byName, byPool := map[string]*fnfleetv1.Function{}, map[string]*fnfleetv1.Function{}
	for _, f := range functions {
		f.Pause, byName[f.GetName()], byPool[f.GetPool()] = pauses[f.GetName()], f, f
	}
	for _, name := range slices.Sorted(maps.Keys(pauses)) {
		if byName[name] == nil && wanted(name) {
			byName[name] = &fnfleetv1.Function{Name: name, Source: sourceDeleted, Pause: pauses[name]}
			if pool.IsImage(name) {
				byName[name].Source = catalog.SourceImage
			}
			functions = append(functions, byName[name])
		}
	}

	// A pool that sleeps still knows why its last pod failed.
	asleep := maps.Clone(byPool)
	delete(asleep, "")
	for _, e := range pools {
		delete(asleep, e.ID)
	}
	for id := range asleep {
		pools = append(pools, store.PoolEntry{ID: id})
	}
	statuses, err := s.cfg.Store.Statuses(ctx, pools)
	if err != nil {
		return nil, unavailable(ctx, err)
	}
	for i, e := range pools {
		if f := cmp.Or(byPool[e.ID], byName[e.Function]); f != nil {
			// A built-in function has a further pool for each tag that it stands in for.
			addStatus(f, statuses[i], f.GetPool() == e.ID || s.cfg.Catalog.Current().ByPool(e.ID) != nil)
		}
	}
	return functions, nil
}

func addStatus(f *fnfleetv1.Function, status store.Status, current bool) {
	if current {
		f.Queued, f.Running, f.ReadyPods = f.GetQueued()+status.Queued, f.GetRunning()+status.Running, f.GetReadyPods()+status.ReadyPods()
		f.StartError, f.Unresponsive = status.StartError, status.Unresponsive()
	} else {
		f.SupersededQueued += status.Queued
		f.SupersededRunning += status.Running
	}
	if f.Backlog += status.Backlog; status.BacklogAge > f.GetBacklogAge().AsDuration() {
		f.BacklogAge = durationpb.New(status.BacklogAge)
	}
}

// describeImages lists those of the pools that run an undeclared image.
func (s *Service) describeImages(ctx context.Context, pools []store.PoolEntry) (functions []*fnfleetv1.Function, err error) {
	for _, entry := range pools {
		if !pool.IsImage(entry.Function) {
			continue
		}
		p, err := s.cfg.Store.Pool(ctx, entry.ID)
		if err != nil {
			continue // it is being opened, or has retired
		}
		f, err := functionOf(s.cfg.Resolver.Image(s.cfg.Catalog.Current(), p.Spec.Function, p.Spec.Protocol))
		if err != nil {
			return nil, err
		}
		f.Pool, f.Image = p.ID, p.Spec.Image()
		functions = append(functions, f)
	}
	slices.SortFunc(functions, func(a, b *fnfleetv1.Function) int {
		return cmp.Or(cmp.Compare(a.GetName(), b.GetName()), cmp.Compare(a.GetPool(), b.GetPool()))
	})
	return functions, nil
}
