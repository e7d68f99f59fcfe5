package jobs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/version"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
	"github.com/fnfleet/fnfleet/internal/server/access"
	"github.com/fnfleet/fnfleet/internal/telemetry/stats"
)

const (
	defaultPageSize = 100
	maxPageSize     = 1000
)

// List implements [fnfleetv1.JobsServer].
func (s *Service) List(ctx context.Context, req *fnfleetv1.ListRequest) (*fnfleetv1.ListResponse, error) {
	if _, known := fnfleetv1.JobState_name[int32(req.GetState())]; !known || req.GetPageSize() < 0 {
		return nil, problem.Errorf(problem.InvalidArgument, "the state is unknown or the page size is negative")
	}
	if req.GetReason() != "" && !slices.Contains(view.EndReasons, req.GetReason()) {
		return nil, problem.Errorf(problem.InvalidArgument, "no job ends with the reason %.80q", req.GetReason()).
			WithFix("use one of %s", strings.Join(view.EndReasons, ", "))
	}
	q := store.Query{
		Function: s.functionName(ctx, req.GetFunction()),
		State:    req.GetState(),
		Reason:   req.GetReason(),
		Cursor:   req.GetPageToken(),
		Limit:    min(cmp.Or(int(req.GetPageSize()), defaultPageSize), maxPageSize),
	}
	caller := access.From(ctx)
	if !caller.Admin {
		q.Owner = caller.Name
	}
	jobs, next, err := s.cfg.Store.List(ctx, q, caller.MayUse)
	if errors.Is(err, store.ErrBadCursor) {
		return nil, problem.Errorf(problem.InvalidArgument, "the page token is malformed").WithFix("pass the one from the previous page unchanged")
	}
	if err != nil {
		return nil, storeError(ctx, err)
	}
	return &fnfleetv1.ListResponse{Jobs: jobs, NextPageToken: next}, nil
}

// ListPods implements [fnfleetv1.JobsServer].
func (s *Service) ListPods(ctx context.Context, req *fnfleetv1.ListPodsRequest) (*fnfleetv1.ListPodsResponse, error) {
	if err := mayAdminister(ctx); err != nil {
		return nil, err
	}
	pods, err := s.cfg.Store.Pods(ctx, s.functionName(ctx, req.GetFunction()))
	if err != nil {
		return nil, storeError(ctx, err)
	}
	pods = slices.DeleteFunc(pods, func(pod *fnfleetv1.Pod) bool { return !access.From(ctx).MayUse(pod.GetFunction()) })
	if err := s.cfg.Store.AddLeases(ctx, pods); err != nil {
		return nil, storeError(ctx, err)
	}
	return &fnfleetv1.ListPodsResponse{Pods: pods}, nil
}

// functionName resolves a filter as it would a job's function. A name that matches none, such as a deleted one, stays as it is.
func (s *Service) functionName(ctx context.Context, filter string) string {
	if filter != "" {
		if entry, err := s.cfg.Resolver.Function(ctx, resolve.Job{Name: filter}); err == nil {
			return entry.Function.Name
		}
	}
	return filter
}

// GetStats implements [fnfleetv1.JobsServer].
func (s *Service) GetStats(ctx context.Context, req *fnfleetv1.GetStatsRequest) (*fnfleetv1.GetStatsResponse, error) {
	span := stats.Window
	if req.GetSteps() != nil {
		if err := checkDuration("stretch of steps", req.GetSteps()); err != nil {
			return nil, err
		}
		span = req.GetSteps().AsDuration()
	}
	// Generic pods are counted as they start, but are no function that anybody can call.
	selected := s.functionFilter(ctx, req.GetFunction())
	resp, err := s.cfg.Stats.Read(ctx, func(name string) bool { return selected(name) && !pool.IsGeneric(name) }, span)
	if err != nil {
		return nil, storeError(ctx, err)
	}
	return resp, nil
}

// ListMembers implements [fnfleetv1.JobsServer].
func (s *Service) ListMembers(ctx context.Context, _ *fnfleetv1.ListMembersRequest) (*fnfleetv1.ListMembersResponse, error) {
	if err := mayAdminister(ctx); err != nil {
		return nil, err
	}
	members, err := s.cfg.Members.List(ctx)
	if err != nil {
		return nil, storeError(ctx, err)
	}
	return &fnfleetv1.ListMembersResponse{Members: members}, nil
}

// GetServer implements [fnfleetv1.JobsServer].
func (s *Service) GetServer(ctx context.Context, _ *fnfleetv1.GetServerRequest) (*fnfleetv1.GetServerResponse, error) {
	caller := access.From(ctx)
	return &fnfleetv1.GetServerResponse{Version: version.Get(), Fleet: s.cfg.Fleet, Caller: caller.Name, Administrator: caller.Admin}, nil
}
