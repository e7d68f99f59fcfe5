// Package redisconn connects to Redis, or embeds one for development.
package redisconn

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"time"

	"github.com/redis/go-redis/v9"
)

const connectTimeout = 5 * time.Second

// Parse reads a Redis URL. Its errors never repeat the URL, which may hold a password.
func Parse(rawURL string) (*redis.Options, error) {
	opts, err := redis.ParseURL(rawURL)
	if err != nil {
		if withURL, ok := errors.AsType[*url.Error](err); ok {
			err = withURL.Err
		}
		return nil, fmt.Errorf("not a Redis URL (%w); write it as redis://[USER:PASSWORD@]HOST:PORT[/DB]", err)
	}
	return opts, nil
}

// Connect returns a client of a Redis that has answered.
func Connect(ctx context.Context, opts *redis.Options) (*redis.Client, error) {
	opts.ContextTimeoutEnabled = true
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

// LogTo sends the client library's messages to log, for debugging. They repeat errors that callers get.
func LogTo(log *slog.Logger) { redis.SetLogger(debugLog{log}) }

type debugLog struct{ log *slog.Logger }

func (l debugLog) Printf(ctx context.Context, format string, args ...any) {
	l.log.DebugContext(ctx, "redis", "message", fmt.Sprintf(format, args...))
}
