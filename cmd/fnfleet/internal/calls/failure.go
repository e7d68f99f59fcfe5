package calls

import (
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
)

// jobFailure returns nil for a job that has not failed or been cancelled.
func jobFailure(job *fnfleetv1.Job) error {
	if !job.GetState().Ended() || job.GetState() == fnfleetv1.JobState_JOB_STATE_SUCCEEDED {
		return nil
	}
	code := cmdline.ExitFunction
	switch reason := job.GetError().GetReason(); {
	case reason == fnfleetv1.ReasonInvalidCommand:
		code = cmdline.ExitUsage
	case reason == fnfleetv1.ReasonLoadFailed:
	case fnfleetv1.StartFailed(reason), reason == fnfleetv1.ReasonPodLost, reason == fnfleetv1.ReasonWorkerLost, reason == fnfleetv1.ReasonSealed:
		code = cmdline.ExitFleet
	}
	return cmdline.WithCode(code, errors.New(job.GetError().GetMessage()))
}

// explainStatus turns the error of a call to server into one for people. Any other passes through.
func explainStatus(server string, err error) error {
	s, ok := status.FromError(err)
	if !ok || err == nil {
		return err
	}
	message := s.Message()
	if cause := fnfleetv1.RefusalOf(err); s.Code() == codes.FailedPrecondition && (fnfleetv1.SourceFailed(cause) || cause == fnfleetv1.ReasonLoadFailed) {
		return cmdline.WithCode(cmdline.ExitFunction, errors.New(message))
	}
	switch s.Code() { //nolint:exhaustive // the rest are faults of the fleet
	case codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.FailedPrecondition, codes.PermissionDenied:
		return cmdline.Usagef("%s", message)
	case codes.ResourceExhausted:
		if fnfleetv1.InputTooLarge(err) {
			return cmdline.Usagef("%s", message)
		}
		// gRPC itself turns away what is far over the limit.
		if strings.HasPrefix(message, "grpc: ") {
			return cmdline.Usagef("the input is over the fleet's payload limit; send less, or raise --max-payload")
		}
	case codes.Canceled:
		message = "interrupted"
	case codes.Unavailable, codes.Unimplemented:
		if strings.HasPrefix(message, "unknown method") {
			return fmt.Errorf("the dispatcher at %s is of an earlier release, which cannot do this; upgrade it", server)
		}
		if strings.Contains(message, "frame too large") {
			return fmt.Errorf("cannot reach a dispatcher at %s, which answers in plain HTTP; give its gRPC address with --server, by default %s", server, cmdline.DefaultServer)
		}
		if fnfleetv1.RefusalOf(err) == "" {
			cause := strings.Trim(message[strings.LastIndex(message, ": ")+1:], ` "`)
			message = fmt.Sprintf("cannot reach a dispatcher at %s: %s; start one (fnfleet dev), or give its gRPC address with --server", server, cause)
		}
	}
	return errors.New(message)
}
