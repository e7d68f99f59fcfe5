package jobs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/function/definition"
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
	q, err := s.query(ctx, &fnfleetv1.JobFilter{
		Function: &req.Function, State: req.GetState(), Reason: &req.Reason, Key: &req.Key,
		Labels: req.GetLabels(), Since: req.GetSince(), Until: req.GetUntil(),
	})
	if err = cmp.Or(err, checkPageSize(req.GetPageSize())); err != nil {
		return nil, err
	}
	q.Cursor, q.Limit = req.GetPageToken(), min(cmp.Or(int(req.GetPageSize()), defaultPageSize), maxPageSize)
	jobs, next, err := s.cfg.Store.List(ctx, q, access.From(ctx).MayUse)
	if err != nil {
		return nil, pageError(ctx, err)
	}
	for i, job := range jobs {
		jobs[i] = shown(ctx, job)
	}
	return &fnfleetv1.ListResponse{Jobs: jobs, NextPageToken: next}, nil
}

// query checks a filter, and narrows it to the owner whose jobs the caller may see.
func (s *Service) query(ctx context.Context, filter *fnfleetv1.JobFilter) (store.Query, error) {
	if err := checkFilter(filter); err != nil {
		return store.Query{}, err
	}
	q := store.Query{
		Function: s.functionName(ctx, filter.GetFunction()), State: filter.GetState(), Reason: filter.GetReason(),
		Key: filter.GetKey(), Labels: filter.GetLabels(), Since: filter.GetSince(), Until: filter.GetUntil(),
	}
	if caller := access.From(ctx); !caller.SeesAll() {
		q.Owner = caller.Name
	}
	return q, nil
}

func checkFilter(filter *fnfleetv1.JobFilter) error {
	_, known := fnfleetv1.JobState_name[int32(filter.GetState())]
	switch since, until := filter.GetSince(), filter.GetUntil(); {
	case !known:
		return problem.Errorf(problem.InvalidArgument, "the state is %d", filter.GetState()).WithFix("use queued, running, succeeded, failed or cancelled")
	case filter.GetReason() != "" && !slices.Contains(view.EndReasons, filter.GetReason()):
		return problem.Errorf(problem.InvalidArgument, "no job ends with the reason %.80q", filter.GetReason()).
			WithFix("use one of %s", strings.Join(view.EndReasons, ", "))
	case since != nil && !since.IsValid(), until != nil && !until.IsValid():
		return problem.Errorf(problem.InvalidArgument, "since or until is not a time").WithFix("give one such as 2030-01-02T15:04:05Z")
	case since != nil && until != nil && !since.AsTime().Before(until.AsTime()):
		return problem.Errorf(problem.InvalidArgument, "since is %s, which is not before until, %s",
			since.AsTime().Format(time.RFC3339), until.AsTime().Format(time.RFC3339)).
			WithFix("make since the earlier time, as with since 2h and until 1h")
	}
	return cmp.Or(definition.CheckKey(filter.GetKey()), definition.CheckLabels(filter.GetLabels()))
}

func checkPageSize(size int32) error {
	if size < 0 {
		return problem.Errorf(problem.InvalidArgument, "the page size is negative").WithFix("give one such as 100")
	}
	return nil
}

// pageError is [storeError] for a call that takes a page token.
func pageError(ctx context.Context, err error) error {
	if errors.Is(err, store.ErrBadCursor) {
		return problem.Errorf(problem.InvalidArgument, "the page token is malformed, or is that of another request").
			WithFix("pass the one from the previous page unchanged, with the same filter")
	}
	return storeError(ctx, err)
}

// ListPods implements [fnfleetv1.JobsServer].
func (s *Service) ListPods(ctx context.Context, req *fnfleetv1.ListPodsRequest) (*fnfleetv1.ListPodsResponse, error) {
	if err := mayWatchFleet(ctx); err != nil {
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
	if err := mayWatchFleet(ctx); err != nil {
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
	return &fnfleetv1.GetServerResponse{
		Version: version.Get(), Fleet: s.cfg.Fleet, Caller: caller.Name, Administrator: caller.Admin, Role: caller.Role(),
	}, nil
}
