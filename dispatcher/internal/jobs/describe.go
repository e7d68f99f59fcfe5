package jobs

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/catalog"
	"github.com/fnfleet/fnfleet/internal/pool"
	"github.com/fnfleet/fnfleet/internal/resolve"
	"github.com/fnfleet/fnfleet/internal/store"
)

// describeWait bounds a listing's wait for registries. A function whose image is not known by then has no pool.
const describeWait = 3 * time.Second

func (s *Service) describe(ctx context.Context, entries ...*catalog.Entry) ([]*fnfleetv1.Function, error) {
	for _, entry := range entries {
		_, _ = s.cfg.Resolver.Peek(ctx, entry) // starts all lookups at once
	}
	waiting, cancel := context.WithTimeout(ctx, describeWait)
	defer cancel()

	functions := make([]*fnfleetv1.Function, len(entries))
	for i, entry := range entries {
		f, err := functionOf(entry)
		if err != nil {
			return nil, err
		}
		if entry.Function.Spec.IsProfile() {
			f.StartError = s.cannotWarmUp(ctx, entry)
		} else if p, err := s.cfg.Resolver.Pool(waiting, entry); err == nil {
			f.Pool, f.Image = p.ID, p.Spec.Image()
		} else {
			f.StartError = resolve.Cause(err)
		}
		functions[i] = f
	}
	return functions, s.addLoad(ctx, functions)
}

// cannotWarmUp says why a profile's image has no pod, if that is known already.
func (s *Service) cannotWarmUp(ctx context.Context, profile *catalog.Entry) *fnfleetv1.Error {
	if profile.Function.Spec.Pods.WarmUp == "" || s.cfg.Resolver.Site == nil {
		return nil
	}
	_, err := s.cfg.Resolver.Peek(ctx, profile.WarmUp())
	return resolve.Cause(err)
}

// describeImages lists the pools of undeclared images that have pods or jobs.
func (s *Service) describeImages(ctx context.Context) ([]*fnfleetv1.Function, error) {
	awake, err := s.cfg.Store.Awake(ctx)
	if err != nil {
		return nil, unavailable(ctx, err)
	}
	var functions []*fnfleetv1.Function
	for _, entry := range awake {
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
	return functions, s.addLoad(ctx, functions)
}

func functionOf(entry *catalog.Entry) (*fnfleetv1.Function, error) {
	manifest, err := json.Marshal(entry.Function)
	if err != nil {
		return nil, status.Errorf(codes.Internal, "encode function %q: %v", entry.Function.Name, err)
	}
	return &fnfleetv1.Function{Name: entry.Function.Name, Source: entry.Source, Manifest: string(manifest), Build: entry.Progress()}, nil
}

// addLoad fills in what the registry knows of each function that has a pool.
func (s *Service) addLoad(ctx context.Context, functions []*fnfleetv1.Function) error {
	functions = slices.DeleteFunc(slices.Clone(functions), func(f *fnfleetv1.Function) bool { return f.GetPool() == "" })
	pools := make([]store.Entry, len(functions))
	for i, f := range functions {
		pools[i] = store.Entry{ID: f.GetPool()}
	}
	statuses, err := s.cfg.Store.Statuses(ctx, pools)
	if err != nil {
		return unavailable(ctx, err)
	}
	for i, f := range functions {
		f.Queued, f.Running, f.ReadyPods, f.StartError = statuses[i].Queued, statuses[i].Running, statuses[i].ReadyPods(), statuses[i].StartError
		f.Unresponsive = statuses[i].Unresponsive()
	}
	return nil
}
