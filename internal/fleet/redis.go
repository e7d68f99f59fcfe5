package fleet

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/redisconn"
	"github.com/fnfleet/fnfleet/internal/seal"
	"github.com/fnfleet/fnfleet/internal/store"
	"github.com/fnfleet/fnfleet/worker"
)

// maxConfirming bounds the calls that wait for a master's replicas at once.
const maxConfirming = 128

// embeddedClient is that of a Redis which no option names.
type embeddedClient struct {
	redis.UniversalClient
	cfg *redisconn.Config
}

func connect(ctx context.Context, o *Options) (rdb redis.UniversalClient, disconnect func(), err error) {
	if o.Redis != nil {
		rdb, err = redisconn.Await(ctx, o.Redis.Connect)
		return rdb, func() { _ = rdb.Close() }, err
	}

	embedded, err := redisconn.Embed()
	if err != nil {
		return nil, nil, err
	}
	cfg, err := redisconn.Parse(embedded.URL())
	if err == nil {
		rdb, err = cfg.Connect(ctx)
	}
	if err != nil {
		embedded.Close()
		return nil, nil, err
	}
	return embeddedClient{rdb, cfg}, func() {
		_ = rdb.Close()
		embedded.Close()
	}, nil
}

func (p *process) openStore(ctx context.Context, keys *seal.Ring) {
	cfg := store.Config{Fleet: p.Name, LeaseTTL: p.LeaseTTL, MaxPools: p.MaxPools, Keys: keys, Member: p.member, OnEnding: p.meter.JobEnded}
	if p.Redis != nil {
		for _, risk := range redisconn.Risks(ctx, p.rdb) {
			p.Log.Warn(risk)
		}
		p.chores = append(p.chores, p.Redis.Watch(ctx, p.rdb, p.Log))
		if cfg.Replicas = p.Redis.Replicas; cfg.Replicas > 0 {
			cfg.Confirming = p.Redis.ForBlocking(maxConfirming, store.ReplicaWait)
			p.atExit(func() { _ = cfg.Confirming.Close() })
		}
	}
	p.store = store.New(p.rdb, cfg)
}

func (p *process) redisFaults(ctx context.Context) []string {
	if p.Redis == nil {
		return nil
	}
	return p.Redis.Faults(ctx, p.rdb)
}

func (p *process) waitingClient() redis.UniversalClient {
	cfg := p.Redis
	if embedded, ok := p.rdb.(embeddedClient); ok {
		cfg = embedded.cfg
	}
	return cfg.ForBlocking(worker.MaxWaiting, store.MaxTakeWait)
}
