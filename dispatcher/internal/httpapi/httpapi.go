// Package httpapi serves the Jobs service over HTTP: inputs and outputs as raw bodies, all else as JSON.
// The routes are those of api/openapi, and a test holds the two together.
package httpapi

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/trace"
	"sigs.k8s.io/yaml"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/openapi"
	"github.com/fnfleet/fnfleet/dispatcher/internal/inflight"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/tracing"
)

// API is a service in HTTP.
type API struct {
	Service    fnfleetv1.JobsServer
	MaxPayload int64
	Gate       *inflight.Limiter
	Tracer     trace.Tracer
}

// routes is by path and method.
func (a API) routes() map[string]map[string]route {
	return map[string]map[string]route{
		"/v1/jobs": {
			http.MethodPost: handles(a.submit, jobParameters...),
			http.MethodGet:  handles(a.list, "function", "state", "reason", "pageSize", "pageToken"),
		},
		"/v1/run":                {http.MethodPost: handles(a.run, jobParameters...)},
		"/v1/jobs/{id}":          {http.MethodGet: handles(a.get, "wait")},
		"/v1/jobs/{id}/output":   {http.MethodGet: handles(a.output, "wait", "partial")},
		"/v1/jobs/{id}/response": {http.MethodGet: handles(a.response, "wait")},
		"/v1/jobs/{id}/cancel":   {http.MethodPost: handles(a.cancel)},
		"/v1/jobs/{id}/retry":    {http.MethodPost: handles(a.retry)},
		"/v1/retry":              {http.MethodPost: handles(a.retryFailed, "function", "reason", "pageToken")},
		"/v1/functions":          {http.MethodGet: handles(a.functions, "function", "manifests")},
		"/v1/pause":              {http.MethodPost: handles(a.pause, "function")},
		"/v1/resume":             {http.MethodPost: handles(a.resume, "function")},
		"/v1/stats":              {http.MethodGet: handles(a.stats, "function", "steps")},
		"/v1/pods":               {http.MethodGet: handles(a.pods, "function")},
		"/v1/members":            {http.MethodGet: handles(a.members)},
		"/v1/server":             {http.MethodGet: handles(a.server)},
	}
}

// Register serves the routes under /v1/, and their description.
func (a API) Register(outer *http.ServeMux) {
	mux := http.NewServeMux()
	for path, methods := range a.routes() {
		for method, handler := range methods {
			// A page that polls must not fill the collector with traces of its own.
			mux.Handle(method+" "+path, tracing.Handler(a.Tracer, method+" "+path, method != http.MethodGet, handler))
		}
		allowed := strings.Join(slices.Sorted(maps.Keys(methods)), ", ")
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Allow", allowed)
			writeError(w, problem.Errorf(problem.Unimplemented, "%s does not take %s", path, r.Method).WithFix("use %s", allowed))
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		writeError(w, problem.Errorf(problem.NotFound, "there is no route %q", r.URL.Path).
			WithFix("use /v1/run, /v1/jobs or another of those in /openapi.yaml"))
	})
	outer.Handle("/v1/", a.Gate.Admit(mux, writeError))

	outer.Handle("GET /openapi.yaml", document("application/yaml", func() ([]byte, error) { return []byte(openapi.YAML()), nil }))
	outer.Handle("GET /openapi.json", document("application/json", func() ([]byte, error) { return yaml.YAMLToJSON([]byte(openapi.YAML())) }))
}

func document(contentType string, render func() ([]byte, error)) http.HandlerFunc {
	render = sync.OnceValues(render)
	return func(w http.ResponseWriter, _ *http.Request) {
		content, err := render()
		if err != nil {
			writeError(w, err)
			return
		}
		w.Header().Set("Content-Type", contentType)
		_, _ = w.Write(content)
	}
}
