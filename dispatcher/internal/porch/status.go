package porch

import (
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

// maxDetail bounds the results, and the log, in a status. It travels in a header, and gRPC libraries
// in other languages refuse headers over 8 KiB.
const maxDetail = 2000

// refusal gives every fault of an image's lookup the runner's one code. To Porch, NotFound means that no
// executor takes the image.
func refusal(name string, err error) error {
	switch fnfleetv1.RefusalOf(err) {
	case fnfleetv1.ReasonImageNotFound, fnfleetv1.ReasonImageDenied, fnfleetv1.ReasonImageNotAllowed,
		fnfleetv1.ReasonImageUnusable, fnfleetv1.ReasonRegistryUnavailable:
		refused := status.Convert(err).Proto()
		refused.Code, refused.Message = int32(codes.Unknown), fmt.Sprintf("failed to evaluate function %q: %s", name, refused.GetMessage())
		return status.ErrorProto(refused)
	}
	return err
}

func codeOf(cause *fnfleetv1.Error) (code codes.Code, neverReady bool) {
	switch cause.GetReason() {
	case fnfleetv1.ReasonImagePullFailed, fnfleetv1.ReasonUnschedulable:
		return codes.DeadlineExceeded, true // the runner waits a minute for such a pod, and then says this
	case fnfleetv1.ReasonPodStartFailed, fnfleetv1.ReasonQuotaExceeded:
		if cause.GetTimedOut() {
			return codes.DeadlineExceeded, true
		}
		return codes.Unknown, false
	case fnfleetv1.ReasonOutputTooLarge, fnfleetv1.ReasonInputTooLarge:
		return codes.ResourceExhausted, false
	case fnfleetv1.ReasonTimeout, fnfleetv1.ReasonDeadlineExceeded:
		return codes.DeadlineExceeded, false
	case fnfleetv1.ReasonCancelled:
		return codes.Canceled, false
	case fnfleetv1.ReasonPodLost, fnfleetv1.ReasonWorkerLost, fnfleetv1.ReasonEndpointUnavailable:
		return codes.Unavailable, false
	default:
		return codes.Internal, false
	}
}

// failure puts all that is known into the message: a failed call has no response to carry it.
func (e evaluator) failure(name string, job *fnfleetv1.Job) error {
	code, neverReady := codeOf(job.GetError())
	message := fmt.Sprintf("failed to evaluate function %q: ", name)
	if neverReady && e.Namespace != "" {
		message += fmt.Sprintf("no pod in namespace %s became ready: ", e.Namespace)
	}
	message += job.GetError().GetMessage()
	if results := job.GetResults(); len(results) > 0 {
		lines := make([]string, len(results))
		for i, r := range results {
			lines[i] = view.Result(r).String()
		}
		message += fmt.Sprintf("; structured results: %.*s", maxDetail, strings.Join(lines, "; "))
	}
	if log := strings.TrimSpace(string(job.GetLog())); log != "" {
		if len(log) > maxDetail {
			log = log[:maxDetail/2] + " [cut] " + log[len(log)-maxDetail/2:]
		}
		message += "; stderr: " + log
	}
	return status.Error(code, message)
}
