package dispatcher

import (
	"net/http"

	"github.com/fnfleet/fnfleet/dispatcher/internal/httpapi"
	"github.com/fnfleet/fnfleet/dispatcher/internal/jobs"
	"github.com/fnfleet/fnfleet/dispatcher/internal/page"
)

// newHandler serves the API ahead of Mux. The probes and metrics there, and the page, answer however busy the dispatcher is.
func (d *doors) newHandler(service *jobs.Service) http.Handler {
	api := httpapi.API{Service: service, MaxPayload: d.Jobs.MaxPayload, Gate: d.gate, Tracer: d.Tracer}
	api.Register(d.Mux)
	page.Register(d.Mux)
	return d.gate.Pace(api.Functions(d.Mux))
}
