package store

import (
	"context"
	"fmt"
	"strings"

	"github.com/fnfleet/fnfleet/internal/notify"
)

// Each of these calls missed when notifications may have been lost. No callback may block.

// OnWork tells a worker of pools that may have a job for it, of pools whose first timer is now earlier,
// and of attempts that should stop.
func (s *Store) OnWork(ctx context.Context, ring, timer func(poolID string), stop func(token string), missed func()) (*notify.Listener, error) {
	handlers := notify.Handlers{s.fleetKey("work"): ring, s.fleetKey("timer"): timer, s.fleetKey("stop"): stop}
	if s.cfg.Keys.Shared() {
		handlers[s.fleetKey("keyed")] = func(string) {} // only to be counted
	}
	return notify.Listen(ctx, s.rdb, handlers, missed)
}

// Workers counts the workers that listen for work.
func (s *Store) Workers(ctx context.Context) (int64, error) {
	counts, err := s.rdb.PubSubNumSub(ctx, s.fleetKey("work")).Result()
	if err != nil {
		return 0, fmt.Errorf("count workers in Redis: %w", err)
	}
	return counts[s.fleetKey("work")], nil
}

// OnChange tells of pools in which a job has changed.
func (s *Store) OnChange(ctx context.Context, changed func(poolID string), missed func()) (*notify.Listener, error) {
	return notify.Listen(ctx, s.rdb, notify.Handlers{s.fleetKey("changes"): changed}, missed)
}

// OnEnd delivers the jobs that are sent to an inbox. A large output does not come with its job.
func (s *Store) OnEnd(ctx context.Context, inbox string, ended func(*Job), missed func()) (*notify.Listener, error) {
	deliver := func(message string) {
		job, err := s.decodeJob(newRecord(strings.Split(message, "<"+inbox+">")))
		if err != nil {
			missed() // reading the record reports the fault to whoever waits for it
			return
		}
		ended(job)
	}
	return notify.Listen(ctx, s.rdb, notify.Handlers{s.fleetKey("inbox:" + inbox): deliver}, missed)
}
