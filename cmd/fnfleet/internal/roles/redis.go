package roles

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/app/fleet"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

const defaultRedis = "redis://127.0.0.1:6379"

type redisFlags struct {
	url, certs string
	replicas   int
}

func (r *role) redisFlags() []cli.Flag {
	flags := []cli.Flag{
		cmdline.Text("redis", &r.redis.url, "the `URL` of Redis: redis://HOST:PORT, redis+sentinel://HOSTS/MASTER or redis+cluster://HOSTS, with rediss for TLS"),
		cmdline.Text("redis-password-file", &r.RedisPasswordFile, "unless --redis has a password, use the one in `FILE` or secret:NAMESPACE/NAME"),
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
	if err := r.readRedisPassword(); err != nil {
		return err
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

// readRedisPassword leaves a Secret to the fleet. No error repeats the flag's value, which may be the password itself.
func (r *role) readRedisPassword() error {
	if inSecret, err := cmdline.CheckSecret("--redis-password-file", r.RedisPasswordFile); inSecret || r.RedisPasswordFile == "" || r.Redis.Password != "" {
		return err
	}
	file, err := os.ReadFile(r.RedisPasswordFile)
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		return cmdline.Usagef("--redis-password-file: %w; name a file that holds Redis's password", unreadable.Err)
	}
	text, _ := krm.Text(file)
	if r.Redis.Password = strings.TrimSpace(string(text)); r.Redis.Password == "" {
		return cmdline.Usagef("the file of --redis-password-file is empty; put Redis's password in it")
	}
	return nil
}
