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

// newLimiter has memory for 1 MiB of medium bodies, and for 3 MiB of large ones.
func newLimiter(t *testing.T, stall time.Duration, adjust ...func(*Config)) *Limiter {
	t.Helper()
	t.Parallel()
	cfg := Config{MaxBytes: 4 * mib, MaxCalls: 100, MaxWatches: 1, MaxConnections: 100, StallTimeout: stall}
	for _, f := range adjust {
		f(&cfg)
	}
	return New(cfg, prometheus.NewRegistry(), testkit.Log(t))
}

func (lim *Limiter) listenLocally() *Listener {
	return lim.Listen(testkit.Must(net.Listen("tcp", "127.0.0.1:0")))
}

func (lim *Limiter) await(t *testing.T, calls, bytes int64) {
	t.Helper()
	testkit.Eventually(t, "the limiter has the expected calls and bytes", func() bool { return lim.calls.Load() == calls && lim.bytes.Load()/Small == bytes/Small })
}

// begin enters a call that lasts as long as the test.
func (lim *Limiter) begin(t *testing.T) context.Context {
	t.Helper()
	ctx, c, err := lim.enter(t.Context())
	testkit.Check(t, err)
	t.Cleanup(c.leave)
	return ctx
}

func connect(t *testing.T, address string) net.Conn {
	t.Helper()
	conn := testkit.Must(net.Dial("tcp", address))
	t.Cleanup(func() { _ = conn.Close() })
	testkit.Check(t, conn.SetDeadline(time.Now().Add(testkit.WaitTimeout)))
	return conn
}

func refused(t *testing.T, err error, code codes.Code, words string) {
	t.Helper()
	if status.Code(err) != code || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want %s with %q", err, code, words)
	}
}

func TestLargeBodiesDoNotCrowdOutOthers(t *testing.T) {
	lim := newLimiter(t, never)
	huge := lim.begin(t)
	testkit.Check(t, Reserve(huge, 100*mib, 0)) // more than all the memory
	refused(t, Reserve(lim.begin(t), 2*mib, 0), codes.ResourceExhausted, "--max-inflight-bytes")

	waiter, waited := lim.begin(t), make(chan error)
	go func() { waited <- Reserve(waiter, 2*mib, never) }()
	testkit.Check(t, Reserve(lim.begin(t), medium, 0))
	refused(t, Reserve(lim.begin(t), Small+1, 0), codes.ResourceExhausted, "--max-inflight-bytes")
	testkit.Check(t, Reserve(lim.begin(t), Small, 0))

	Release(huge)
	testkit.Check(t, testkit.Receive(t, "memory", waited))
	testkit.Check(t, Reserve(waiter, 3*mib, 0)) // in place of what it holds

	gone, cancel := context.WithCancel(huge)
	cancel()
	refused(t, Reserve(gone, 2*mib, never), codes.Canceled, "canceled")
}

func TestReadAll(t *testing.T) {
	const limit = 2 * mib
	lim := newLimiter(t, never)
	ctx := lim.begin(t)
	for size, memory := range map[int64]int64{0: 0, Small: 0, Small + 1: medium, medium: medium, medium + 1: limit, limit: limit} {
		body := bytes.Repeat([]byte("abcdefg"), limit)[:size]
		for _, declared := range []int64{size, -1} {
			got, err := ReadAll(ctx, bytes.NewReader(body), declared, limit)
			if err != nil || !bytes.Equal(got, body) || declared < 0 && lim.bytes.Load() != memory {
				t.Errorf("%d bytes, declared as %d: got %d in a reservation of %d, and %v", size, declared, len(got), lim.bytes.Load(), err)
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
	listener := newLimiter(t, never, func(cfg *Config) { cfg.MaxConnections = 1 }).listenLocally()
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
