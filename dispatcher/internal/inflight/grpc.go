package inflight

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// Server is a gRPC server whose services are subject to a [Limiter]. It must serve a [Listener].
type Server struct {
	*grpc.Server
	*Limiter
	// Transfers names the streams that carry an input or an output. They count as calls, and not as watches.
	Transfers  []string
	maxMessage int64
	tooLarge   func(size int64) error
}

// NewServer returns a server that refuses a request over maxMessage with tooLarge. Its size may be -1, for unknown.
func (lim *Limiter) NewServer(maxMessage int64, tooLarge func(size int64) error, options ...grpc.ServerOption) *Server {
	return &Server{Limiter: lim, maxMessage: maxMessage, tooLarge: tooLarge, Server: grpc.NewServer(append(options,
		grpc.ForceServerCodecV2(codec{encoding.GetCodecV2(protocodec.Name)}),
		grpc.MaxRecvMsgSize(Small),
		grpc.MaxHeaderListSize(Small),
		// A call can send this much before its memory is reserved. Reading a message widens the window.
		grpc.StaticStreamWindowSize(Small),
		// A stream outlives its call until the last of it is read. Clients queue at this limit, so --max-calls comes first.
		grpc.MaxConcurrentStreams(uint32(2*lim.MaxCalls)), //nolint:gosec // at most a million
		grpc.ConnectionTimeout(lim.StallTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 2 * lim.StallTimeout, Timeout: 2 * lim.StallTimeout}),
	)...)}
}

// Separate returns the same server for services that must answer however busy the others are. Their calls are counted
// separately, and take only small messages.
func (s *Server) Separate() *Server {
	apart := &Limiter{Config: s.Config, log: s.log, refusals: s.refusals, watches: semaphore.NewWeighted(math.MaxInt64)}
	return &Server{Server: s.Server, Limiter: apart, maxMessage: Small, tooLarge: func(int64) error {
		return problem.Errorf(problem.ResourceExhausted, "the request is over %s", bytesText(Small)).WithFix("send less")
	}}
}

// RegisterService implements [grpc.ServiceRegistrar].
func (s *Server) RegisterService(desc *grpc.ServiceDesc, service any) {
	limited := *desc
	limited.Methods, limited.Streams = slices.Clone(desc.Methods), slices.Clone(desc.Streams)
	for i, method := range desc.Methods {
		limited.Methods[i].Handler = s.unary(method.Handler)
	}
	for i, stream := range desc.Streams {
		limited.Streams[i].Handler = s.streaming(stream)
	}
	s.Server.RegisterService(&limited, service)
}

func (s *Server) unary(handle grpc.MethodHandler) grpc.MethodHandler {
	return func(service any, ctx context.Context, _ func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		ctx, c, err := s.enterGRPC(ctx)
		if err != nil {
			return nil, err
		}
		response, err := handle(service, ctx, func(request any) error { return s.receive(ctx, c, request) }, intercept)
		if err != nil {
			c.leave()
			return nil, err
		}
		return c.deliver(ctx, response)
	}
}

func (s *Server) streaming(desc grpc.StreamDesc) grpc.StreamHandler {
	if slices.Contains(s.Transfers, desc.StreamName) {
		return s.transferring(desc)
	}
	return func(service any, stream grpc.ServerStream) error {
		leave, err := s.Watch()
		if err != nil {
			return err
		}
		defer leave()
		_, c, err := s.enterGRPC(stream.Context())
		if err != nil {
			return err
		}
		defer c.leave()
		return desc.Handler(service, pacedStream{ServerStream: stream, call: c, mayIdle: desc.ClientStreams})
	}
}

// pacedStream ends a stream whose request does not come, or whose messages are not read.
type pacedStream struct {
	grpc.ServerStream
	call grpcCall
	// mayIdle is set for a client stream, whose caller may pause between requests.
	mayIdle bool
}

func (s pacedStream) RecvMsg(m any) error {
	if !s.mayIdle {
		defer s.call.stallTimer("the request sent").Stop()
	}
	return s.ServerStream.RecvMsg(m)
}

func (s pacedStream) SendMsg(m any) error {
	defer s.call.stallTimer("the caller read").Stop()
	return s.ServerStream.SendMsg(m)
}

// stallTimer returns a timer that ends the call, and so any read or write that it is blocked in.
func (c grpcCall) stallTimer(what string) *time.Timer {
	return time.AfterFunc(c.StallTimeout, func() { _ = c.stream.WriteStatus(status.Convert(c.stalled(what))) })
}

// maxParts bounds the messages within a request. Two bytes make an empty one, which takes a hundred in memory.
const maxParts = 50_000

// transport is the methods that gRPC's private server stream has beyond [grpc.ServerTransportStream].
//
// gRPC has no public way to learn a message's size before reading it, or to interrupt a read. A tap handle runs before
// the size has arrived; codecs, interceptors and stats handlers run once the message is all in memory; and gRPC widens
// any window to the size of a message. With 64 requests of 4 MiB at once and a MaxBytes of 96 MiB, a server that reserves
// in an interceptor holds 450 MiB, and this one 72 MiB. TestGRPCsStreamIsATransport fails if gRPC changes.
type transport interface {
	ReadMessageHeader([]byte) error
	Read(n int) (mem.BufferSlice, error)
	RecvCompress() string
	WriteStatus(*status.Status) error
}

