package migrate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/queue"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

const (
	drainPoll = 100 * time.Millisecond
	// drainPause is how long old workers take nothing after the last poll of a migration that dies before its fence.
	drainPause = time.Minute
	// replicaWait is well within the client's timeout for a command.
	replicaWait = 500 * time.Millisecond
)

var (
	drainScript   = poolScript("drain")
	fenceScript   = poolScript("fence")
	convertScript = poolScript("convert")
	finishScript  = poolScript("finish")
)

func (m *migration) poolKey(id, name string) string {
	return "fnfleet:{" + m.Store.Queue(id) + "}:" + name
}

func (m *migration) onPool(ctx context.Context, script *redis.Script, id string, args ...any) *redis.Cmd {
	return script.Run(ctx, m.rdb, []string{m.poolKey(id, "pool")}, args...)
}

// drain keeps old workers from taking jobs, and waits until their calls have ended, the time is up or another role has fenced the fleet.
func (m *migration) drain(ctx context.Context) error {
	for began := time.Now(); ; {
		pools, err := m.onFleet(ctx, "active")
		if err != nil {
			return err
		}
		var calls atomic.Int64
		err = eachPool(ctx, pools, func(ctx context.Context, id string) error {
			n, err := m.onPool(ctx, drainScript, id, drainPause.Microseconds()).Int64()
			calls.Add(n)
			return err
		})
		if err != nil || calls.Load() == 0 || time.Since(began) >= m.Drain {
			return err
		}
		m.report("waiting for the last release's workers", "%d calls are running", calls.Load())
		if !sleep.For(ctx, drainPoll) {
			return ctx.Err()
		}
	}
}

// fence shuts old roles out of the fleet and all its pools. It returns how many jobs each pool has left to convert.
func (m *migration) fence(ctx context.Context) (map[string]int64, error) {
	var mu sync.Mutex
	jobs := map[string]int64{}
	fenceOne := func(ctx context.Context, id string) error {
		n, err := m.onPool(ctx, fenceScript, id).Int64()
		mu.Lock()
		defer mu.Unlock()
		jobs[id] = n
		return err
	}
	indexed, err := m.onFleet(ctx, "fence")
	if err == nil {
		err = eachPool(ctx, indexed, fenceOne)
	}
	if err != nil {
		return nil, err
	}
	// The index lacks a pool that has just retired, which old workers may still serve, and one whose entry a Cluster has lost.
	before, after, _ := strings.Cut(m.poolKey("*", "pool"), "*")
	return jobs, m.scan(ctx, before+"*"+after, func(keys []string) error {
		if len(indexed) > 0 {
			m.report("finding pools", "%d are in the index", len(indexed))
		}
		for i, key := range keys {
			keys[i] = key[len(before) : len(key)-len(after)]
		}
		return eachPool(ctx, keys, fenceOne)
	})
}

func (m *migration) convertPools(ctx context.Context, jobs map[string]int64) error {
	var jobsLeft, poolsLeft atomic.Int64
	for _, n := range jobs {
		jobsLeft.Add(n)
		poolsLeft.Add(1)
	}
	return eachPool(ctx, slices.Sorted(maps.Keys(jobs)), func(ctx context.Context, id string) error {
		defer poolsLeft.Add(-1)
		for left, more := jobs[id], true; more; {
			m.report("converting jobs", "%d are left, in %d pools", jobsLeft.Load(), poolsLeft.Load())
			answer, err := m.onPool(ctx, convertScript, id, m.Step, relayFor.Milliseconds()).Int64Slice()
			if err != nil {
				return err
			}
			jobsLeft.Add(answer[0] - left)
			left, more = answer[0], answer[1] == 1
		}
		if err := m.open(ctx, id); err != nil {
			return err
		}
		if err := m.noteWaiters(ctx, id); err != nil {
			return err
		}
		return m.finish(ctx, id)
	})
}

// open has the store define and index a converted pool, unless that has been done or the pool held nothing.
func (m *migration) open(ctx context.Context, id string) error {
	definition, err := m.rdb.HGet(ctx, m.poolKey(id, "migrating"), "definition").Bytes()
	if errors.Is(err, redis.Nil) {
		return nil
	} else if err != nil {
		return err
	}
	var p pool.Pool
	if err := json.Unmarshal(definition, &p); err != nil {
		return fmt.Errorf("decode its definition: %w", err)
	}
	if _, err := m.onFleet(ctx, "enter", id, p.Spec.Function); err != nil {
		return err
	}
	if err := m.moveCache(ctx, &p); err != nil {
		return err
	}
	return m.Store.Open(ctx, &p)
}

// finish deletes the last of a pool's old keys, and waits for the replicas. Otherwise a Cluster could lose a pool's conversion and
// keep the marker, which is on another server.
func (m *migration) finish(ctx context.Context, id string) error {
	key := m.poolKey(id, "pool")
	var answer *redis.Cmd
	if m.Replicas == 0 {
		answer = m.onPool(ctx, finishScript, id)
	}
	for replicas := 0; replicas < m.Replicas; {
		master, err := redisconn.MasterOf(ctx, m.rdb, key)
		if err != nil {
			return err
		}
		pipe := master.Pipeline()
		answer = finishScript.Eval(ctx, pipe, []string{key})
		wait := pipe.Do(ctx, "WAIT", m.Replicas, replicaWait.Milliseconds())
		if _, err := pipe.Exec(ctx); err != nil {
			return err
		}
		if replicas, _ = wait.Int(); replicas < m.Replicas {
			m.report("waiting for Redis's replicas", "%d of %d have the converted jobs", replicas, m.Replicas)
		}
	}
	switch inUse, err := answer.Int(); {
	case err != nil || inUse > 0:
		return err
	case inUse < 0:
		return errUndone
	}
	return queue.Unregister(ctx, m.rdb, m.Store.Queue(id))
}

// errUndone has the migration start over.
var errUndone = errors.New("a failover of Redis has undone some of its migration")
