package jobs

import (
	"context"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/version"
	"github.com/fnfleet/fnfleet/internal/server/access"
	"github.com/fnfleet/fnfleet/internal/telemetry/stats"
)

// GetStats implements [fnfleetv1.JobsServer].
func (s *Service) GetStats(ctx context.Context, req *fnfleetv1.GetStatsRequest) (*fnfleetv1.GetStatsResponse, error) {
	stretch := stats.Window
	if req.GetSteps() != nil {
		if err := checkDuration("stretch of steps", req.GetSteps()); err != nil {
			return nil, err
		}
		stretch = req.GetSteps().AsDuration()
	}
	// Generic pods are counted as they start, but are no function that anybody can call.
	selected := s.selection(ctx, req.GetFunction())
	resp, err := s.cfg.Stats.Read(ctx, func(name string) bool { return selected(name) && !pool.IsGeneric(name) }, stretch)
	if err != nil {
		return nil, unavailable(ctx, err)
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
		return nil, unavailable(ctx, err)
	}
	return &fnfleetv1.ListMembersResponse{Members: members}, nil
}

// GetServer implements [fnfleetv1.JobsServer].
func (s *Service) GetServer(ctx context.Context, _ *fnfleetv1.GetServerRequest) (*fnfleetv1.GetServerResponse, error) {
	caller := access.From(ctx)
	return &fnfleetv1.GetServerResponse{Version: version.Get(), Fleet: s.cfg.Fleet, Caller: caller.Name, Administrator: caller.Admin}, nil
}
