package fleet

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/redisconn"
	"github.com/fnfleet/fnfleet/internal/seal"
	"github.com/fnfleet/fnfleet/internal/store"
	"github.com/fnfleet/fnfleet/worker"
)

const connectPause = time.Second

func connect(ctx context.Context, o *Options) (rdb *redis.Client, disconnect func(), err error) {
	for began := time.Now(); o.Redis != nil; time.Sleep(connectPause) {
		if rdb, err = redisconn.Connect(ctx, o.Redis); err == nil {
			return rdb, func() { _ = rdb.Close() }, nil
		}
		if time.Since(began) >= o.RedisWait || ctx.Err() != nil {
			return nil, nil, fmt.Errorf("%w; start it, or correct --redis", err)
		}
		o.Log.Info("waiting for Redis", "error", err)
	}

	embedded, err := redisconn.Embed()
	if err != nil {
		return nil, nil, err
	}
	opts, err := redisconn.Parse(embedded.URL())
	if err == nil {
		rdb, err = redisconn.Connect(ctx, opts)
	}
	if err != nil {
		embedded.Close()
		return nil, nil, err
	}
	return rdb, func() {
		_ = rdb.Close()
		embedded.Close()
	}, nil
}

func (p *process) openStore(ctx context.Context, keys *seal.Ring) {
	p.store = store.New(p.rdb, store.Config{Fleet: p.Name, LeaseTTL: p.LeaseTTL, MaxPools: p.MaxPools, Keys: keys})
	if policy := redisconn.EvictionPolicy(ctx, p.rdb.(*redis.Client)); policy != "" {
		p.Log.Warn("Redis may drop jobs when it is full; set its maxmemory-policy to noeviction", "policy", policy)
	}
}

func (p *process) waitingClient() redis.UniversalClient {
	return redisconn.ForBlocking(p.rdb.(*redis.Client), worker.MaxWaiting, store.MaxTakeWait)
}
