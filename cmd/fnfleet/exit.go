package main

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

const (
	exitFunction = 1
	exitUsage    = 2
	exitFleet    = 3
)

type exitError struct {
	error
	code int
}

func usagef(format string, args ...any) error {
	return exitError{fmt.Errorf(format, args...), exitUsage}
}

// usage marks an error, if there is one, as the user's to mend.
func usage(err error) error {
	if err == nil {
		return nil
	}
	return exitError{err, exitUsage}
}

func exitCode(err error) int {
	if err == nil {
		return 0
	}
	if e, ok := errors.AsType[exitError](err); ok {
		return e.code
	}
	if _, ok := errors.AsType[cli.ExitCoder](err); ok {
		return exitUsage // urfave/cli's own, such as help on an unknown command
	}
	return exitFleet
}

// jobFailure returns nil for a job that has not failed or been cancelled.
func jobFailure(job *fnfleetv1.Job) error {
	if !job.GetState().Ended() || job.GetState() == fnfleetv1.JobState_JOB_STATE_SUCCEEDED {
		return nil
	}
	code := exitFunction
	switch reason := job.GetError().GetReason(); {
	case reason == fnfleetv1.ReasonInvalidCommand:
		code = exitUsage
	case reason == fnfleetv1.ReasonLoadFailed:
	case fnfleetv1.StartFailed(reason), reason == fnfleetv1.ReasonPodLost, reason == fnfleetv1.ReasonWorkerLost, reason == fnfleetv1.ReasonSealed:
		code = exitFleet
	}
	return exitError{errors.New(job.GetError().GetMessage()), code}
}

// explainStatus turns the error of a call to server into one for people. Any other passes through.
func explainStatus(server string, err error) error {
	s, ok := status.FromError(err)
	if !ok || err == nil {
		return err
	}
	message := s.Message()
	if cause := fnfleetv1.RefusalOf(err); s.Code() == codes.FailedPrecondition && (fnfleetv1.SourceFailed(cause) || cause == fnfleetv1.ReasonLoadFailed) {
		return exitError{errors.New(message), exitFunction}
	}
	switch s.Code() { //nolint:exhaustive // the rest are faults of the fleet
	case codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.FailedPrecondition, codes.PermissionDenied:
		return usagef("%s", message)
	case codes.ResourceExhausted:
		if fnfleetv1.InputTooLarge(err) {
			return usagef("%s", message)
		}
		// gRPC itself turns away what is far over the limit.
		if strings.HasPrefix(message, "grpc: ") {
			return usagef("the input is over the fleet's payload limit; send less, or raise --max-payload")
		}
	case codes.Canceled:
		message = "interrupted"
	case codes.Unavailable, codes.Unimplemented:
		if fnfleetv1.RefusalOf(err) == "" {
			cause := strings.Trim(message[strings.LastIndex(message, ": ")+1:], ` "`)
			message = fmt.Sprintf("cannot reach a dispatcher at %s: %s; start one (fnfleet dev), or give its gRPC address with --server", server, cause)
		}
	}
	return errors.New(message)
}

// oneLine also keeps text that a function chose from steering the terminal.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ")
}
