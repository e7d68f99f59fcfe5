package problem_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// overGRPC returns the error that a client gets when a handler returns err.
func overGRPC(err error) error { return status.ErrorProto(status.Convert(err).Proto()) }

func TestTheReasonAndTheFixSurviveWrappingAndGRPC(t *testing.T) {
	for _, reason := range []problem.Reason{
		problem.NotFound, problem.CallerGone, fnfleetv1.ReasonImageDenied, fnfleetv1.ReasonSealed, problem.DispatcherLacksKeys,
		fnfleetv1.ReasonSourceInvalid, problem.UploadInvalid,
	} {
		err := fmt.Errorf("outer: %w", problem.Errorf(reason, "one; two: %w", io.EOF).WithFix("do %d; or else", 3))
		if !errors.Is(err, reason) || !errors.Is(err, io.EOF) || errors.Is(err, problem.Internal) {
			t.Errorf("%s: errors.Is is wrong about %v", reason, err)
		}
		for _, got := range []*problem.Error{problem.From(err), problem.From(overGRPC(err))} {
			if got.Reason != reason || got.Cause.Error() != "outer: one; two: EOF" || got.Fix != "do 3; or else" || got.Error() != err.Error() {
				t.Errorf("%s: got %#v", reason, got)
			}
		}
	}
}

func TestEachInterfaceReportsAReason(t *testing.T) {
	refused := func(reason problem.Reason) error { return problem.Errorf(reason, "cause") }
	failed := func(reason string) error {
		return problem.OfJob(&fnfleetv1.Job{State: fnfleetv1.JobState_JOB_STATE_FAILED, Error: &fnfleetv1.Error{Reason: reason}})
	}
	for name, tc := range map[string]struct {
		err        error
		code       codes.Code
		public     string
		http, exit int
	}{
		"a bad request":         {refused(problem.InvalidArgument), codes.InvalidArgument, "", http.StatusBadRequest, 2},
		"a refused input":       {refused(fnfleetv1.ReasonInputTooLarge), codes.ResourceExhausted, "InputTooLarge", http.StatusRequestEntityTooLarge, 2},
		"a job's large input":   {failed(fnfleetv1.ReasonInputTooLarge), codes.ResourceExhausted, "", http.StatusUnprocessableEntity, 1},
		"a lost pod":            {failed(fnfleetv1.ReasonPodLost), codes.Unavailable, "", http.StatusBadGateway, 3},
		"a job's new reason":    {failed("Novel"), codes.Unavailable, "", http.StatusUnprocessableEntity, 1},
		"a failed build":        {refused(fnfleetv1.ReasonBuildFailed), codes.FailedPrecondition, "BuildFailed", http.StatusBadGateway, 1},
		"a build's deadline":    {refused(fnfleetv1.ReasonDeadlineExceeded), codes.FailedPrecondition, "DeadlineExceeded", http.StatusConflict, 2},
		"a keyless dispatcher":  {refused(problem.DispatcherLacksKeys), codes.Unavailable, "Sealed", http.StatusServiceUnavailable, 3},
		"a stalled request":     {refused(problem.RequestStalled), codes.DeadlineExceeded, "", http.StatusRequestTimeout, 3},
		"the outer reason wins": {problem.Wrap(problem.InvalidArgument, refused(problem.Unavailable)), codes.InvalidArgument, "", http.StatusBadRequest, 2},
		"a library's status":    {problem.From(status.Error(codes.NotFound, "")), codes.NotFound, "", http.StatusNotFound, 2},
		"a context":             {problem.From(context.DeadlineExceeded), codes.DeadlineExceeded, "", http.StatusGatewayTimeout, 3},
		"no reason":             {io.EOF, codes.Unknown, "", http.StatusInternalServerError, 3},
	} {
		got := fmt.Sprint(status.Code(tc.err), fnfleetv1.RefusalOf(tc.err), problem.HTTPStatus(tc.err), problem.ExitCode(tc.err))
		if want := fmt.Sprint(tc.code, tc.public, tc.http, tc.exit); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestSuccessIsNoError(t *testing.T) {
	for _, state := range []fnfleetv1.JobState{fnfleetv1.JobState_JOB_STATE_QUEUED, fnfleetv1.JobState_JOB_STATE_SUCCEEDED} {
		if err := problem.OfJob(&fnfleetv1.Job{State: state, Error: &fnfleetv1.Error{Reason: fnfleetv1.ReasonPaused}}); problem.ExitCode(err) != 0 {
			t.Errorf("%s: %v", state, err)
		}
	}
	if problem.Wrap(problem.Internal, nil) != nil || problem.From(nil) != nil || problem.ReasonOf(nil) != "" {
		t.Error("nil became an error")
	}
}
