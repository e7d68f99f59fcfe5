package httpapi

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/view"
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
	if cause := fnfleetv1.RefusalOf(err); code == http.StatusConflict && (fnfleetv1.StartFailed(cause) || fnfleetv1.SourceFailed(cause)) {
		code = http.StatusBadGateway
	}
	writeJSON(w, code, map[string]view.Error{"error": {Reason: s.Code().String(), Cause: fnfleetv1.RefusalOf(err), Message: s.Message()}})
}

func writeJSON(w http.ResponseWriter, code int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the caller has gone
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
