package httpapi

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strconv"

	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

func writeError(w http.ResponseWriter, err error) {
	s, code := status.Convert(err), problem.HTTPStatus(err)
	if code == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	writeJSON(w, code, map[string]view.Error{"error": {Reason: s.Code().String(), Cause: fnfleetv1.RefusalOf(err), Message: s.Message()}})
}

// writeJSON gives the length, so that a refusal is whole while its request is still being sent.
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
	nameJob(w, job)
	writeJSON(w, problem.HTTPStatus(problem.OfJob(job)), view.JobOf(job))
}

// writeOutput sends a function's bytes in a way that no browser takes for a page.
func writeOutput(w http.ResponseWriter, job *fnfleetv1.Job, output []byte) {
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Length", strconv.Itoa(len(output)))
	nameJob(w, job)
	_, _ = w.Write(output)
}

func nameJob(w http.ResponseWriter, job *fnfleetv1.Job) {
	w.Header().Set("Fnfleet-Job-Id", job.GetId())
	w.Header().Set("Fnfleet-Job-State", job.GetState().Word())
}
