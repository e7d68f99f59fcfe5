package httpapi

import (
	"cmp"
	"net/http"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/dispatcher/internal/jobs"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

func (a API) submit(w http.ResponseWriter, r *request) error {
	spec, err := r.jobSpec()
	if err != nil {
		return err
	}
	resp, err := a.Service.SubmitFrom(r.Context(), spec, r.body())
	if err != nil {
		return err
	}
	w.Header().Set("Location", "/v1/jobs/"+resp.GetJob().GetId())
	writeJSON(w, http.StatusAccepted, view.JobOf(resp.GetJob()))
	return nil
}

func (a API) run(w http.ResponseWriter, r *request) error {
	spec, err := r.jobSpec()
	if err != nil {
		return err
	}
	output, err := a.Service.RunFrom(r.Context(), spec, r.body())
	if err != nil {
		return err
	}
	if job := output.Job; job.GetState() != fnfleetv1.JobState_JOB_STATE_SUCCEEDED {
		writeFailure(w, job)
		return nil
	}
	return writePayload(w, r, output)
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
	wait, err := r.duration("wait")
	if err != nil {
		return err
	}
	output, err := a.Service.OpenOutput(r.Context(), r.PathValue("id"), wait)
	if status.Code(err) == codes.FailedPrecondition && !partial {
		// The output of a synchronous call is not kept, and a job that failed is answered without it.
		if job, _, _ := a.read(r, false); job.GetState().Ended() && job.GetState() != fnfleetv1.JobState_JOB_STATE_SUCCEEDED {
			writeFailure(w, job)
			return nil
		}
	}
	if err != nil {
		return err
	}
	switch job := output.Job; {
	case !job.GetState().Ended():
		return problem.Errorf(problem.FailedPrecondition, "job %s is %s and has no output yet", job.GetId(), job.GetState().Word()).
			WithFix("add ?wait=30s to wait for it")
	case job.GetState() != fnfleetv1.JobState_JOB_STATE_SUCCEEDED && !partial:
		writeFailure(w, job)
	case job.GetOutputExpired():
		return jobs.OutputExpired(job)
	default:
		return writePayload(w, r, output)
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
	empty, badEmpty := r.boolean("emptyInput", false)
	body, err := a.Service.ReadWhole(r.Context(), r.body())
	req := &fnfleetv1.RetryRequest{Id: r.PathValue("id")}
	switch {
	case err != nil || badEmpty != nil:
		return cmp.Or(err, badEmpty)
	case empty && len(body) > 0:
		return problem.Errorf(problem.InvalidArgument, "the request has both a body and emptyInput").WithFix("give one of them")
	case empty:
		req.Input = []byte{}
	case len(body) > 0:
		req.Input = body
	}
	resp, err := a.Service.Retry(r.Context(), req)
	if err != nil {
		return err
	}
	w.Header().Set("Location", "/v1/jobs/"+resp.GetJob().GetId())
	writeJSON(w, http.StatusAccepted, view.JobOf(resp.GetJob()))
	return nil
}

func (a API) input(w http.ResponseWriter, r *request) error {
	input, err := a.Service.OpenInput(r.Context(), r.PathValue("id"))
	if err != nil {
		return err
	}
	return writePayload(w, r, input)
}
