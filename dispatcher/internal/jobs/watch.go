package jobs

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/notify"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/server/access"
)

// changes collects the pools that a watch should read.
type changes struct {
	wakeUp notify.Signal

	mu    sync.Mutex
	pools map[string]bool
	all   bool
}

func (c *changes) note(poolID string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pools[poolID] = true
	c.wakeUp.Notify()
}

func (c *changes) noteAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.all = true
	c.wakeUp.Notify()
}

func (c *changes) take() (pools map[string]bool, all bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	pools, all = c.pools, c.all
	c.pools, c.all = map[string]bool{}, false
	return pools, all
}

// Watch implements [fnfleetv1.JobsServer].
func (s *Service) Watch(req *fnfleetv1.WatchRequest, stream grpc.ServerStreamingServer[fnfleetv1.WatchResponse]) error {
	ctx := stream.Context()
	changed := &changes{wakeUp: notify.NewSignal(), pools: map[string]bool{}}
	listener, err := s.cfg.Store.OnChange(ctx, changed.note, changed.noteAll)
	if err != nil {
		return storeError(ctx, err)
	}
	defer listener.Close()
	feed, err := s.cfg.Store.NewFeed(ctx)
	if err != nil {
		return storeError(ctx, err)
	}
	if err := stream.SendHeader(nil); err != nil {
		return err
	}

	function := s.functionName(ctx, req.GetFunction())
	for ticks := time.Tick(s.cfg.Poll); ; {
		select {
		case <-ticks:
			changed.noteAll()
		case <-changed.wakeUp:
			if err := s.sendChanges(ctx, function, changed, feed, stream); err != nil {
				return storeError(ctx, err)
			}
		case <-s.stopping:
			return problem.Errorf(problem.Unavailable, "the dispatcher is stopping").WithFix("watch again")
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
}

func (s *Service) sendChanges(
	ctx context.Context, function string, changed *changes, feed *store.Feed, stream grpc.ServerStreamingServer[fnfleetv1.WatchResponse],
) error {
	caller := access.From(ctx)
	noted, all := changed.take()
	pools, err := s.cfg.Store.Pools(ctx, function)
	if err != nil {
		return err
	}
	for _, p := range pools {
		if !all && !noted[p.ID] || !caller.MayUse(p.Function) {
			continue
		}
		jobs, more, err := feed.Next(ctx, p.ID)
		if err != nil {
			return err
		}
		if more {
			changed.note(p.ID) // after the other pools have had their turn
		}
		for _, job := range jobs {
			if !caller.MaySee(job.GetOwner(), job.GetFunction()) {
				continue
			}
			if err := stream.Send(&fnfleetv1.WatchResponse{Job: shown(ctx, job)}); err != nil {
				return err
			}
		}
	}
	return nil
}
