package dispatcher

import (
	"net/http"
	"time"

	"github.com/fnfleet/fnfleet/dispatcher/internal/httpapi"
	"github.com/fnfleet/fnfleet/dispatcher/internal/inflight"
	"github.com/fnfleet/fnfleet/dispatcher/internal/jobs"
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
	gate *inflight.Gate
}

func newDoors(cfg Config) *doors {
	return &doors{cfg, inflight.New(cfg.Limits, cfg.Jobs.Metrics, cfg.Jobs.Log)}
}

// newHandler serves the API ahead of Mux, whose probes and metrics answer however busy the dispatcher is.
func (d *doors) newHandler(service *jobs.Service) http.Handler {
	d.Mux.Handle("/v1/", httpapi.Admit(d.gate, httpapi.New(service, d.Jobs.MaxPayload)))
	return d.gate.Pace(httpapi.Functions(service, d.Jobs.MaxPayload, d.gate, d.Mux))
}
