package testkit

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
)

// Redis starts a server for one test and returns a client of it. The server is redis-server if that
// is on PATH. Without it, CI fails, and other machines use the embedded one.
func Redis(tb testing.TB) *redis.Client {
	tb.Helper()
	if _, err := exec.LookPath("redis-server"); err != nil && os.Getenv("CI") == "" {
		return EmbeddedRedis(tb)
	}
	return Connect(tb, RealRedis(tb))
}

// EmbeddedRedis starts the Redis that "fnfleet dev" uses.
func EmbeddedRedis(tb testing.TB) *redis.Client {
	tb.Helper()
	server, err := redisconn.Embed()
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(server.Close)
	return Connect(tb, server.URL())
}

// RealRedis starts redis-server on loopback, without persistence unless args say so, and returns its URL.
func RealRedis(tb testing.TB, args ...string) string {
	tb.Helper()
	// Another process may take the free port before Redis does.
	for range 5 {
		if addr, ok := tryRedis(tb, args); ok {
			return "redis://" + addr
		}
	}
	tb.Fatal("redis-server keeps exiting at start")
	return ""
}

func tryRedis(tb testing.TB, args []string) (addr string, ok bool) {
	tb.Helper()
	addr = FreeAddress(tb)
	_, port, _ := net.SplitHostPort(addr)
	cmd := exec.Command("redis-server", append([]string{"--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", tb.TempDir()}, args...)...)
	process := Start(tb, cmd)

	rdb := redis.NewClient(&redis.Options{Addr: addr, MaxRetries: -1, DialerRetries: 1})
	defer func() { _ = rdb.Close() }()
	Eventually(tb, "redis-server answers or exits", func() bool {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return process.Exited()
		}
		_ = conn.Close()
		ok = rdb.InfoMap(tb.Context(), "server").Item("Server", "process_id") == strconv.Itoa(cmd.Process.Pid)
		return ok || process.Exited()
	})
	return addr, ok
}

// AnyRedis is [Redis] for a suite that must pass on every kind of Redis. If TEST_REDIS has a URL, it connects to that, with
// the certificates in TEST_REDIS_TLS, and empties it. Such tests cannot run in parallel.
func AnyRedis(tb testing.TB) redis.UniversalClient {
	tb.Helper()
	if os.Getenv("TEST_REDIS") == "" {
		return Redis(tb)
	}
	cfg := Must(redisconn.Parse(os.Getenv("TEST_REDIS")))
	cfg.CertsDir = os.Getenv("TEST_REDIS_TLS")
	rdb := connect(tb, cfg)
	Flush(rdb)
	return rdb
}

// Flush empties every server of a Redis.
func Flush(rdb redis.UniversalClient) {
	onEach(rdb, func(ctx context.Context, server redis.UniversalClient) (string, error) {
		return server.FlushAll(ctx).Result()
	})
}

// Keys returns the keys that match a pattern, from every server.
func Keys(rdb redis.UniversalClient, pattern string) []string {
	return slices.Concat(onEach(rdb, func(ctx context.Context, server redis.UniversalClient) ([]string, error) {
		return server.Keys(ctx, pattern).Result()
	})...)
}

func onEach[T any](rdb redis.UniversalClient, do func(context.Context, redis.UniversalClient) (T, error)) []T {
	return Must(redisconn.Ask(context.Background(), rdb, func(ctx context.Context, server redis.UniversalClient) (T, error) {
		return Must(do(context.WithoutCancel(ctx), server)), nil // every one must answer, however long it takes
	}))
}

// Connect returns a client of one server, which is closed when the test ends.
func Connect(tb testing.TB, url string) *redis.Client {
	tb.Helper()
	return connect(tb, Must(redisconn.Parse(url))).(*redis.Client)
}

func connect(tb testing.TB, cfg *redisconn.Config) redis.UniversalClient {
	tb.Helper()
	rdb, err := cfg.Connect(tb.Context())
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// FreeAddress returns a loopback address that nothing listens on. Its port is below those that the system gives
// to connections, so a server that is stopped finds it free again.
func FreeAddress(tb testing.TB) string {
	tb.Helper()
	for range 100 {
		addr := fmt.Sprint("127.0.0.1:", 12000+nextPort.Add(1)%20000)
		if listener, err := net.Listen("tcp", addr); err == nil {
			_ = listener.Close()
			return addr
		}
	}
	tb.Fatal("no port is free")
	return ""
}

// nextPort keeps a process from giving a port out twice, and starts away from other processes.
var nextPort = func() (n *atomic.Int32) {
	n = new(atomic.Int32)
	n.Store(rand.Int32N(20000))
	return n
}()
