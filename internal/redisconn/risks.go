package redisconn

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"
)

// Risks returns a warning for each setting by which Redis can lose jobs, as far as it tells them.
func (c *Config) Risks(ctx context.Context, rdb redis.UniversalClient) []string {
	answers, _ := Ask(ctx, rdb, func(ctx context.Context, server redis.UniversalClient) (risks []string, err error) {
		info := server.InfoMap(ctx)
		if policy := info.Item("Memory", "maxmemory_policy"); policy != "" && policy != "noeviction" {
			risks = append(risks, fmt.Sprintf("Redis has the maxmemory-policy %s, and may drop jobs when it is full; set it to noeviction", policy))
		}
		if info.Item("Persistence", "aof_enabled") == "0" {
			risks = append(risks, "Redis keeps no append-only file, so a restart loses every job since its last snapshot, if it takes any; set appendonly to yes")
		}
		if n, err := strconv.Atoi(info.Item("Replication", "connected_slaves")); err == nil && n < c.Replicas && info.Item("Replication", "role") == "master" {
			risks = append(risks, fmt.Sprintf("Redis has %d replicas and submissions wait for %d, so they fail; add replicas, or lower --redis-replicas", n, c.Replicas))
		}
		return risks, info.Err()
	})
	risks := slices.Concat(answers...)
	slices.Sort(risks)
	return slices.Compact(risks)
}
