package dispatcher

import (
	"net/http"

	"github.com/fnfleet/fnfleet/dispatcher/internal/httpapi"
	"github.com/fnfleet/fnfleet/dispatcher/internal/jobs"
)

// Limits bounds what callers can make one dispatcher hold.
type Limits struct{}

// DefaultLimits returns the limits that nobody has set.
func DefaultLimits() Limits { return Limits{} }

// doors makes a dispatcher's servers, which share its limits.
type doors struct{ Config }

func newDoors(cfg Config) *doors { return &doors{cfg} }

func (d *doors) newHandler(service *jobs.Service) http.Handler {
	d.Mux.Handle("/v1/", httpapi.New(service, d.Jobs.MaxPayload))
	return httpapi.Functions(service, d.Jobs.MaxPayload, d.Mux)
}
