package inflight

import (
	"context"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// Server is a gRPC server whose services pass through a gate. It must serve a [Listener].
type Server struct {
	*grpc.Server
	*Limiter
	maxMessage int64
	tooLarge   func(size int64) error
}

// NewServer returns a server that refuses a request over maxMessage with tooLarge. Its size may be -1, for unknown.
func (g *Limiter) NewServer(maxMessage int64, tooLarge func(size int64) error, options ...grpc.ServerOption) *Server {
	return &Server{Limiter: g, maxMessage: maxMessage, tooLarge: tooLarge, Server: grpc.NewServer(append(options,
		grpc.ForceServerCodecV2(codec{encoding.GetCodecV2(protocodec.Name)}),
		grpc.MaxRecvMsgSize(Small),
		grpc.MaxHeaderListSize(Small),
		// A call can send this much before it has room. Reading a message widens the window.
		grpc.StaticStreamWindowSize(Small),
		// A stream outlives its call until the last of it is read. Clients queue at this limit, so --max-calls comes first.
		grpc.MaxConcurrentStreams(uint32(2*g.MaxCalls)), //nolint:gosec // at most a million
		grpc.ConnectionTimeout(g.StallTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 2 * g.StallTimeout, Timeout: 2 * g.StallTimeout}),
	)...)}
}

// Aside returns the same server for services that must answer however busy the others are. Their calls are counted
// apart, and take only small messages.
func (s *Server) Aside() *Server {
	apart := &Limiter{Config: s.Config, log: s.log, refusals: s.refusals, watches: semaphore.NewWeighted(math.MaxInt64)}
	return &Server{Server: s.Server, Limiter: apart, maxMessage: Small, tooLarge: func(int64) error {
		return problem.Errorf(problem.ResourceExhausted, "the request is over %s", bytesText(Small)).WithFix("send less")
	}}
}

// RegisterService implements [grpc.ServiceRegistrar].
func (s *Server) RegisterService(desc *grpc.ServiceDesc, service any) {
	gated := *desc
	gated.Methods, gated.Streams = slices.Clone(desc.Methods), slices.Clone(desc.Streams)
	for i, method := range desc.Methods {
		gated.Methods[i].Handler = s.unary(method.Handler)
	}
	for i, stream := range desc.Streams {
		gated.Streams[i].Handler = s.streaming(stream)
	}
	s.Server.RegisterService(&gated, service)
}

func (s *Server) unary(handle grpc.MethodHandler) grpc.MethodHandler {
	return func(service any, ctx context.Context, _ func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		ctx, c, err := s.enter(ctx)
		if err != nil {
			return nil, err
		}
		response, err := handle(service, ctx, func(request any) error { return s.receive(ctx, request) }, intercept)
		if err != nil {
			c.leave()
			return nil, err
		}
		return c.deliver(ctx, response)
	}
}

func (s *Server) streaming(desc grpc.StreamDesc) grpc.StreamHandler {
	return func(service any, stream grpc.ServerStream) error {
		if !s.watches.TryAcquire(1) {
			return s.full("max-watches", "its limit of %d watches", s.MaxWatches)
		}
		defer s.watches.Release(1)
		_, c, err := s.enter(stream.Context())
		if err != nil {
			return err
		}
		defer c.leave()
		return desc.Handler(service, pacedStream{ServerStream: stream, gate: s.Limiter, mayIdle: desc.ClientStreams})
	}
}

// pacedStream ends a stream whose request does not come, or whose messages are not read.
type pacedStream struct {
	grpc.ServerStream
	gate *Limiter
	// mayIdle is set if requests come when the caller likes.
	mayIdle bool
}

func (s pacedStream) RecvMsg(m any) error {
	if !s.mayIdle {
		defer s.gate.cutOff(s.Context(), "the request sent").Stop()
	}
	return s.ServerStream.RecvMsg(m)
}

func (s pacedStream) SendMsg(m any) error {
	defer s.gate.cutOff(s.Context(), "the caller read").Stop()
	return s.ServerStream.SendMsg(m)
}

// cutOff returns a timer that ends ctx's call, and so any read or write that it is blocked in.
func (g *Limiter) cutOff(ctx context.Context, what string) *time.Timer {
	stream := transportOf(ctx)
	return time.AfterFunc(g.StallTimeout, func() { _ = stream.WriteStatus(status.Convert(g.stalled(what))) })
}
