// Package testkit holds what the tests of several packages share.
package testkit

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/redisconn"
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

// Connect returns a client that is closed when the test ends.
func Connect(tb testing.TB, url string) *redis.Client {
	tb.Helper()
	opts, err := redisconn.Parse(url)
	if err != nil {
		tb.Fatal(err)
	}
	rdb, err := redisconn.Connect(tb.Context(), opts)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// FreeAddress returns a loopback address that nothing listens on.
func FreeAddress(tb testing.TB) string {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	return fmt.Sprint(listener.Addr())
}
