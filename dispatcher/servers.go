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

// DefaultLimits returns the limits that nobody has set. They suit a dispatcher with 1 GiB of memory.
func DefaultLimits() Limits {
	return Limits{MaxBytes: 96 << 20, MaxCalls: 4000, MaxWatches: 256, MaxConnections: 5000, StallTimeout: 15 * time.Second}
}

// doors makes a dispatcher's servers, which share its limits.
type doors struct {
	Config
	gate *inflight.Limiter
}

func newDoors(cfg Config) *doors {
	return &doors{cfg, inflight.New(cfg.Limits, cfg.Jobs.Meter, cfg.Jobs.Log)}
}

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

// newHandler serves the API ahead of Mux. The probes and metrics there, and the page, answer however busy the dispatcher is.
func (d *doors) newHandler(service *jobs.Service) http.Handler {
	api := httpapi.API{Service: service, MaxPayload: d.Jobs.MaxPayload, Gate: d.gate, Tracer: d.Tracer}
	api.Register(d.Mux)
	page.Register(d.Mux)
	return d.gate.Pace(api.Functions(d.Mux))
}
