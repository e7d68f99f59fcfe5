package jobs

import (
	"context"
	"errors"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/server/access"
)

// Pause implements [fnfleetv1.JobsServer].
func (s *Service) Pause(ctx context.Context, req *fnfleetv1.PauseRequest) (*fnfleetv1.PauseResponse, error) {
	name, err := s.nameToPause(ctx, req.GetFunction())
	if err != nil {
		return nil, err
	}
	caller := access.From(ctx).Name
	pause, err := s.cfg.Store.Pause(ctx, name, caller)
	if errors.Is(err, store.ErrTooManyPaused) {
		return nil, problem.Errorf(problem.ResourceExhausted, "%v", err).WithFix("resume some, or raise --max-pools")
	} else if err != nil {
		return nil, storeError(ctx, err)
	}
	s.cfg.Log.Info("function paused", "function", name, "caller", caller)
	return &fnfleetv1.PauseResponse{Function: name, Pause: pause}, nil
}

// Resume implements [fnfleetv1.JobsServer].
func (s *Service) Resume(ctx context.Context, req *fnfleetv1.ResumeRequest) (*fnfleetv1.ResumeResponse, error) {
	name, err := s.nameToPause(ctx, req.GetFunction())
	if err != nil {
		return nil, err
	}
	if err := s.cfg.Store.Resume(ctx, name); err != nil {
		return nil, storeError(ctx, err)
	}
	s.cfg.Log.Info("function resumed", "function", name, "caller", access.From(ctx).Name)
	return &fnfleetv1.ResumeResponse{Function: name}, nil
}

// nameToPause returns the name that a function's jobs have, if the caller may pause it. An image must have had
// a job, so that a misspelt name is an error and does not seem to be paused.
func (s *Service) nameToPause(ctx context.Context, given string) (string, error) {
	if err := mayAdminister(ctx); err != nil {
		return "", err
	}
	if given == "" || len(given) > maxNameLength {
		return "", problem.Errorf(problem.InvalidArgument, "no function is named, or the name is too long").
			WithFix("give a function's name or an image reference")
	}
	functions, err := s.cfg.Catalog.Refresh(ctx)
	if err != nil {
		return "", storeError(ctx, err)
	}
	pauses, err := s.cfg.Store.Pauses(ctx)
	if err != nil {
		return "", storeError(ctx, err)
	}

	names := []string{given, s.functionName(ctx, given)}
	if ref, err := image.Parse(given); err == nil {
		names = append(names, s.cfg.Resolver.Names.Qualify(ref).String())
	}
	for _, name := range names {
		if !access.From(ctx).MayUse(name) || pool.IsGeneric(name) {
			continue
		}
		entry := functions.ByName(name)
		if entry != nil && entry.Function.Spec.IsProfile() && pauses[name] == nil {
			return "", problem.Errorf(problem.FailedPrecondition, "function %s is a profile, and has no jobs of its own", name).
				WithFix("pause its images by their names in fnfleet functions")
		}
		if pools, err := s.cfg.Store.Pools(ctx, name); err != nil {
			return "", storeError(ctx, err)
		} else if entry != nil || pauses[name] != nil || len(pools) > 0 {
			return name, nil
		}
	}
	if err := mayUse(ctx, given); err != nil {
		return "", err
	}
	return "", unknownFunction(given)
}
