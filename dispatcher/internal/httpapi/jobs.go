package httpapi

import (
	"cmp"
	"io"
	"net/http"
	"strconv"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/dispatcher/internal/jobs"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

func (a API) submit(w http.ResponseWriter, r *request) error {
	spec, err := r.jobSpec(a.MaxPayload)
	if err != nil {
		return err
	}
	resp, err := a.Service.Submit(r.Context(), &fnfleetv1.SubmitRequest{Spec: spec})
	if err != nil {
		return err
	}
	w.Header().Set("Location", "/v1/jobs/"+resp.GetJob().GetId())
	writeJSON(w, http.StatusAccepted, view.JobOf(resp.GetJob()))
	return nil
}

func (a API) run(w http.ResponseWriter, r *request) error {
	spec, err := r.jobSpec(a.MaxPayload)
	if err != nil {
		return err
	}
	resp, err := a.Service.Run(r.Context(), &fnfleetv1.RunRequest{Spec: spec})
	if err != nil {
		return err
	}
	if job := resp.GetJob(); job.GetState() != fnfleetv1.JobState_JOB_STATE_SUCCEEDED {
		writeFailure(w, job)
		return nil
	}
	writeOutput(w, resp.GetJob(), resp.GetOutput())
	return nil
}

// read returns the job that the path names, after the wait that the query asks for.
func (a API) read(r *request, withOutput bool) (*fnfleetv1.Job, []byte, error) {
	wait, err := r.duration("wait")
	if err != nil {
		return nil, nil, err
	}
	if wait.AsDuration() == 0 {
		resp, err := a.Service.Get(r.Context(), &fnfleetv1.GetRequest{Id: r.PathValue("id"), IncludeOutput: withOutput})
		return resp.GetJob(), resp.GetOutput(), err
	}
	resp, err := a.Service.Wait(r.Context(), &fnfleetv1.WaitRequest{Id: r.PathValue("id"), Timeout: wait, IncludeOutput: withOutput})
	return resp.GetJob(), resp.GetOutput(), err
}

func (a API) get(w http.ResponseWriter, r *request) error {
	job, _, err := a.read(r, false)
	return answer(w, view.JobOf, job, err)
}

// output answers as run does, so that 200 always means a whole result. What a job printed before it failed must be asked for.
func (a API) output(w http.ResponseWriter, r *request) error {
	partial, err := r.boolean("partial", false)
	if err != nil {
		return err
	}
	job, output, err := a.read(r, true)
	if status.Code(err) == codes.FailedPrecondition && !partial {
		// The output of a synchronous call is not kept, and a job that failed is answered without it.
		if job, _, _ := a.read(r, false); job.GetState().Ended() && job.GetState() != fnfleetv1.JobState_JOB_STATE_SUCCEEDED {
			writeFailure(w, job)
			return nil
		}
	}
	switch {
	case err != nil:
		return err
	case !job.GetState().Ended():
		return problem.Errorf(problem.FailedPrecondition, "job %s is %s and has no output yet", job.GetId(), job.GetState().Word()).
			WithFix("add ?wait=30s to wait for it")
	case job.GetState() != fnfleetv1.JobState_JOB_STATE_SUCCEEDED && !partial:
		writeFailure(w, job)
	case job.GetOutputExpired():
		return jobs.OutputExpired(job)
	default:
		writeOutput(w, job, output)
	}
	return nil
}

func (a API) cancel(w http.ResponseWriter, r *request) error {
	resp, err := a.Service.Cancel(r.Context(), &fnfleetv1.CancelRequest{Id: r.PathValue("id")})
	return answer(w, view.JobOf, resp.GetJob(), err)
}

func (a API) delete(w http.ResponseWriter, r *request) error {
	_, err := a.Service.Delete(r.Context(), &fnfleetv1.DeleteRequest{Id: r.PathValue("id")})
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func (a API) retry(w http.ResponseWriter, r *request) error {
	resp, err := a.Service.Retry(r.Context(), &fnfleetv1.RetryRequest{Id: r.PathValue("id")})
	if err != nil {
		return err
	}
	w.Header().Set("Location", "/v1/jobs/"+resp.GetJob().GetId())
	writeJSON(w, http.StatusAccepted, view.JobOf(resp.GetJob()))
	return nil
}

func (a API) retryFailed(w http.ResponseWriter, r *request) error {
	// A filter that is ignored would retry every job.
	if n, _ := io.CopyN(io.Discard, r.Body, 1); n > 0 {
		return problem.Errorf(problem.InvalidArgument, "this route takes no body").
			WithFix("put its parameters in the query, as in /v1/retry?function=NAME")
	}
	resp, err := a.Service.RetryFailed(r.Context(), &fnfleetv1.RetryFailedRequest{
		Function: r.query.Get("function"), Reason: r.query.Get("reason"), PageToken: r.query.Get("pageToken"),
	})
	return answer(w, view.RetriesOf, resp, err)
}

func (a API) list(w http.ResponseWriter, r *request) error {
	req, err := r.listRequest()
	if err != nil {
		return err
	}
	resp, err := a.Service.List(r.Context(), req)
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, view.Jobs{Jobs: view.All(resp.GetJobs(), view.JobOf), NextPageToken: resp.GetNextPageToken()})
	return nil
}

func (r *request) listRequest() (*fnfleetv1.ListRequest, error) {
	state, err := view.ParseState(r.query.Get("state"))
	if err != nil {
		return nil, problem.Wrap(problem.InvalidArgument, err)
	}
	size, err := strconv.ParseInt(cmp.Or(r.query.Get("pageSize"), "0"), 10, 32)
	if err != nil {
		return nil, problem.Errorf(problem.InvalidArgument, "pageSize is %q", r.query.Get("pageSize")).WithFix("write a whole number")
	}
	return &fnfleetv1.ListRequest{
		Function: r.query.Get("function"), State: state, Reason: r.query.Get("reason"),
		PageSize: int32(size), PageToken: r.query.Get("pageToken"),
	}, nil
}
