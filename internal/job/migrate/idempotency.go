package migrate

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/job/store"
)

// boundMargin keeps a job's record a little longer than its key. Until it is replaced, an old dispatcher extends a key at each repeat.
const boundMargin = 10 * time.Minute

var bindScript = poolScript("bind")

// bindJobs notes in each job's record how long an idempotency key names it, which the old formats did not.
func (m *migration) bindJobs(ctx context.Context) error {
	var seen atomic.Int64
	return m.scan(ctx, "fnfleet:"+m.Fleet+":key:*", func(keys []string) error {
		m.report("reading idempotency keys", "%d so far", seen.Add(int64(len(keys))))
		pipe := m.rdb.Pipeline()
		values, ttls := make([]*redis.StringCmd, len(keys)), make([]*redis.DurationCmd, len(keys))
		for i, key := range keys {
			values[i], ttls[i] = pipe.Get(ctx, key), pipe.PTTL(ctx, key)
		}
		_, _ = pipe.Exec(ctx) // each command holds its own error

		byPool := map[string][]any{}
		for i := range keys {
			value, err := values[i].Bytes()
			if errors.Is(err, redis.Nil) {
				continue // it has just expired
			} else if err = errors.Join(err, ttls[i].Err()); err != nil {
				return err
			}
			// A key that cannot be read names no job for a dispatcher either.
			if binding := (store.Binding{}); json.Unmarshal(value, &binding) == nil {
				id, _, _ := strings.Cut(binding.JobID, "-")
				byPool[id] = append(byPool[id], binding.JobID, (ttls[i].Val() + boundMargin).Microseconds())
			}
		}
		return eachPool(ctx, slices.Collect(maps.Keys(byPool)), func(ctx context.Context, id string) error {
			return m.onPool(ctx, bindScript, id, byPool[id]...).Err()
		})
	})
}
