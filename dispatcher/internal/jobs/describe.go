package jobs

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
	"github.com/fnfleet/fnfleet/internal/server/access"
	"github.com/fnfleet/fnfleet/internal/telemetry/space"
)

// describeWait bounds a listing's wait for registries. A function whose image is not known by then has no pool.
const describeWait = 3 * time.Second

// ListFunctions implements [fnfleetv1.JobsServer].
func (s *Service) ListFunctions(ctx context.Context, req *fnfleetv1.ListFunctionsRequest) (*fnfleetv1.ListFunctionsResponse, error) {
	snapshot, err := s.cfg.Catalog.Refresh(ctx)
	if err != nil {
		return nil, storeError(ctx, err)
	}
	wanted := s.functionFilter(ctx, req.GetFunction())
	functions, err := s.describe(ctx, slices.DeleteFunc(snapshot.Entries(), func(e *catalog.Entry) bool { return !wanted(e.Function.Name) })...)
	if err == nil {
		functions, err = s.addLoad(ctx, functions, wanted)
	}
	if err != nil {
		return nil, err
	}
	hide := !req.GetOmitManifests() && s.lacksDevToken(ctx)
	for _, f := range functions {
		switch {
		case !access.From(ctx).Admin:
			f.Manifest, f.Source = "", "" // a definition may hold credentials
		case req.GetOmitManifests():
			f.Manifest = ""
		case hide:
			f.Manifest = withoutValues(f.GetManifest())
		}
	}
	health := s.cfg.RedisHealth(ctx)
	resp := &fnfleetv1.ListFunctionsResponse{Functions: functions, RedisFaults: health.Faults, RedisMayEvict: health.Eviction != ""}
	if access.From(ctx).Admin {
		resp.AccessFaults = s.cfg.AccessFaults()
	}
	if resp.Workers, err = s.cfg.Store.Workers(ctx); err == nil && s.cfg.Store.Keys().Shared() {
		resp.KeylessWorkers, err = s.workersLackingKey(ctx)
	}
	if err != nil {
		return nil, storeError(ctx, err)
	}
	return resp, nil
}

// withoutValues hides the values of a definition's variables, and its schedules' inputs, headers and callbacks, which often are secrets.
func withoutValues(manifest string) string {
	var f v1alpha1.Function
	if json.Unmarshal([]byte(manifest), &f) != nil {
		return "" // a function that only the store knows has none
	}
	lists := [][]v1alpha1.EnvVar{f.Spec.Env}
	if f.Spec.Build != nil {
		lists = append(lists, f.Spec.Build.Env)
	}
	for _, variables := range lists {
		for i := range variables {
			if variables[i].Value != "" {
				variables[i].Value = "(hidden)"
			}
		}
	}
	for i, s := range f.Spec.Schedules {
		if s.Input != "" {
			f.Spec.Schedules[i].Input = "(hidden)"
		}
		if s.Callback != "" {
			f.Spec.Schedules[i].Callback = "(hidden)"
		}
		if s.HTTP != nil {
			for name := range s.HTTP.Headers {
				s.HTTP.Headers[name] = "(hidden)"
			}
		}
	}
	hidden, _ := json.Marshal(&f) // it has just been decoded
	return string(hidden)
}

// functionFilter picks the caller's functions or, unless filter is empty, the one of them that it names.
func (s *Service) functionFilter(ctx context.Context, filter string) func(function string) bool {
	caller, only := access.From(ctx), s.functionName(ctx, filter)
	return func(function string) bool { return (only == "" || function == only) && caller.MayUse(function) }
}

func (s *Service) describe(ctx context.Context, entries ...*catalog.Entry) ([]*fnfleetv1.Function, error) {
	for _, entry := range entries {
		_, _ = s.cfg.Resolver.Peek(ctx, s.runnable(entry)) // starts all lookups at once
	}
	waiting, cancel := context.WithTimeout(ctx, describeWait)
	defer cancel()

	functions := make([]*fnfleetv1.Function, len(entries))
	for i, entry := range entries {
		f, err := functionOf(entry)
		if err != nil {
			return nil, err
		}
		if runs := s.runnable(entry); !runs.Function.Spec.IsProfile() {
			p, err := s.cfg.Resolver.Pool(waiting, runs)
			if f.StartError = resolve.Cause(err); err == nil && runs == entry {
				f.Pool, f.Image = p.ID, p.Spec.Image()
			}
		}
		functions[i] = f
	}
	return functions, nil
}

