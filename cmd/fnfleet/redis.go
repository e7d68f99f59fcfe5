package main

import (
	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/internal/fleet"
	"github.com/fnfleet/fnfleet/internal/redisconn"
)

const defaultRedis = "redis://127.0.0.1:6379"

type redisFlags struct{ url string }

func (r *role) redisFlags() []cli.Flag {
	return []cli.Flag{
		textFlag("redis", &r.redis.url, "the `URL` of Redis"),
		durationFlag("redis-wait", &r.RedisWait, 0, "wait for this `DURATION` at start for Redis to answer"),
	}
}

func (r *role) resolveRedis() (err error) {
	redisconn.LogTo(r.Log)
	if r.redis.url == "" && r.Roles == fleet.AllRoles {
		return nil
	}
	if r.Redis, err = redisconn.Parse(r.redis.url); err != nil {
		return usagef("--redis is %w", err)
	}
	return nil
}
