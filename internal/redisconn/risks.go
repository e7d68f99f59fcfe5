package redisconn

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// watchEvery is how often [Config.Watch] looks, and how long it waits for an answer.
const watchEvery = 2 * time.Second

// inspect gathers what judge says of each server's INFO.
func inspect(ctx context.Context, rdb redis.UniversalClient, judge func(*redis.InfoCmd) []string) ([]string, error) {
	answers, err := Ask(ctx, rdb, func(ctx context.Context, server redis.UniversalClient) ([]string, error) {
		info := server.InfoMap(ctx, "memory", "persistence", "replication")
		return judge(info), info.Err()
	})
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(answers...)))), err
}

// Risks returns a warning for each setting by which Redis can lose jobs.
func Risks(ctx context.Context, rdb redis.UniversalClient) []string {
	risks, err := inspect(ctx, rdb, func(info *redis.InfoCmd) (risks []string) {
		if policy := info.Item("Memory", "maxmemory_policy"); policy != "" && policy != "noeviction" {
			risks = append(risks, fmt.Sprintf("Redis has the maxmemory-policy %s, and may drop jobs when it is full; set it to noeviction", policy))
		}
		if info.Item("Persistence", "aof_enabled") == "0" {
			risks = append(risks, "Redis keeps no append-only file, so a restart loses every job since its last snapshot, if it takes any; set appendonly to yes")
		}
		return risks
	})
	if err != nil {
		return []string{fmt.Sprintf("cannot check Redis's eviction policy and persistence: %v; allow its user +info", err)}
	}
	return risks
}

// Faults says why Redis takes no new job at present, as far as it tells.
func (c *Config) Faults(ctx context.Context, rdb redis.UniversalClient) []string {
	faults, err := inspect(ctx, rdb, func(info *redis.InfoCmd) (faults []string) {
		number := func(section, name string) int64 {
			n, _ := strconv.ParseInt(info.Item(section, name), 10, 64) // absent means 0
			return n
		}
		if role := info.Item("Replication", "role"); role == "slave" && c.Kind == Single {
			return []string{"Redis is a replica, and takes no writes; give --redis its master, or its sentinels with redis+sentinel://"}
		} else if role != "master" {
			return nil
		}
		if most := number("Memory", "maxmemory"); most > 0 && number("Memory", "used_memory")-number("Memory", "mem_not_counted_for_evict") >= most {
			faults = append(faults, "Redis is full, so new jobs are refused; raise its maxmemory, or lower --result-ttl")
		}
		if n := number("Replication", "connected_slaves"); n < int64(c.Replicas) {
			faults = append(faults, fmt.Sprintf("Redis has %d replicas and submissions wait for %d, so they fail; add replicas, or lower --redis-replicas", n, c.Replicas))
		}
		return faults
	})
	if _, answered := errors.AsType[redis.Error](err); err != nil && !answered {
		return []string{"Redis does not answer, so new jobs are refused and others wait"}
	}
	return faults
}

// Watch logs each fault as it begins and as it ends. It looks once, and returns the work of going on.
func (c *Config) Watch(ctx context.Context, rdb redis.UniversalClient, log *slog.Logger) func(context.Context) {
	var known []string
	look := func(ctx context.Context) {
		bounded, cancel := context.WithTimeout(ctx, watchEvery)
		defer cancel()
		faults := c.Faults(bounded, rdb)
		if ctx.Err() != nil {
			return
		}
		for _, fault := range faults {
			if !slices.Contains(known, fault) {
				log.Warn(fault)
			}
		}
		if len(known) > 0 && len(faults) == 0 {
			log.Info("Redis is well again")
		}
		known = faults
	}
	look(ctx)
	return func(ctx context.Context) {
		for ticks := time.Tick(watchEvery); ; {
			select {
			case <-ticks:
				look(ctx)
			case <-ctx.Done():
				return
			}
		}
	}
}
