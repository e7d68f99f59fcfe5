// Package redisconn connects to Redis, be it one server, a set under Sentinel or a Cluster, or embeds one for development.
// It explains why a connection fails, and watches the server's health. It knows nothing of the keys that the fleet stores.
package redisconn

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

const (
	connectTimeout = 5 * time.Second
	// askTimeout bounds a request to one node of a cluster, when another can answer it too.
	askTimeout = 500 * time.Millisecond
	// reloadSlotsEvery is how often a client that is in use asks a cluster who has which slots. A master that has gone silent sends
	// no redirection.
	reloadSlotsEvery = time.Second
	// blockingBuffer is small because connections that block are many, and mostly idle. A large payload bypasses it.
	blockingBuffer = 4 << 10
)

// NeedsRules is the fix for a user to whom Redis denies a command, a key or a channel.
const NeedsRules = "give its user the rules ~fnfleet:* ~asynq:* &fnfleet:* &asynq:* +@all -@dangerous +info"

var errCannotConnect = errors.New("cannot use Redis")

// Connect returns a client, once Redis has answered it.
func (c *Config) Connect(ctx context.Context) (redis.UniversalClient, error) {
	rdb := c.newClient(c.Options)
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	// Unlike a ping, this needs only the master of one slot, and proves that the user may use both key prefixes.
	err := rdb.Exists(ctx, "fnfleet:{probe}", "asynq:{probe}").Err()
	if _, answered := errors.AsType[redis.Error](err); c.Kind == Single && (err == nil || answered) {
		switch server := rdb.InfoMap(ctx, "server"); server.Item("Server", "redis_mode") + server.Item("Server", "server_mode") {
		case "cluster":
			err = errors.New("it is a node of a cluster, whose URL begins with redis+cluster://")
		case "sentinel":
			err = errors.New("it is a sentinel, whose URL is redis+sentinel://HOST:PORT/MASTER")
		}
	}
	if err != nil {
		_ = rdb.Close()
		return nil, problem.Errorf(problem.Unknown, "%w at %s: %w", errCannotConnect, strings.Join(c.Addrs, ","), err).
			WithFix("%s", c.fixFor(err))
	}
	return rdb, nil
}

// errorTexts is every error that is recognised by its text, because the library that makes it gives it no type.
var errorTexts = struct{ fromSentinels, certificateRequired string }{
	fromSentinels:       "sentinels",            // go-redis: the sentinels failed, not the master
	certificateRequired: "certificate required", // crypto/tls: the server's alert to a client with no certificate
}

// fixFor returns what to do about an error of [Config.Connect].
func (c *Config) fixFor(err error) string {
	switch {
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return "give its authority as ca.crt in --redis-tls"
	case errors.As(err, new(x509.HostnameError)):
		return "add ?server_name=NAME if its certificate has another name"
	case c.Kind == Sentinel && errors.Is(err, redis.Nil):
		return "the sentinels know no master of that name, so correct --redis"
	case c.Kind == Sentinel && redis.IsAuthError(err) && strings.Contains(err.Error(), errorTexts.fromSentinels):
		return "sentinels take ?sentinel_username= and sentinel_password="
	case redis.IsPermissionError(err):
		return NeedsRules
	case redis.IsAuthError(err):
		return "check the USER:PASSWORD@ in --redis, or --redis-password-file"
	case c.TLSConfig == nil && hungUp(err):
		return "if it speaks TLS, begin its URL with rediss"
	case c.TLSConfig != nil && errors.As(err, new(tls.RecordHeaderError)):
		return "it speaks no TLS, so begin its URL with redis, not rediss"
	case c.TLSConfig != nil && strings.Contains(err.Error(), errorTexts.certificateRequired):
		return "give tls.crt and tls.key in --redis-tls"
	case c.TLSConfig != nil && errors.Is(err, context.DeadlineExceeded):
		return "start it, or correct --redis: if it speaks no TLS, begin its URL with redis, not rediss"
	case errors.As(err, new(net.Error)):
		return "start it, or correct --redis"
	}
	return "correct --redis"
}

// hungUp reports whether the server closed the connection.
func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET)
}

// ForBlocking returns another client, for up to n commands at once that block for up to wait. On the main
// client they would use up its connection pool.
func (c *Config) ForBlocking(n int, wait time.Duration) redis.UniversalClient {
	opts := c.Options
	opts.PoolSize, opts.PipelinePoolSize, opts.MaxActiveConns, opts.MinIdleConns = n, -1, 0, 0
	opts.ReadTimeout = wait + connectTimeout
	opts.ReadBufferSize, opts.WriteBufferSize = blockingBuffer, blockingBuffer
	return c.newClient(opts)
}

