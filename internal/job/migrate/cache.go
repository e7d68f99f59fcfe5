package migrate

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/job/pool"
)

var cacheSource = lua("cache")

// moveCache gives a pool's cached results to the one that takes its function's new jobs. That has another id, as format 3
// keeps the pools of a function in one Cluster slot.
func (m *migration) moveCache(ctx context.Context, old *pool.Pool) error {
	to := pool.New(old.Spec, old.Limits, old.Revision).ID
	entries, err := m.rdb.ZRangeWithScores(ctx, m.poolKey(old.ID, "cached"), 0, -1).Result()
	if err != nil || to == old.ID {
		return err
	}
	for some := range slices.Chunk(entries, 16) { // a result may be large
		pipe := m.rdb.Pipeline()
		keys, results, costs := make([]string, len(some)), make([]*redis.MapStringStringCmd, len(some)), make([]*redis.SliceCmd, len(some))
		for i, entry := range some {
			digest := entry.Member.(string)
			keys[i] = m.poolKey(old.ID, "cache:"+digest)
			results[i], costs[i] = pipe.HGetAll(ctx, keys[i]), pipe.HMGet(ctx, m.poolKey(old.ID, "cachedBytes"), digest)
		}
		if _, err := pipe.Exec(ctx); err != nil {
			return err
		}
		for i, entry := range some {
			args := []any{entry.Member, int64(entry.Score), costs[i].Val()[0]}
			for name, value := range results[i].Val() {
				args = append(args, name, value)
			}
			if len(results[i].Val()) > 0 && costs[i].Val()[0] != nil {
				pipe.Eval(ctx, cacheSource, []string{m.poolKey(to, "cached")}, args...)
			}
		}
		if _, err := pipe.Exec(ctx); err != nil {
			return err
		}
		if err := m.rdb.Del(ctx, keys...).Err(); err != nil {
			return err
		}
		m.report("moving cached results", "a function has %d", len(entries))
	}
	return nil
}
