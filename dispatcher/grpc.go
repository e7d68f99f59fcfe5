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

	"github.com/fnfleet/fnfleet/dispatcher/internal/inflight"
	"github.com/fnfleet/fnfleet/dispatcher/internal/jobs"
	"github.com/fnfleet/fnfleet/internal/platform/tracing"
)

// window is HTTP/2's flow-control window for a connection. A fixed one spares each call the pings that size it.
const window = 4 << 20

func (d *doors) newServer(options ...grpc.ServerOption) *inflight.Server {
	tooLarge := func(size int64) error { return jobs.TooLarge("request", size, d.Jobs.MaxPayload) }
	// A request holds more than its input, and a batch may hold two of the largest.
	return d.gate.NewServer(2*d.Jobs.MaxPayload+1<<20, tooLarge, append(options,
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.StaticConnWindowSize(window),
		grpc.NumStreamWorkers(16), // their stacks stay grown from call to call
		grpc.WaitForHandlers(true),
		grpc.UnaryInterceptor(tracing.Interceptor(d.Tracer)),
	)...)
}

// serve adds health and reflection to a server, which answer however busy it is, and runs it until it has drained.
func serve(ctx context.Context, server *inflight.Server, listener net.Listener, drainTimeout time.Duration) error {
	checks, aside := health.NewServer(), server.Aside()
	for name := range server.GetServiceInfo() {
		checks.SetServingStatus(name, healthpb.HealthCheckResponse_SERVING)
	}
	healthpb.RegisterHealthServer(aside, checks)
	reflection.Register(aside)

	limited := server.Listen(listener)
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		<-ctx.Done()
		checks.Shutdown()
		limited.DropHandshakes()
		defer time.AfterFunc(drainTimeout, server.Stop).Stop()
		server.GracefulStop()
	}()
	if err := server.Serve(limited); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
		return fmt.Errorf("serve gRPC: %w", err)
	}
	<-drained
	return nil
}
