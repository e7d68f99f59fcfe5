// Package httpapi serves the Jobs service over HTTP: inputs and outputs as raw bodies, all else as JSON.
package httpapi

import (
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/view"
)

type api struct {
	service    fnfleetv1.JobsServer
	maxPayload int64
}

// New returns the handler of the routes under /v1/.
func New(service fnfleetv1.JobsServer, maxPayload int64) http.Handler {
	a := api{service: service, maxPayload: maxPayload}
	mux := http.NewServeMux()
	for path, methods := range map[string]map[string]http.Handler{
		"/v1/jobs": {
			http.MethodPost: route(a.submit, jobParameters...),
			http.MethodGet:  route(a.list, "function", "state", "reason", "pageSize", "pageToken"),
		},
		"/v1/run":                {http.MethodPost: route(a.run, jobParameters...)},
		"/v1/jobs/{id}":          {http.MethodGet: route(a.get, "wait")},
		"/v1/jobs/{id}/output":   {http.MethodGet: route(a.output, "wait")},
		"/v1/jobs/{id}/response": {http.MethodGet: route(a.response, "wait")},
		"/v1/jobs/{id}/cancel":   {http.MethodPost: route(a.cancel)},
		"/v1/jobs/{id}/retry":    {http.MethodPost: route(a.retry)},
		"/v1/retry":              {http.MethodPost: route(a.retryFailed, "function", "reason", "pageToken")},
		"/v1/pods":               {http.MethodGet: route(a.pods, "function")},
		"/v1/functions":          {http.MethodGet: route(a.functions)},
	} {
		for method, handler := range methods {
			mux.Handle(method+" "+path, handler)
		}
		allowed := strings.Join(slices.Sorted(maps.Keys(methods)), ", ")
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Allow", allowed)
			writeError(w, status.Errorf(codes.Unimplemented, "%s does not take %s; use %s", path, r.Method, allowed))
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		writeError(w, status.Errorf(codes.NotFound, "there is no route %q; use /v1/run, /v1/jobs, /v1/retry, /v1/pods or /v1/functions", r.URL.Path))
	})
	return mux
}

func (a api) submit(w http.ResponseWriter, r *request) error {
	spec, err := r.jobSpec(a.maxPayload)
	if err != nil {
		return err
	}
	resp, err := a.service.Submit(r.Context(), &fnfleetv1.SubmitRequest{Spec: spec})
	if err != nil {
		return err
	}
	w.Header().Set("Location", "/v1/jobs/"+resp.GetJob().GetId())
	writeJSON(w, http.StatusAccepted, view.JobOf(resp.GetJob()))
	return nil
}

func (a api) run(w http.ResponseWriter, r *request) error {
	spec, err := r.jobSpec(a.maxPayload)
	if err != nil {
		return err
	}
	resp, err := a.service.Run(r.Context(), &fnfleetv1.RunRequest{Spec: spec})
	if err != nil {
		return err
	}
	if job := resp.GetJob(); job.GetState() != fnfleetv1.JobState_JOB_STATE_SUCCEEDED {
		writeJSON(w, statusOfFailure(job.GetError().GetReason()), view.JobOf(job))
		return nil
	}
	writeOutput(w, resp.GetJob(), resp.GetOutput())
	return nil
}

// read returns the job that the path names, after the wait that the query asks for.
func (a api) read(r *request, withOutput bool) (*fnfleetv1.Job, []byte, error) {
	wait, err := r.duration("wait")
	if err != nil {
		return nil, nil, err
	}
	if wait.AsDuration() == 0 {
		resp, err := a.service.Get(r.Context(), &fnfleetv1.GetRequest{Id: r.PathValue("id"), IncludeOutput: withOutput})
		return resp.GetJob(), resp.GetOutput(), err
	}
	resp, err := a.service.Wait(r.Context(), &fnfleetv1.WaitRequest{Id: r.PathValue("id"), Timeout: wait, IncludeOutput: withOutput})
	return resp.GetJob(), resp.GetOutput(), err
}

func (a api) get(w http.ResponseWriter, r *request) error {
	job, _, err := a.read(r, false)
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, view.JobOf(job))
	return nil
}

func (a api) output(w http.ResponseWriter, r *request) error {
	job, output, err := a.read(r, true)
	switch {
	case err != nil:
		return err
	case !job.GetState().Ended():
		return status.Errorf(codes.FailedPrecondition, "job %s is %s and has no output yet; add ?wait=30s to wait for it", job.GetId(), job.GetState().Word())
	case job.GetState() != fnfleetv1.JobState_JOB_STATE_SUCCEEDED && len(output) == 0:
		return status.Errorf(codes.FailedPrecondition, "job %s %s with no output: %s", job.GetId(), job.GetState().Word(), job.GetError().GetMessage())
	}
	writeOutput(w, job, output)
	return nil
}

func (a api) cancel(w http.ResponseWriter, r *request) error {
	resp, err := a.service.Cancel(r.Context(), &fnfleetv1.CancelRequest{Id: r.PathValue("id")})
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, view.JobOf(resp.GetJob()))
	return nil
}

func (a api) retry(w http.ResponseWriter, r *request) error {
	resp, err := a.service.Retry(r.Context(), &fnfleetv1.RetryRequest{Id: r.PathValue("id")})
	if err != nil {
		return err
	}
	w.Header().Set("Location", "/v1/jobs/"+resp.GetJob().GetId())
	writeJSON(w, http.StatusAccepted, view.JobOf(resp.GetJob()))
	return nil
}

func (a api) retryFailed(w http.ResponseWriter, r *request) error {
	// A filter that is ignored would retry every job.
	if n, _ := io.CopyN(io.Discard, r.Body, 1); n > 0 {
		return status.Error(codes.InvalidArgument, "this route takes no body; put its parameters in the query, as in /v1/retry?function=NAME")
	}
	resp, err := a.service.RetryFailed(r.Context(), &fnfleetv1.RetryFailedRequest{
		Function: r.query.Get("function"), Reason: r.query.Get("reason"), PageToken: r.query.Get("pageToken"),
	})
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, view.RetriesOf(resp))
	return nil
}

func (a api) pods(w http.ResponseWriter, r *request) error {
	resp, err := a.service.ListPods(r.Context(), &fnfleetv1.ListPodsRequest{Function: r.query.Get("function")})
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, view.Pods{Pods: view.All(resp.GetPods(), view.PodOf)})
	return nil
}

func (a api) functions(w http.ResponseWriter, r *request) error {
	resp, err := a.service.ListFunctions(r.Context(), &fnfleetv1.ListFunctionsRequest{})
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, view.Functions{Functions: view.All(resp.GetFunctions(), view.FunctionOf)})
	return nil
}
