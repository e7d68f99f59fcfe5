package httpapi

import (
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/tracing"
	"github.com/fnfleet/fnfleet/internal/protocol/httpcall"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

const (
	functionPrefix = "/fn/"
	respondAsync   = "respond-async"
	// sandbox gives a function's pages an origin of their own, so that their scripts cannot use the fleet's API.
	sandbox = "sandbox allow-scripts allow-forms allow-popups allow-downloads allow-modals"
)

// Functions serves each function under /fn/NAME, and passes other requests on. It stands ahead of any
// [http.ServeMux], which would clean a path that is the function's to read.
func (a API) Functions(next http.Handler) http.Handler {
	handle := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := a.call(w, r); err != nil {
			writeError(w, err)
		}
	})
	call := a.Limiter.Admit(tracing.Handler(a.Tracer, functionPrefix+"{name}", true, handle), writeError)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.EscapedPath(), functionPrefix) {
			call.ServeHTTP(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

func (a API) call(w http.ResponseWriter, r *http.Request) error {
	escaped, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.EscapedPath(), functionPrefix), "/")
	name, _ := url.PathUnescape(escaped) // the server has parsed it
	if strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		return problem.Errorf(problem.InvalidArgument, "a call is one request and one response, so a function cannot have a WebSocket").
			WithFix("send plain requests")
	}
	// The query is the function's, so the job's options come only from headers.
	spec, err := (&request{Request: r, query: url.Values{"function": {name}}}).jobSpec()
	if err != nil {
		return err
	}
	if spec.Input, err = a.Service.ReadWhole(r.Context(), (&request{Request: r}).body()); err != nil {
		return err
	}
	spec.Http = &fnfleetv1.HTTPRequest{Method: r.Method, Target: "/" + rest, Headers: forwarded(r, functionPrefix+escaped)}
	if r.URL.RawQuery != "" {
		spec.Http.Target += "?" + r.URL.RawQuery
	}

	if prefersAsync(r) {
		resp, err := a.Service.Submit(r.Context(), &fnfleetv1.SubmitRequest{Spec: spec})
		if err != nil {
			return err
		}
		w.Header().Set("Preference-Applied", respondAsync)
		writeAccepted(w, resp.GetJob())
		return nil
	}
	resp, err := a.Service.Run(r.Context(), &fnfleetv1.RunRequest{Spec: spec})
	if err == nil {
		writeResponse(w, r, resp.GetJob(), resp.GetOutput())
	}
	return err
}

// forwarded returns a request's headers as a proxy passes them on.
func forwarded(r *http.Request, prefix string) []*fnfleetv1.HTTPHeader {
	header := r.Header.Clone()
	if client, _, err := net.SplitHostPort(r.RemoteAddr); err == nil {
		header.Set("X-Forwarded-For", strings.Join(append(header.Values("X-Forwarded-For"), client), ", "))
	}
	if r.Host != "" {
		header.Set("Host", r.Host)
	}
	header.Set("X-Forwarded-Prefix", prefix)
	return httpcall.HeadersOf(header)
}

func prefersAsync(r *http.Request) bool {
	for preference := range strings.SplitSeq(strings.Join(r.Header.Values("Prefer"), ","), ",") {
		if name, _, _ := strings.Cut(preference, ";"); strings.EqualFold(strings.TrimSpace(name), respondAsync) {
			return true
		}
	}
	return false
}

// response serves what an HTTP function answered a job with.
func (a API) response(w http.ResponseWriter, r *request) error {
	job, body, err := a.read(r, true)
	switch {
	case err != nil:
		return err
	case !job.GetState().Ended():
		writeAccepted(w, job)
	case job.GetHttp() == nil && job.GetError() == nil:
		return problem.Errorf(problem.FailedPrecondition, "job %s is not one of an HTTP function", job.GetId()).
			WithFix("get /v1/jobs/%s/output", job.GetId())
	default:
		writeResponse(w, r.Request, job, body)
	}
	return nil
}

func writeAccepted(w http.ResponseWriter, job *fnfleetv1.Job) {
	w.Header().Set("Location", "/v1/jobs/"+job.GetId()+"/response")
	setJobHeaders(w, job)
	writeJSON(w, http.StatusAccepted, view.JobOf(job))
}

// writeResponse sends the function's own answer, or else the job, which says why there is none.
func writeResponse(w http.ResponseWriter, r *http.Request, job *fnfleetv1.Job, body []byte) {
	header := w.Header()
	for _, h := range job.GetHttp().GetHeaders() {
		header.Add(h.GetName(), string(h.GetValue()))
	}
	setJobHeaders(w, job)
	if job.GetHttp() == nil {
		code := problem.HTTPStatus(problem.OfJob(job))
		if code == http.StatusUnprocessableEntity {
			code = http.StatusBadGateway
		}
		writeJSON(w, code, view.JobOf(job))
		return
	}

	header.Add("Content-Security-Policy", sandbox)
	header.Set("X-Content-Type-Options", "nosniff")
	if _, typed := header["Content-Type"]; !typed {
		header["Content-Type"] = nil // or the server would guess one
	}
	if r.Method != http.MethodHead {
		header.Set("Content-Length", strconv.Itoa(len(body)))
	}
	w.WriteHeader(int(job.GetHttp().GetStatus()))
	_, _ = w.Write(body)
}
