package inflight

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// codec passes on a response that [call.deliver] has encoded.
type codec struct{ encoding.CodecV2 }

func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	if encoded, ok := v.(mem.BufferSlice); ok {
		return encoded, nil
	}
	return c.CodecV2.Marshal(v)
}

// deliver encodes a response, and has the call leave once that is written. gRPC only queues a response, and keeps
// it for as long as its caller does not read. Nothing but the end of the connection takes it from that queue.
func (c *call) deliver(ctx context.Context, response any) (any, error) {
	wire, err := proto.Marshal(response.(proto.Message))
	if err != nil {
		c.leave()
		return nil, problem.Errorf(problem.Internal, "cannot encode the response: %v", err)
	}
	caller, _ := peer.FromContext(ctx)
	found, open := c.conns.Load(caller.Addr)
	if !open || mem.IsBelowBufferPoolingThreshold(len(wire)) {
		c.leave()
		return mem.BufferSlice{mem.SliceBuffer(wire)}, nil
	}
	if transportOf(ctx).RecvCompress() != "" {
		_ = grpc.SetSendCompressor(ctx, encoding.Identity) // or gRPC would queue a copy; every client takes this
	}

	conn := found.(*conn)
	d := &delivery{timeout: c.StallTimeout, leave: sync.OnceFunc(c.leave)}
	d.unwatch = context.AfterFunc(conn.life, d.leave) // a connection that ends frees nothing
	d.timer = time.AfterFunc(d.timeout, func() {
		if conn.life.Err() == nil {
			c.log.Warn("closing a connection", "caller", caller.Addr, "cause", c.stalled("the caller read"))
			_ = conn.Close()
		}
	})
	var steps mem.BufferSlice
	// The short step comes first, where it has the capacity of the whole. gRPC does not report on small buffers.
	for n := (len(wire)-1)%step + 1; len(wire) > 0; wire, n = wire[n:], step {
		steps = append(steps, mem.NewBuffer(new(wire[:n]), d))
	}
	d.left.Store(int64(len(steps)))
	return steps, nil
}

// delivery follows a response as its [mem.BufferPool], to which gRPC returns each step that it has written or dropped.
type delivery struct {
	mem.NopBufferPool
	left    atomic.Int64
	timeout time.Duration
	timer   *time.Timer
	unwatch func() bool
	leave   func()
}

func (d *delivery) Put(*[]byte) {
	if d.left.Add(-1) > 0 {
		d.timer.Reset(d.timeout)
		return
	}
	d.timer.Stop()
	d.unwatch()
	d.leave()
}
