package roles

import (
	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/fleet"
	"github.com/fnfleet/fnfleet/internal/redisconn"
)

const defaultRedis = "redis://127.0.0.1:6379"

type redisFlags struct {
	url, certs string
	replicas   int
}

func (r *role) redisFlags() []cli.Flag {
	flags := []cli.Flag{
		cmdline.Text("redis", &r.redis.url, "the `URL` of Redis: redis://HOST:PORT, redis+sentinel://HOSTS/MASTER or redis+cluster://HOSTS, with rediss for TLS"),
		cmdline.Text("redis-tls", &r.redis.certs, "trust ca.crt in `DIR` for Redis, and present its tls.crt and tls.key"),
		cmdline.Duration("redis-wait", &r.RedisWait, 0, "wait for this `DURATION` at start for Redis to answer"),
	}
	if r.Roles.Dispatcher {
		flags = append(flags, cmdline.Number("redis-replicas", &r.redis.replicas, 0, 100, "the `NUMBER` of Redis's replicas that must have a job, and its outcome, before a caller is told"))
	}
	return flags
}

func (r *role) resolveRedis() (err error) {
	redisconn.LogTo(r.Log)
	if r.redis.url == "" && r.Roles == fleet.AllRoles {
		if r.redis.replicas > 0 {
			return cmdline.Usagef("--redis-replicas is %d, and the embedded Redis has none; name another with --redis", r.redis.replicas)
		}
		return nil
	}
	if r.Redis, err = redisconn.Parse(r.redis.url); err != nil {
		return cmdline.Usagef("--redis is %w", err)
	}
	switch r.Redis.CertsDir, r.Redis.Replicas = r.redis.certs, r.redis.replicas; {
	case r.redis.certs == "":
	case r.Redis.TLSConfig == nil:
		return cmdline.Usagef("--redis-tls is set, and --redis is plaintext; begin its URL with rediss")
	default:
		if _, err := r.Redis.TLS(r.Redis.Addr); err != nil {
			return cmdline.Usagef("--redis-tls: %w; name a folder with ca.crt, or tls.crt and tls.key, or all three", err)
		}
	}
	return nil
}
