package httpapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/dispatcher/internal/inflight"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

var statusOfCode = map[codes.Code]int{
	codes.InvalidArgument:    http.StatusBadRequest,
	codes.Unauthenticated:    http.StatusUnauthorized,
	codes.PermissionDenied:   http.StatusForbidden,
	codes.NotFound:           http.StatusNotFound,
	codes.Unimplemented:      http.StatusMethodNotAllowed,
	codes.AlreadyExists:      http.StatusConflict,
	codes.FailedPrecondition: http.StatusConflict,
	codes.ResourceExhausted:  http.StatusTooManyRequests,
	codes.Unavailable:        http.StatusServiceUnavailable,
	codes.Canceled:           http.StatusServiceUnavailable,
	codes.DeadlineExceeded:   http.StatusGatewayTimeout,
}

func statusOfFailure(reason string) int {
	if fnfleetv1.StartFailed(reason) {
		return http.StatusBadGateway
	}
	switch reason {
	case fnfleetv1.ReasonTimeout, fnfleetv1.ReasonDeadlineExceeded:
		return http.StatusGatewayTimeout
	case fnfleetv1.ReasonCancelled:
		return http.StatusConflict
	case fnfleetv1.ReasonPodLost, fnfleetv1.ReasonWorkerLost, fnfleetv1.ReasonSealed:
		return http.StatusBadGateway
	default:
		return http.StatusUnprocessableEntity
	}
}

func writeError(w http.ResponseWriter, err error) {
	s := status.Convert(err)
	code := cmp.Or(statusOfCode[s.Code()], http.StatusInternalServerError)
	if fnfleetv1.InputTooLarge(err) {
		code = http.StatusRequestEntityTooLarge
	}
	if _, stalled := errors.AsType[inflight.StalledError](err); stalled {
		code = http.StatusRequestTimeout
	}
	if code == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	if cause := fnfleetv1.RefusalOf(err); code == http.StatusConflict && (fnfleetv1.StartFailed(cause) || fnfleetv1.SourceFailed(cause)) {
		code = http.StatusBadGateway
	}
	writeJSON(w, code, map[string]view.Error{"error": {Reason: s.Code().String(), Cause: fnfleetv1.RefusalOf(err), Message: s.Message()}})
}

// writeJSON gives the length, so that a refusal is whole while its request is still being sent.
func writeJSON(w http.ResponseWriter, code int, body any) {
	var text bytes.Buffer
	if err := json.NewEncoder(&text).Encode(body); err != nil {
		writeError(w, status.Errorf(codes.Internal, "cannot encode the answer: %v", err))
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
	writeJSON(w, statusOfFailure(job.GetError().GetReason()), view.JobOf(job))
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
