package store

import (
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/platform/notify"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
)

// The On methods subscribe to the notifications that scripts publish. Each calls missed when some may have been lost.
// No callback may block.

// OnWork tells a worker of pools that may have a job for it, of pools whose first timer is now earlier,
// and of attempts that should stop.
func (s *Store) OnWork(ctx context.Context, work, timer func(poolID string), stop func(token string), missed func()) (*notify.Listener, error) {
	handlers := notify.Handlers{s.fleetKey("ready"): work, s.fleetKey("timers"): timer, s.fleetKey("stop"): stop}
	if s.cfg.Keys.Shared() {
		handlers[s.fleetKey("withKeys")] = func(string) {} // only to be counted
	}
	return notify.Listen(ctx, s.rdb, handlers, missed)
}

// Workers counts the workers that listen for work.
func (s *Store) Workers(ctx context.Context) (int64, error) {
	counts, err := s.listeners(ctx, "ready")
	return counts["ready"], err
}

// listeners counts those of some topics. In a cluster, each node knows only its own.
func (s *Store) listeners(ctx context.Context, topics ...string) (map[string]int64, error) {
	var channels []string
	for _, topic := range topics {
		channels = append(channels, s.fleetKey(topic))
	}
	answers, err := redisconn.Ask(ctx, s.rdb, func(ctx context.Context, server redis.UniversalClient) (map[string]int64, error) {
		return server.PubSubNumSub(ctx, channels...).Result()
	})
	if err != nil {
		return nil, fmt.Errorf("count workers in Redis: %w", err)
	}
	counts := map[string]int64{}
	for _, answer := range answers {
		for i, topic := range topics {
			counts[topic] += answer[channels[i]]
		}
	}
	return counts, nil
}

// OnChange tells of pools in which a job has changed.
func (s *Store) OnChange(ctx context.Context, changed func(poolID string), missed func()) (*notify.Listener, error) {
	return notify.Listen(ctx, s.rdb, notify.Handlers{s.fleetKey("changed"): changed}, missed)
}

// OnEnd delivers the jobs that are sent to an inbox. A large output does not come with its job.
func (s *Store) OnEnd(ctx context.Context, inbox string, ended func(*Job), missed func()) (*notify.Listener, error) {
	deliver := func(message string) {
		job, err := s.decodeJob(newRecord(strings.Split(message, "<"+inbox+">")))
		if err != nil {
			missed() // reading the record reports the fault to whoever waits for it
			return
		}
		job.Unconfirmed = s.cfg.Replicas > 0 || job.stopping
		job.IsWhole = job.HasOutput && !job.stopping
		ended(job)
	}
	return notify.Listen(ctx, s.rdb, notify.Handlers{s.fleetKey("inbox:" + inbox): deliver}, missed)
}
