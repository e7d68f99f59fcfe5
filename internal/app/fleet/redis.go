package fleet

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/telemetry/member"
	"github.com/fnfleet/fnfleet/internal/telemetry/stats"
)

// maxConfirming bounds the calls that wait for a master's replicas at once.
const maxConfirming = 128

// passwordInSecret is the key of a Secret's data that holds Redis's password.
const passwordInSecret = "password"

// connect opens the process's Redis, or starts one inside it.
func (p *process) connect(ctx context.Context) (err error) {
	if p.redis = p.Redis; p.redis != nil {
		err = p.readRedisPassword(ctx)
	} else if p.embedded, err = embed(p.Options); err == nil {
		p.atExit(p.embedded.Close)
		p.redis, err = redisconn.Parse(p.embedded.URL())
	}
	if err != nil {
		return err
	}
	rdb, err := redisconn.Await(ctx, p.redis.Connect)
	if err != nil {
		return err
	}
	p.atExit(func() { _ = rdb.Close() })
	p.rdb, p.catalog, p.roll, p.book = rdb, catalog.New(rdb, p.Name), member.NewDirectory(rdb, p.Name), stats.New(rdb, p.Name)
	p.resolver.Catalog = p.catalog
	return nil
}

// readRedisPassword puts a first password into a Secret that has none. The manifests' Redis waits for that.
func (p *process) readRedisPassword(ctx context.Context) (err error) {
	namespace, name, inSecret := SecretName(p.RedisPasswordFile)
	if !inSecret || p.Redis.Password != "" {
		return nil // a file is read with the flags
	}
	secret, err := p.followSecret(ctx, namespace, name)
	if err == nil {
		err = secret.Fill(ctx, passwordInSecret, map[string][]byte{passwordInSecret: []byte(rand.Text())})
	}
	if err != nil {
		return fmt.Errorf("--redis-password-file %s: %w", p.RedisPasswordFile, err)
	}
	data, err := secret.Data()
	p.Redis.Password = string(data[passwordInSecret])
	return err
}

func (p *process) openStore(ctx context.Context, keys *seal.Keyring) {
	cfg := store.Config{Fleet: p.Name, LeaseTTL: p.LeaseTTL, MaxPools: p.MaxPools, Keys: keys, Member: p.member, OnCompletion: p.meter.JobEnded}
	if p.Redis != nil {
		for _, risk := range redisconn.Risks(ctx, p.rdb) {
			p.Log.Warn(risk)
		}
		p.monitor = p.Redis.NewMonitor(p.rdb)
		p.chores = append(p.chores, p.monitor.Watch(ctx, p.Log))
		if cfg.Replicas = p.Redis.Replicas; cfg.Replicas > 0 {
			cfg.Confirming = p.Redis.ForBlocking(maxConfirming, store.ReplicaWait)
			p.atExit(func() { _ = cfg.Confirming.Close() })
		}
	}
	p.store = store.New(p.rdb, cfg)
}

func (p *process) redisHealth(ctx context.Context) redisconn.Health {
	if p.embedded == nil {
		return p.monitor.Check(ctx)
	}
	if err := p.embedded.SaveError(); err != nil {
		return redisconn.Health{Faults: []string{fmt.Sprintf("jobs and functions cannot be saved: %v; make room in %s", err, p.DataDir)}}
	}
	return redisconn.Health{}
}

func (p *process) redisEviction() string {
	if p.embedded != nil {
		return ""
	}
	return p.monitor.Eviction()
}