// runnable returns an entry itself or, for a profile, the image that it warms up.
func (s *Service) runnable(entry *catalog.Entry) *catalog.Entry {
	if spec := &entry.Function.Spec; spec.IsProfile() && spec.Pods.WarmUp != "" && s.cfg.Resolver.Backend != nil {
		return entry.WarmUp()
	}
	return entry
}

func functionOf(entry *catalog.Entry) (*fnfleetv1.Function, error) {
	manifest, err := json.Marshal(entry.Function)
	if err != nil {
		return nil, problem.Errorf(problem.Internal, "encode function %q: %v", entry.Function.Name, err)
	}
	inForce := entry.InForce()
	limits := inForce.Limits()
	return &fnfleetv1.Function{
		Name: entry.Function.Name, Source: entry.Source, Manifest: string(manifest), Build: entry.Progress(), Release: entry.Release(),
		Protocol: string(inForce.Function.Spec.Protocol), MaxPods: limits.MaxPods, Concurrency: limits.Concurrency,
	}, nil
}

// sourceDeleted is that of a function of which only a pause is left.
const sourceDeleted = "deleted"

// addLoad fills in what the store knows of defined functions. After them it lists the wanted ones that only the store
// knows: images that have pods or unfinished jobs or little space left, and whatever else is paused.
func (s *Service) addLoad(ctx context.Context, defined []*fnfleetv1.Function, wanted func(function string) bool) ([]*fnfleetv1.Function, error) {
	pools, spaces, err := space.Read(ctx, s.cfg.Store, wanted)
	if err != nil {
		return nil, storeError(ctx, err)
	}
	pauses, err := s.cfg.Store.Pauses(ctx)
	if err != nil {
		return nil, storeError(ctx, err)
	}
	images, err := s.describeImages(ctx, pools, spaces)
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

	for _, p := range pools {
		// Of a pool that is not in use, only the current one counts: it still knows why its last pod failed.
		if f := cmp.Or(byPool[p.ID], byName[p.Function]); f != nil && (p.InUse || f.GetPool() == p.ID) {
			addStatus(f, p.Status, f.GetPool() == p.ID || s.isFurtherPool(p.PoolEntry))
		}
	}
	for _, f := range functions {
		f.Space = spaces[f.GetName()]
	}
	return functions, nil
}

// isFurtherPool tells the pools that take a function's new jobs beside its own: a canary's, and a built-in function's for each
// tag that it stands in for.
func (s *Service) isFurtherPool(p store.PoolEntry) bool {
	functions := s.cfg.Catalog.Current()
	if entry := functions.ByName(p.Function); entry != nil && entry.Routing.Rollout != nil {
		return entry.Routing.Rollout.Canary.ID == p.ID
	}
	entry := functions.ByPool(p.ID)
	return entry != nil && !entry.HasRevisions()
}

func addStatus(f *fnfleetv1.Function, status store.Status, current bool) {
	if current {
		f.Queued, f.Running, f.ReadyPods = f.GetQueued()+status.Queued, f.GetRunning()+status.Running, f.GetReadyPods()+status.ReadyPods()
		f.StartError, f.Unresponsive = cmp.Or(status.StartError, f.GetStartError()), cmp.Or(status.Unresponsive(), f.GetUnresponsive())
	} else {
		f.SupersededQueued += status.Queued
		f.SupersededRunning += status.Running
	}
	f.Limited += status.Limited
	if f.Backlog += status.Backlog; status.BacklogAge > f.GetBacklogAge().AsDuration() {
		f.BacklogAge = durationpb.New(status.BacklogAge)
	}
}

// describeImages lists those of the pools that run an undeclared image, and are in use or short of space.
func (s *Service) describeImages(
	ctx context.Context, pools []space.Pool, spaces map[string]*fnfleetv1.Space,
) (functions []*fnfleetv1.Function, err error) {
	for _, entry := range pools {
		if !pool.IsImage(entry.Function) || !entry.InUse && view.SpaceWarning(spaces[entry.Function]) == "" {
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
