// Package redisconn connects to Redis, or embeds one for development.
package redisconn

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const connectTimeout = 5 * time.Second

// Config says how to reach Redis.
type Config = redis.Options

// Parse reads a Redis URL. Its errors repeat no part of the URL. The libraries' errors do, and a
// password with a character such as '/' in it ends up in any part.
func Parse(rawURL string) (*redis.Options, error) {
	opts, err := redis.ParseURL(rawURL)
	// What comes before a '#' in a password could pass for the port.
	if err == nil && !strings.Contains(rawURL, "#") {
		return opts, nil
	}
	if base, query, ok := strings.Cut(rawURL, "?"); ok && !strings.Contains(query, "@") {
		if _, err := Parse(base); err == nil {
			return nil, errors.New("not a Redis URL: an option after '?' is unknown or has a bad value; correct or remove it")
		}
	}
	return nil, errors.New("not a Redis URL; write it as redis://[USER:PASSWORD@]HOST:PORT[/DB], and percent-encode any of / ? # % in the password")
}

// Connect returns a client of a Redis that has answered.
func Connect(ctx context.Context, opts *redis.Options) (*redis.Client, error) {
	opts.ContextTimeoutEnabled = true
	// Under RESP3 the client looks for push messages around every command, at a system call each time.
	opts.Protocol = 2
	// Commands are retried already; retried dials on top would hold each caller for seconds of an outage.
	opts.DialerRetries = 1
	rdb := redis.NewClient(opts)

	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := rdb.Ping(ctx).Err(); err != nil {
		_ = rdb.Close()
		return nil, fmt.Errorf("cannot reach Redis at %s: %w", opts.Addr, err)
	}
	return rdb, nil
}

// EvictionPolicy returns the policy by which Redis drops keys, or "" if it drops none or does not say.
func EvictionPolicy(ctx context.Context, rdb *redis.Client) string {
	if policy := rdb.InfoMap(ctx, "memory").Item("Memory", "maxmemory_policy"); policy != "noeviction" {
		return policy
	}
	return ""
}

// ForBlocking returns another client of rdb's server, for up to n commands at once that block for up to
// wait. On rdb itself they would keep every other command from a connection.
func ForBlocking(rdb *redis.Client, n int, wait time.Duration) *redis.Client {
	opts := *rdb.Options()
	opts.PoolSize, opts.MaxConcurrentDials, opts.MaxActiveConns, opts.MinIdleConns = n, n, 0, 0
	opts.ReadTimeout = wait + connectTimeout
	opts.PushNotificationProcessor = nil // each client needs its own
	return redis.NewClient(&opts)
}

// LogTo sends the client library's messages to log, for debugging. They repeat errors that callers get.
func LogTo(log *slog.Logger) { redis.SetLogger(debugLog{log}) }

type debugLog struct{ log *slog.Logger }

func (l debugLog) Printf(ctx context.Context, format string, args ...any) {
	l.log.DebugContext(ctx, "redis", "message", fmt.Sprintf(format, args...))
}
