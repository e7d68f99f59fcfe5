package inflight

import (
	"bytes"
	"context"
	"errors"
	"io"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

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