// grpcCall is a call, and the stream that it came on.
type grpcCall struct {
	*call
	stream transport
}

// enterGRPC is [Limiter.enter] for a gRPC call.
func (lim *Limiter) enterGRPC(ctx context.Context) (context.Context, grpcCall, error) {
	stream, ok := grpc.ServerTransportStreamFromContext(ctx).(transport)
	if !ok {
		return nil, grpcCall{}, problem.Errorf(problem.Internal, "this build's gRPC has no stream that the dispatcher's limits can read")
	}
	ctx, c, err := lim.enter(ctx)
	return ctx, grpcCall{c, stream}, err
}

// receive reads a call's request, once memory is reserved for it.
func (s *Server) receive(ctx context.Context, c grpcCall, request any) error {
	stream, timer := c.stream, c.stallTimer("the request sent")
	defer timer.Stop()
	var header [5]byte // whether the message is compressed, and its size
	if err := stream.ReadMessageHeader(header[:]); err != nil {
		return unreadable(err)
	}
	timer.Stop() // while the call waits for memory
	size := int64(binary.BigEndian.Uint32(header[1:]))
	if size > s.maxMessage {
		return s.tooLarge(size)
	}

	extend := func() { timer.Reset(s.StallTimeout) }
	var body io.Reader = &messageReader{stream: stream, size: int(size), pace: pace{extend: extend}}
	if header[0] != 0 {
		compressor := encoding.GetCompressor(stream.RecvCompress())
		if compressor == nil {
			return unreadable(errors.New("it is compressed, and names no encoding"))
		}
		var err error
		if body, err = compressor.Decompress(body); err != nil {
			return unreadable(err)
		}
		size = -1
	}
	wire, err := ReadAll(ctx, body, size, s.maxMessage)
	if errors.Is(err, ErrTooLarge) {
		return s.tooLarge(size)
	} else if err != nil {
		return unreadable(err)
	}

	message := request.(proto.Message)
	if len(wire) > 2*maxParts && countParts(wire, message.ProtoReflect().Descriptor()) > maxParts {
		return problem.Errorf(problem.InvalidArgument, "the request has over %d jobs, headers and other parts", maxParts).
			WithFix("send fewer at a time")
	}
	return unreadable(proto.Unmarshal(wire, message))
}

// unreadable makes err a status, unless it is one or is nil.
func unreadable(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	return problem.Errorf(problem.Internal, "cannot read the request: %v", err)
}

// messageReader reads the body of one message.
type messageReader struct {
	pace
	stream transport
	size   int // of what is still unread
}

func (r *messageReader) Read(p []byte) (int, error) {
	if r.size == 0 {
		return 0, io.EOF
	}
	return r.move(p[:min(len(p), r.size)], func(p []byte) (int, error) {
		data, err := r.stream.Read(len(p))
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		defer data.Free()
		r.size -= data.Len()
		return data.CopyTo(p), err
	})
}

// countParts counts the messages within one, up to where it is malformed. No request's type contains itself.
func countParts(wire []byte, message protoreflect.MessageDescriptor) (parts int) {
	for len(wire) > 0 {
		number, kind, size := protowire.ConsumeField(wire)
		if size < 0 {
			break
		}
		if field := message.Fields().ByNumber(number); field != nil && field.Message() != nil && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(wire)
			value, _ := protowire.ConsumeBytes(wire[tag:])
			parts += 1 + countParts(value, field.Message())
		}
		wire = wire[size:]
	}
	return parts
}

// codec passes on a response that [grpcCall.deliver] has encoded.
type codec struct{ encoding.CodecV2 }

func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	if encoded, ok := v.(mem.BufferSlice); ok {
		return encoded, nil
	}
	return c.CodecV2.Marshal(v)
}

// deliver encodes a response, and ends the call once gRPC has written it. gRPC only queues a response, and keeps it
// for as long as its caller does not read. So a caller that stalls loses its connection: nothing else empties that queue.
func (c grpcCall) deliver(ctx context.Context, response any) (any, error) {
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
	if c.stream.RecvCompress() != "" {
		_ = grpc.SetSendCompressor(ctx, encoding.Identity) // or gRPC would queue a copy; every client takes this
	}

	conn := found.(*conn)
	d := &delivery{timeout: c.StallTimeout, leave: sync.OnceFunc(c.leave)}
	d.unwatch = context.AfterFunc(conn.life, d.leave) // gRPC does not return the buffers of a connection that ends
	d.timer = time.AfterFunc(d.timeout, func() {
		if conn.life.Err() == nil {
			c.log.Warn("closing a connection", "caller", caller.Addr, "cause", c.stalled("the caller read"))
			_ = conn.Close()
		}
	})
	var steps mem.BufferSlice
	// Every step must come back through d.Put, and gRPC skips that for a slice whose capacity is small. A slice's capacity
	// reaches to the end of the response, so the one step that may be short comes first, where its capacity is largest.
	for n := (len(wire)-1)%step + 1; len(wire) > 0; wire, n = wire[n:], step {
		steps = append(steps, mem.NewBuffer(new(wire[:n]), d))
	}
	d.left.Store(int64(len(steps)))
	return steps, nil
}

// delivery tracks a response's progress. It is the [mem.BufferPool] to which gRPC returns each step once written or dropped.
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
