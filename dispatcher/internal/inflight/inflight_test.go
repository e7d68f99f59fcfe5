package inflight

import (
	"bytes"
	"context"
	"errors"
	"io"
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

func TestLargeBodiesLeaveRoomForOthers(t *testing.T) {
	g := newGate(t, never)
	huge := g.begin(t)
	testkit.Check(t, Reserve(huge, 100*mib, 0)) // more than all the room
	refused(t, Reserve(g.begin(t), 2*mib, 0), codes.ResourceExhausted, "--max-inflight-bytes")

	waiter, waited := g.begin(t), make(chan error)
	go func() { waited <- Reserve(waiter, 2*mib, never) }()
	testkit.Check(t, Reserve(g.begin(t), medium, 0))
	refused(t, Reserve(g.begin(t), Small+1, 0), codes.ResourceExhausted, "--max-inflight-bytes")
	testkit.Check(t, Reserve(g.begin(t), Small, 0))

	Release(huge)
	testkit.Check(t, testkit.Receive(t, "room", waited))
	testkit.Check(t, Reserve(waiter, 3*mib, 0)) // in place of what it holds

	gone, cancel := context.WithCancel(huge)
	cancel()
	refused(t, Reserve(gone, 2*mib, never), codes.Canceled, "canceled")
}

func TestReadAll(t *testing.T) {
	const limit = 2 * mib
	g := newGate(t, never)
	ctx := g.begin(t)
	for size, room := range map[int64]int64{0: 0, Small: 0, Small + 1: medium, medium: medium, medium + 1: limit, limit: limit} {
		body := bytes.Repeat([]byte("abcdefg"), limit)[:size]
		for _, declared := range []int64{size, -1} {
			got, err := ReadAll(ctx, bytes.NewReader(body), declared, limit)
			if err != nil || !bytes.Equal(got, body) || declared < 0 && g.bytes.Load() != room {
				t.Errorf("%d bytes, declared as %d: got %d in a room of %d, and %v", size, declared, len(got), g.bytes.Load(), err)
			}
			Release(ctx)
		}
	}
	for _, limit := range []int64{10, Small, limit} {
		for _, declared := range []int64{limit + 1, -1} {
			if _, err := ReadAll(ctx, bytes.NewReader(make([]byte, limit+1)), declared, limit); !errors.Is(err, ErrTooLarge) {
				t.Errorf("a byte over %d, declared as %d: got %v", limit, declared, err)
			}
		}
	}
	if _, err := ReadAll(ctx, bytes.NewReader([]byte("short")), 10, limit); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a short body: got %v", err)
	}
}

func TestConnectionLimit(t *testing.T) {
	listener := newGate(t, never, func(cfg *Config) { cfg.MaxConnections = 1 }).listenLocally()
	defer func() { _ = listener.Close() }()
	connect(t, listener.Addr().String())
	first := testkit.Must(listener.Accept())

	accepted := make(chan error)
	go func() {
		conn, err := listener.Accept()
		if err == nil {
			err = conn.Close()
		}
		accepted <- err
	}()
	if _, err := connect(t, listener.Addr().String()).Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("a connection over the limit: got %v", err)
	}
	testkit.Check(t, first.Close())
	connect(t, listener.Addr().String())
	testkit.Check(t, testkit.Receive(t, "a connection", accepted))
}
