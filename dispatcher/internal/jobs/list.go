package jobs

import (
	"cmp"
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/resolve"
	"github.com/fnfleet/fnfleet/internal/store"
)

const (
	defaultPageSize = 100
	maxPageSize     = 1000
)

// List implements [fnfleetv1.JobsServer].
func (s *Service) List(ctx context.Context, req *fnfleetv1.ListRequest) (*fnfleetv1.ListResponse, error) {
	if _, known := fnfleetv1.JobState_name[int32(req.GetState())]; !known || req.GetPageSize() < 0 {
		return nil, status.Error(codes.InvalidArgument, "the state is unknown or the page size is negative")
	}
	jobs, next, err := s.cfg.Store.List(ctx, store.Query{
		Function: s.functionOf(ctx, req.GetFunction()),
		State:    req.GetState(),
		Cursor:   req.GetPageToken(),
		Limit:    min(cmp.Or(int(req.GetPageSize()), defaultPageSize), maxPageSize),
	})
	if errors.Is(err, store.ErrBadCursor) {
		return nil, status.Error(codes.InvalidArgument, "the page token is malformed; pass the one from the previous page unchanged")
	}
	if err != nil {
		return nil, unavailable(ctx, err)
	}
	return &fnfleetv1.ListResponse{Jobs: jobs, NextPageToken: next}, nil
}

// ListPods implements [fnfleetv1.JobsServer].
func (s *Service) ListPods(ctx context.Context, req *fnfleetv1.ListPodsRequest) (*fnfleetv1.ListPodsResponse, error) {
	pods, err := s.cfg.Store.Pods(ctx, s.functionOf(ctx, req.GetFunction()))
	if err != nil {
		return nil, unavailable(ctx, err)
	}
	return &fnfleetv1.ListPodsResponse{Pods: pods}, nil
}

// functionOf lets a filter name a function as a job does. A deleted function keeps its name.
func (s *Service) functionOf(ctx context.Context, filter string) string {
	if filter != "" {
		if entry, err := s.cfg.Resolver.Function(ctx, resolve.Job{Name: filter}); err == nil {
			return entry.Function.Name
		}
	}
	return filter
}
