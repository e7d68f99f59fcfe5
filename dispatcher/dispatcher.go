// Package dispatcher is the role that callers talk to. It admits jobs, records them, and waits for them on behalf
// of callers; it runs nothing itself, and any replica can answer for any job.
//
// Every job goes through the Jobs service in internal/jobs. HTTP, Porch's protocol and Crossplane's translate to it.
package dispatcher

import (
	"context"
	"net"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/errgroup"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/dispatcher/internal/composition"
	"github.com/fnfleet/fnfleet/dispatcher/internal/inflight"
	"github.com/fnfleet/fnfleet/dispatcher/internal/jobs"
	"github.com/fnfleet/fnfleet/dispatcher/internal/porch"
	"github.com/fnfleet/fnfleet/internal/server/guard"
	"github.com/fnfleet/fnfleet/internal/server/httpserve"
)

// JobsConfig holds the limits of the Jobs service.
type JobsConfig = jobs.Config

// ErrSealedFleet is why a dispatcher with no keys does not start in a fleet that has them.
var ErrSealedFleet = jobs.ErrSealedFleet

// PorchConfig holds the limits of Porch's protocol.
type PorchConfig = porch.Config

// CrossplaneConfig describes the ports that serve only Crossplane's protocol.
type CrossplaneConfig struct {
	Ports []Port
	Guard *guard.Guard
}

// Port is a listener for Crossplane. If Function is set, every call on it goes to that function.
type Port struct {
	net.Listener
	Function string
}

// Config describes a dispatcher.
type Config struct {
	Jobs       JobsConfig
	Limits     Limits
	Porch      PorchConfig
	Crossplane CrossplaneConfig
	Tracer     trace.Tracer
	// Guard protects the listeners GRPC and HTTP.
	Guard *guard.Guard
	GRPC  net.Listener
	// PorchPort may be nil. It has no guard, as Porch has no TLS and no credentials.
	PorchPort net.Listener
	// HTTP may be nil. Mux holds the routes that it serves beside the API's.
	HTTP net.Listener
	Mux  *http.ServeMux
	// DrainTimeout is how long synchronous calls have to end once the dispatcher is told to stop.
	DrainTimeout time.Duration
}

// Run serves until ctx ends, and then drains. It calls ready once it can take jobs.
func Run(ctx context.Context, cfg Config, ready func()) error {
	group, ctx := errgroup.WithContext(ctx)
	service, err := jobs.Start(ctx, cfg.Jobs)
	if err != nil {
		return err
	}
	defer service.Close()
	s := &servers{Config: cfg, service: service, limiter: inflight.New(cfg.Limits, cfg.Jobs.Meter, cfg.Jobs.Log)}

	server := s.newGRPC(cfg.Guard.ServerOptions()...)
	fnfleetv1.RegisterJobsServer(server, service)
	porch.Register(server, service, cfg.Porch)
	composition.Facade{Service: service, Catalog: cfg.Jobs.Catalog}.Register(server)
	group.Go(func() error { return s.serveGRPC(ctx, server, cfg.GRPC) })

	if cfg.PorchPort != nil {
		server := s.newGRPC()
		porch.Register(server, service, cfg.Porch)
		group.Go(func() error { return s.serveGRPC(ctx, server, cfg.PorchPort) })
	}
	for _, port := range cfg.Crossplane.Ports {
		server := s.newGRPC(cfg.Crossplane.Guard.ServerOptions()...)
		composition.Facade{Service: service, Catalog: cfg.Jobs.Catalog, Function: port.Function}.Register(server)
		group.Go(func() error { return s.serveGRPC(ctx, server, port.Listener) })
	}
	if cfg.HTTP != nil {
		handler := s.newHandler()
		group.Go(func() error {
			return httpserve.Run(ctx, s.limiter.Listen(cfg.HTTP), cfg.Guard, handler, cfg.DrainTimeout)
		})
	}
	ready()
	return group.Wait()
}
