package dispatcher

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/fnfleet/fnfleet/internal/tracing"
)

// window is HTTP/2's flow-control window. A fixed one spares each call the pings that size it.
const window = 4 << 20

func (d *doors) newServer(options ...grpc.ServerOption) *grpc.Server {
	return grpc.NewServer(append(options,
		// With room to spare, a payload that is somewhat too large gets the refusal that names the flag.
		grpc.MaxRecvMsgSize(int(2*d.Jobs.MaxPayload)+1<<20),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.StaticStreamWindowSize(window),
		grpc.StaticConnWindowSize(window),
		grpc.NumStreamWorkers(16), // their stacks stay grown from call to call
		grpc.WaitForHandlers(true),
		grpc.UnaryInterceptor(tracing.Interceptor(d.Tracer)),
	)...)
}

// serve adds health and reflection to a server, and runs it until it has drained.
func serve(ctx context.Context, server *grpc.Server, listener net.Listener, drainTimeout time.Duration) error {
	checks := health.NewServer()
	for name := range server.GetServiceInfo() {
		checks.SetServingStatus(name, healthpb.HealthCheckResponse_SERVING)
	}
	healthpb.RegisterHealthServer(server, checks)
	reflection.Register(server)

	drained := make(chan struct{})
	go func() {
		defer close(drained)
		<-ctx.Done()
		checks.Shutdown()
		defer time.AfterFunc(drainTimeout, server.Stop).Stop()
		server.GracefulStop()
	}()
	if err := server.Serve(listener); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
		return fmt.Errorf("serve gRPC: %w", err)
	}
	<-drained
	return nil
}
