// Package dispatcher is a fleet's front door. It admits jobs, records them, and waits for them on behalf
// of callers; it runs nothing itself, and any replica can answer for any job.
//
// The Jobs service in internal/jobs is the one way in. HTTP, Porch's protocol and Crossplane's are translations onto it.
package dispatcher

import (
	"context"
	"net"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/dispatcher/internal/composition"
	"github.com/fnfleet/fnfleet/dispatcher/internal/jobs"
	"github.com/fnfleet/fnfleet/dispatcher/internal/porch"
	"github.com/fnfleet/fnfleet/internal/certs"
	"github.com/fnfleet/fnfleet/internal/httpserve"
)

// JobsConfig holds the limits of the Jobs service.
type JobsConfig = jobs.Config

// PorchConfig holds the limits of Porch's protocol.
type PorchConfig = porch.Config

// CrossplaneConfig describes the ports that serve only Crossplane's protocol.
type CrossplaneConfig struct {
	Ports []Port
	// Certs returns the ports' certificates as they are now. If it is nil, they are plaintext.
	Certs func() (certs.Files, error)
}

// Port is a listener, and the function that it stands for, if only one.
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
	GRPC       net.Listener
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
	doors := newDoors(cfg)

	server := doors.newServer()
	fnfleetv1.RegisterJobsServer(server, service)
	porch.Register(server, service, cfg.Porch)
	composition.Facade{Runner: service, Catalog: cfg.Jobs.Catalog}.Register(server)
	group.Go(func() error { return serve(ctx, server, cfg.GRPC, cfg.DrainTimeout) })

	var secure []grpc.ServerOption
	if cfg.Crossplane.Certs != nil {
		secure = composition.MutualTLS(cfg.Crossplane.Certs, cfg.Jobs.Log)
	}
	for _, port := range cfg.Crossplane.Ports {
		server := doors.newServer(secure...)
		composition.Facade{Runner: service, Catalog: cfg.Jobs.Catalog, Function: port.Function}.Register(server)
		group.Go(func() error { return serve(ctx, server, port.Listener, cfg.DrainTimeout) })
	}
	if cfg.HTTP != nil {
		handler := doors.newHandler(service)
		group.Go(func() error { return httpserve.Run(ctx, cfg.HTTP, handler, cfg.DrainTimeout) })
	}
	ready()
	return group.Wait()
}