func (c *Config) newClient(o redis.Options) redis.UniversalClient {
	d := &dialer{cfg: c}
	o.Dialer, o.ContextTimeoutEnabled = d.dial, true
	// Under RESP3 the client looks for push messages around every command, at a system call each time.
	o.Protocol = 2
	// Commands are retried already; retried dials on top would hold each caller for seconds of an outage.
	o.DialerRetries = 1
	if c.Kind == Single {
		return redis.NewClient(&o)
	}

	universal := redis.UniversalOptions{
		Addrs: c.Addrs, MasterName: c.Master, SentinelUsername: c.SentinelUsername, SentinelPassword: c.SentinelPassword,
		Dialer: o.Dialer, ContextTimeoutEnabled: true, Protocol: o.Protocol, DialerRetries: o.DialerRetries, TLSConfig: o.TLSConfig,
		ClientName: o.ClientName, Username: o.Username, Password: o.Password, DB: o.DB,
		MaxRetries: o.MaxRetries, MinRetryBackoff: o.MinRetryBackoff, MaxRetryBackoff: o.MaxRetryBackoff,
		DialTimeout: o.DialTimeout, ReadTimeout: o.ReadTimeout, WriteTimeout: o.WriteTimeout,
		ReadBufferSize: o.ReadBufferSize, WriteBufferSize: o.WriteBufferSize,
		PoolSize: o.PoolSize, PipelinePoolSize: o.PipelinePoolSize, PoolTimeout: o.PoolTimeout, MinIdleConns: o.MinIdleConns,
		MaxIdleConns: o.MaxIdleConns, MaxActiveConns: o.MaxActiveConns, ConnMaxIdleTime: o.ConnMaxIdleTime, ConnMaxLifetime: o.ConnMaxLifetime,
	}
	if c.Kind == Sentinel {
		rdb := redis.NewFailoverClient(universal.Failover())
		rdb.AddHook(&masterHook{dialer: d})
		return rdb
	}
	opts := universal.Cluster()
	opts.ClusterStateReloadInterval = reloadSlotsEvery
	rdb := redis.NewClusterClient(opts)
	rdb.OnNewNode(func(node *redis.Client) { node.AddHook(shardsHook{dialer: d}) })
	return rdb
}

// MasterOf returns a client of the one server that has a key.
func MasterOf(ctx context.Context, rdb redis.UniversalClient, key string) (redis.UniversalClient, error) {
	if cluster, ok := rdb.(*redis.ClusterClient); ok {
		return cluster.MasterForKey(ctx, key)
	}
	return rdb, nil
}

// Ask calls ask with the server or, in a cluster, with every node. It fails only if none answers.
func Ask[T any](
	ctx context.Context, rdb redis.UniversalClient, ask func(context.Context, redis.UniversalClient) (T, error),
) ([]T, error) {
	cluster, ok := rdb.(*redis.ClusterClient)
	if !ok {
		answer, err := ask(ctx, rdb)
		return []T{answer}, err
	}
	var (
		mu      sync.Mutex
		answers []T
	)
	err := cluster.ForEachShard(ctx, func(ctx context.Context, node *redis.Client) error {
		ctx, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		answer, err := ask(ctx, node)
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			answers = append(answers, answer)
		}
		return err
	})
	if len(answers) > 0 {
		err = nil
	}
	return answers, err
}

// LogTo sends the client library's messages to log, for debugging. They repeat errors that callers get.
func LogTo(log *slog.Logger) { redis.SetLogger(debugLog{log}) }

type debugLog struct{ log *slog.Logger }

func (l debugLog) Printf(ctx context.Context, format string, args ...any) {
	l.log.DebugContext(ctx, "redis", "message", fmt.Sprintf(format, args...))
}

type waitKey struct{}

// startupWait is how long [Await] retries, and where it says so.
type startupWait struct {
	until time.Time
	log   *slog.Logger
}

// WithWait gives a process that is starting time for Redis to answer. Redis can go away again between any two
// steps of the start, so each of them goes through [Await].
func WithWait(ctx context.Context, wait time.Duration, log *slog.Logger) context.Context {
	return context.WithValue(ctx, waitKey{}, startupWait{time.Now().Add(wait), log})
}

// Await retries a step that Redis fails, every second, for as long as [WithWait] allows. It returns the step's last error.
func Await[T any](ctx context.Context, step func(context.Context) (T, error)) (result T, err error) {
	wait, _ := ctx.Value(waitKey{}).(startupWait)
	// Retry's own error is dropped: once ctx has ended, it would not say what was wrong with Redis.
	_, _ = backoff.Retry(ctx, func() (any, error) {
		result, err = step(ctx)
		if !isTemporary(err) || !time.Now().Before(wait.until) {
			return nil, backoff.Permanent(err)
		}
		wait.log.Info("waiting for Redis", "error", err)
		return nil, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(time.Second)), backoff.WithMaxElapsedTime(0))
	return result, err
}

// isTemporary reports whether a retry may succeed. Once connected, a user is not expected to gain a permission.
func isTemporary(err error) bool {
	return errors.Is(err, errCannotConnect) || hungUp(err) || errors.As(err, new(net.Error)) ||
		errors.As(err, new(redis.Error)) && !redis.IsPermissionError(err)
}
