// Package httpapi serves the Jobs service over HTTP: inputs and outputs as raw bodies, all else as JSON.
// It only translates, and leaves every decision about a job to the service. A test keeps its routes equal to api/openapi's.
package httpapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"sigs.k8s.io/yaml"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/openapi"
	"github.com/fnfleet/fnfleet/dispatcher/internal/inflight"
	"github.com/fnfleet/fnfleet/dispatcher/internal/jobs"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/tracing"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

// API is the HTTP form of a Jobs service.
type API struct {
	Service *jobs.Service
	Limiter *inflight.Limiter
	Tracer  trace.Tracer
}

// routes returns the handlers by path and method.
func (a API) routes() map[string]map[string]route {
	return map[string]map[string]route{
		"/v1/jobs": {
			http.MethodPost: handles(a.submit, jobParameters...),
			http.MethodGet:  handles(a.list, listParameters...),
		},
		"/v1/run":                {http.MethodPost: handles(a.run, jobParameters...)},
		"/v1/jobs/{id}":          {http.MethodGet: handles(a.get, "wait"), http.MethodDelete: handles(a.delete)},
		"/v1/jobs/{id}/output":   {http.MethodGet: handles(a.output, "wait", "partial")},
		"/v1/jobs/{id}/response": {http.MethodGet: handles(a.response, "wait")},
		"/v1/jobs/{id}/log":      {http.MethodGet: handles(a.log, "follow")},
		"/v1/jobs/{id}/cancel":   {http.MethodPost: handles(a.cancel)},
		"/v1/jobs/{id}/input":    {http.MethodGet: handles(a.input)},
		"/v1/jobs/{id}/retry":    {http.MethodPost: handles(a.retry, "emptyInput")},
		"/v1/retry":              {http.MethodPost: handlesBulk(a.bulkRetry)},
		"/v1/cancel":             {http.MethodPost: handlesBulk(a.bulkCancel)},
		"/v1/delete":             {http.MethodPost: handlesBulk(a.bulkDelete)},
		"/v1/functions":          {http.MethodGet: handles(a.functions, "function", "manifests")},
		"/v1/pause":              {http.MethodPost: handles(a.pause, "function")},
		"/v1/resume":             {http.MethodPost: handles(a.resume, "function")},
		"/v1/schedules":          {http.MethodGet: handles(a.schedules, "function", "pageToken")},
		"/v1/fire":               {http.MethodPost: handles(a.fire, "function", "schedule")},
		"/v1/revisions":          {http.MethodGet: handles(a.revisions, "function")},
		"/v1/rollback":           {http.MethodPost: handles(a.rollback, "function", "revision")},
		"/v1/promote":            {http.MethodPost: handles(a.promote, "function")},
		"/v1/stats":              {http.MethodGet: handles(a.stats, "function", "steps")},
		"/v1/pods":               {http.MethodGet: handles(a.pods, "function")},
		"/v1/members":            {http.MethodGet: handles(a.members)},
		"/v1/callback-secret":    {http.MethodGet: handles(a.callbackSecret, "schedules")},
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
	outer.Handle("/v1/", a.Limiter.Admit(mux, writeError))

	outer.Handle("GET /openapi.yaml", document("application/yaml", func() ([]byte, error) { return []byte(openapi.YAML()), nil }))
	outer.Handle("GET /openapi.json", document("application/json", sync.OnceValues(func() ([]byte, error) {
		return yaml.YAMLToJSON([]byte(openapi.YAML()))
	})))
}

func document(contentType string, render func() ([]byte, error)) http.HandlerFunc {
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

type request struct {
	*http.Request
	query url.Values
}

// route is a handler, and the parameters that it reads.
type route struct {
	handle     func(http.ResponseWriter, *request) error
	parameters []string
}

func handles(handle func(http.ResponseWriter, *request) error, parameters ...string) route {
	return route{handle, parameters}
}

// ServeHTTP refuses a query that the handler would ignore: a misspelt delay must not run a job at once.
func (rt route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		err = problem.Errorf(problem.InvalidArgument, "the query is malformed (%v)", err).WithFix("percent-encode its values")
	}
	for name, values := range query {
		if !slices.Contains(rt.parameters, name) {
			err = problem.Errorf(problem.InvalidArgument, "unknown parameter %q", name).
				WithFix("this route takes %s", cmp.Or(strings.Join(rt.parameters, ", "), "none"))
		} else if len(values) > 1 && name != "label" {
			err = problem.Errorf(problem.InvalidArgument, "parameter %q is given %d times", name, len(values)).WithFix("give it once")
		}
	}
	if err == nil {
		err = rt.handle(w, &request{Request: r, query: query})
	}
	if err != nil {
		writeError(w, err)
	}
}

// duration returns nil for a parameter that is absent.
func (r *request) duration(name string) (*durationpb.Duration, error) {
	text := r.query.Get(name)
	if text == "" {
		return nil, nil
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		return nil, problem.Errorf(problem.InvalidArgument, "%s is %q", name, text).
			WithFix("write a duration with its unit, such as 500ms, 30s, 5m or, for a day, 24h")
	}
	return durationpb.New(d), nil
}

// boolean returns fallback for a parameter that is absent.
func (r *request) boolean(name string, fallback bool) (bool, error) {
	value, err := strconv.ParseBool(cmp.Or(r.query.Get(name), strconv.FormatBool(fallback)))
	if err != nil {
		return false, problem.Errorf(problem.InvalidArgument, "%s is %q", name, r.query.Get(name)).WithFix("write true or false")
	}
	return value, nil
}

// body returns a request's body, of which nothing has been read.
func (r *request) body() *jobs.Body { return &jobs.Body{Reader: r.Body, Size: r.ContentLength} }

func writeError(w http.ResponseWriter, err error) {
	s, code := status.Convert(err), problem.HTTPStatus(err)
	if code == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	writeJSON(w, code, map[string]view.Error{"error": {Reason: s.Code().String(), Cause: fnfleetv1.RefusalOf(err), Message: s.Message()}})
}

// writeJSON sets Content-Length, so that a client can read all of a refusal while it is still sending its request.
func writeJSON(w http.ResponseWriter, code int, body any) {
	var text bytes.Buffer
	if err := json.NewEncoder(&text).Encode(body); err != nil {
		writeError(w, problem.Errorf(problem.Internal, "cannot encode the answer: %v", err))
		return
	}
	w.Header().Set("Content-Length", strconv.Itoa(text.Len()))
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(code)
	_, _ = text.WriteTo(w)
}

// writeFailure sends a job that failed or was cancelled, with the status of its reason.
func writeFailure(w http.ResponseWriter, job *fnfleetv1.Job) {
	setJobHeaders(w, job)
	writeJSON(w, problem.HTTPStatus(problem.OfJob(job)), view.JobOf(job))
}

func setJobHeaders(w http.ResponseWriter, job *fnfleetv1.Job) {
	w.Header().Set("Fnfleet-Job-Id", job.GetId())
	w.Header().Set("Fnfleet-Job-State", job.GetState().Word())
}

// answer writes a call's response, unless the call has failed.
func answer[From, To any](w http.ResponseWriter, convert func(From) To, resp From, err error) error {
	if err == nil {
		writeJSON(w, http.StatusOK, convert(resp))
	}
	return err
}
