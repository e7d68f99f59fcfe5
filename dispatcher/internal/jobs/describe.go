package jobs

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/server/access"
)

// describeWait bounds a listing's wait for registries. A function whose image is not known by then has no pool.
const describeWait = 3 * time.Second

// ListFunctions implements [fnfleetv1.JobsServer].
func (s *Service) ListFunctions(ctx context.Context, req *fnfleetv1.ListFunctionsRequest) (*fnfleetv1.ListFunctionsResponse, error) {
	snapshot, err := s.cfg.Catalog.Refresh(ctx)
	if err != nil {
		return nil, unavailable(ctx, err)
	}
	wanted := s.selection(ctx, req.GetFunction())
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
		return nil, unavailable(ctx, err)
	}
	return resp, nil
}

// withoutValues hides the values of a definition's variables, which often are secrets.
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
	hidden, _ := json.Marshal(&f) // it has just been decoded
	return string(hidden)
}

// selection picks the caller's functions or, unless filter is empty, the one of them that it names.
func (s *Service) selection(ctx context.Context, filter string) func(function string) bool {
	caller, only := access.From(ctx), s.functionOf(ctx, filter)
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
	limits := entry.Limits()
	return &fnfleetv1.Function{
		Name: entry.Function.Name, Source: entry.Source, Manifest: string(manifest), Build: entry.Progress(),
		Protocol: string(entry.Function.Spec.Protocol), MaxPods: limits.MaxPods, Concurrency: limits.Concurrency,
	}, nil
}
