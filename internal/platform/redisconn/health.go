package redisconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// watchEvery is how often [Monitor.Watch] checks, and how long it waits for an answer.
const watchEvery = 2 * time.Second

// inspect returns the distinct warnings that check finds in the INFO of each server.
func inspect(ctx context.Context, rdb redis.UniversalClient, check func(*redis.InfoCmd) []string) ([]string, error) {
	answers, err := Ask(ctx, rdb, func(ctx context.Context, server redis.UniversalClient) ([]string, error) {
		info := server.InfoMap(ctx, "memory", "persistence", "replication")
		return check(info), info.Err()
	})
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(answers...)))), err
}

// evictionPolicy returns "" for a server that never evicts. A policy is not active while maxmemory is 0. Some managed
// servers leave maxmemory out of INFO, and have a limit all the same.
func evictionPolicy(info *redis.InfoCmd) (policy string, active bool) {
	if policy = info.Item("Memory", "maxmemory_policy"); policy == "" || policy == "noeviction" {
		return "", false
	}
	return policy, info.Item("Memory", "maxmemory") != "0"
}

// Risks returns a warning for each setting of Redis that works today, but can lose or refuse jobs later.
func Risks(ctx context.Context, rdb redis.UniversalClient) []string {
	risks, err := inspect(ctx, rdb, func(info *redis.InfoCmd) (risks []string) {
		if policy, active := evictionPolicy(info); policy != "" && !active {
			risks = append(risks, "Redis has the maxmemory-policy "+policy+
				", so jobs will be refused if it is given a maxmemory; set it to noeviction")
		}
		if info.Item("Persistence", "aof_enabled") == "0" {
			risks = append(risks, "Redis keeps no append-only file, so a restart loses every job since its last snapshot, if it takes any; "+
				"set appendonly to yes")
		}
		return risks
	})
	if err != nil {
		return []string{fmt.Sprintf("cannot check Redis's eviction policy and persistence: %v; allow its user +info", err)}
	}
	return risks
}

// Health says why Redis takes no new job at present, as far as it tells.
type Health struct {
	Faults []string
	// Eviction is the one among Faults that says that Redis may evict keys, or "".
	Eviction string
	// MaxMemory is the lowest maxmemory among the masters as of Redis's last answer, or 0 if none has a limit.
	MaxMemory int64
}

// Monitor follows the health of a Redis. It asks only for INFO, as managed servers have no CONFIG command.
type Monitor struct {
	cfg       *Config
	rdb       redis.UniversalClient
	eviction  atomic.Pointer[string]
	maxMemory atomic.Int64
}

// NewMonitor returns a monitor that has not checked Redis yet.
func (c *Config) NewMonitor(rdb redis.UniversalClient) *Monitor {
	m := &Monitor{cfg: c, rdb: rdb}
	m.eviction.Store(new(""))
	return m
}

// Eviction returns [Health.Eviction] as of Redis's last answer, from memory.
func (m *Monitor) Eviction() string { return *m.eviction.Load() }

// Check asks Redis.
func (m *Monitor) Check(ctx context.Context) Health {
	var ( // a cluster's nodes are asked concurrently
		eviction  atomic.Pointer[string]
		mu        sync.Mutex
		maxMemory int64
	)
	eviction.Store(new(""))
	faults, err := inspect(ctx, m.rdb, func(info *redis.InfoCmd) (faults []string) {
		number := func(section, name string) int64 {
			n, _ := strconv.ParseInt(info.Item(section, name), 10, 64) // absent means 0
			return n
		}
		if role := info.Item("Replication", "role"); role == "slave" && m.cfg.Kind == Single {
			return []string{"Redis is a replica, and takes no writes; give --redis its master, or its sentinels with redis+sentinel://"}
		} else if role == "slave" {
			return nil
		}
		if limit := number("Memory", "maxmemory"); limit > 0 {
			mu.Lock()
			maxMemory = min(cmp.Or(maxMemory, limit), limit)
			mu.Unlock()
		}
		used := number("Memory", "used_memory") - number("Memory", "mem_not_counted_for_evict")
		if policy, active := evictionPolicy(info); active {
			fault := "Redis has the maxmemory-policy " + policy + " and would drop jobs when it is full, so new jobs are refused; " +
				"set its maxmemory-policy to noeviction"
			faults = append(faults, fault)
			eviction.Store(&fault)
		} else if limit := number("Memory", "maxmemory"); limit > 0 && used >= limit {
			faults = append(faults, "Redis is full, so new jobs are refused; raise its maxmemory, or shorten spec.keep or --result-ttl")
		}
		if n := number("Replication", "connected_slaves"); n < int64(m.cfg.Replicas) && info.Err() == nil {
			faults = append(faults, fmt.Sprintf("Redis has %d replicas and submissions wait for %d, so they fail; "+
				"add replicas, or lower --redis-replicas", n, m.cfg.Replicas))
		}
		return faults
	})
	if redis.IsPermissionError(err) {
		fault := "Redis does not let the fleet see whether it would drop jobs when it is full, so new jobs are refused; give its user +info"
		faults, err = []string{fault}, nil
		eviction.Store(&fault)
	}
	if _, answered := errors.AsType[redis.Error](err); err == nil {
		m.eviction.Store(eviction.Load())
		m.maxMemory.Store(maxMemory)
	} else if !answered {
		return Health{Faults: []string{"Redis does not answer, so new jobs are refused and others wait"}, MaxMemory: m.maxMemory.Load()}
	}
	return Health{Faults: faults, Eviction: *eviction.Load(), MaxMemory: m.maxMemory.Load()}
}

// Watch logs each fault as it begins and as it ends. It checks once, and returns a loop that goes on checking.
func (m *Monitor) Watch(ctx context.Context, log *slog.Logger) func(context.Context) {
	var known []string
	logChanges := func(ctx context.Context) {
		bounded, cancel := context.WithTimeout(ctx, watchEvery)
		defer cancel()
		faults := m.Check(bounded).Faults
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
	logChanges(ctx)
	return func(ctx context.Context) {
		for ticks := time.Tick(watchEvery); ; {
			select {
			case <-ticks:
				logChanges(ctx)
			case <-ctx.Done():
				return
			}
		}
	}
}
