package dispatcher

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/fnfleet/fnfleet/dispatcher/internal/httpapi"
	"github.com/fnfleet/fnfleet/dispatcher/internal/inflight"
	"github.com/fnfleet/fnfleet/dispatcher/internal/jobs"
	"github.com/fnfleet/fnfleet/dispatcher/internal/page"
	"github.com/fnfleet/fnfleet/internal/platform/tracing"
)

// Limits bounds what callers can make one dispatcher hold.
type Limits = inflight.Config

// DefaultLimits returns limits that suit a dispatcher with 1 GiB of memory.
func DefaultLimits() Limits {
	return Limits{MaxBytes: 96 << 20, MaxCalls: 4000, MaxWatches: 256, MaxConnections: 5000, StallTimeout: 15 * time.Second}
}

// servers builds and runs a dispatcher's gRPC and HTTP servers, which share one service and one limiter.
type servers struct {
	Config
	service *jobs.Service
	limiter *inflight.Limiter
}

// window is HTTP/2's flow-control window for a connection. A fixed one spares each call the pings that size it.
const window = 4 << 20

func (s *servers) newGRPC(options ...grpc.ServerOption) *inflight.Server {
	tooLarge := func(size int64) error { return s.Jobs.TooLargeWhole("request", size) }
	// A request holds more than its input, and a batch may hold two of the largest.
	server := s.limiter.NewServer(2*s.Jobs.MaxPayload+1<<20, tooLarge, append(options,
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.StaticConnWindowSize(window),
		grpc.NumStreamWorkers(16), // their stacks stay grown from call to call
		grpc.WaitForHandlers(true),
		grpc.UnaryInterceptor(tracing.Interceptor(s.Tracer)),
		grpc.ChainStreamInterceptor(tracing.UploadInterceptor(s.Tracer)),
	)...)
	server.Transfers = []string{"SubmitStream", "RunStream", "StreamOutput", "StreamInput"}
	return server
}

// serveGRPC adds health and reflection, which answer however busy the server is, and runs it until it has drained.
func (s *servers) serveGRPC(ctx context.Context, server *inflight.Server, listener net.Listener) error {
	checks, separate := health.NewServer(), server.Separate()
	for name := range server.GetServiceInfo() {
		checks.SetServingStatus(name, healthpb.HealthCheckResponse_SERVING)
	}
	healthpb.RegisterHealthServer(separate, checks)
	reflection.Register(separate)

	limited := server.Listen(listener)
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		<-ctx.Done()
		checks.Shutdown()
		limited.DropHandshakes()
		defer time.AfterFunc(s.DrainTimeout, server.Stop).Stop()
		server.GracefulStop()
	}()
	if err := server.Serve(limited); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
		return fmt.Errorf("serve gRPC: %w", err)
	}
	<-drained
	return nil
}

// newHandler serves the API ahead of Mux. The probes and metrics there, and the page, answer however busy the dispatcher is.
func (s *servers) newHandler() http.Handler {
	api := httpapi.API{Service: s.service, Limiter: s.limiter, Tracer: s.Tracer}
	api.Register(s.Mux)
	page.Register(s.Mux)
	return s.limiter.Pace(api.Functions(s.Mux))
}
