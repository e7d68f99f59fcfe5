package inflight

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

const (
	mib = 1 << 20
	// brief is a stall timeout that a test waits out, and never one that it must not.
	brief, never = 500 * time.Millisecond, time.Hour
)

// newGate has room for 1 MiB of medium bodies, and for 3 MiB of large ones.
func newGate(t *testing.T, stall time.Duration, adjust ...func(*Config)) *Limiter {
	t.Helper()
	t.Parallel()
	cfg := Config{MaxBytes: 4 * mib, MaxCalls: 100, MaxWatches: 1, MaxConnections: 100, StallTimeout: stall}
	for _, f := range adjust {
		f(&cfg)
	}
	return New(cfg, prometheus.NewRegistry(), testkit.Log(t))
}

func (g *Limiter) listenLocally() *Listener {
	return g.Listen(testkit.Must(net.Listen("tcp", "127.0.0.1:0")))
}

func (g *Limiter) await(t *testing.T, calls, bytes int64) {
	t.Helper()
	testkit.Eventually(t, "the gate has the expected calls and bytes", func() bool { return g.calls.Load() == calls && g.bytes.Load()/Small == bytes/Small })
}

// begin enters a call that lasts as long as the test.
func (g *Limiter) begin(t *testing.T) context.Context {
	t.Helper()
	ctx, c, err := g.enter(t.Context())
	testkit.Check(t, err)
	t.Cleanup(c.leave)
	return ctx
}

func connect(t *testing.T, address string) net.Conn {
	t.Helper()
	conn := testkit.Must(net.Dial("tcp", address))
	t.Cleanup(func() { _ = conn.Close() })
	testkit.Check(t, conn.SetDeadline(time.Now().Add(testkit.Patience)))
	return conn
}

func refused(t *testing.T, err error, code codes.Code, words string) {
	t.Helper()
	if status.Code(err) != code || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want %s with %q", err, code, words)
	}
}
