// Package problem is the project's one error type, which has a reason for programs, and a cause and a fix for people.
// It owns the mapping of reasons to gRPC codes, HTTP statuses and exit codes, which is in reasons.go. It does not
// recognise the errors of libraries: the package that uses a library does that, in one table.
package problem

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// Error is a failure that a user may see. Its message is "CAUSE; FIX". Test for its reason with [errors.Is].
type Error struct {
	Reason Reason
	// Cause is what went wrong.
	Cause error
	// Fix is what to do about it. It is empty if nothing can be done, or if Cause already says so.
	Fix string
	// FixInSpec means that the fix is to change a field of the function's definition.
	FixInSpec bool
	// Permanent means that another try would fail in the same way.
	Permanent bool

	// endedJob means that this is the outcome of an accepted job, and not the refusal of a request.
	endedJob bool
}

// Errorf returns an error whose cause is formatted as by [fmt.Errorf].
func Errorf(reason Reason, format string, args ...any) *Error {
	return &Error{Reason: reason, Cause: fmt.Errorf(format, args...)}
}

// Wrap gives err a reason, in place of any that it has, and keeps its fix. It returns nil if err is nil.
func Wrap(reason Reason, err error) error {
	if err == nil {
		return nil
	}
	e := From(err)
	e.Reason, e.endedJob = reason, false
	return e
}

// WithFix returns a copy of e that says what to do.
func (e Error) WithFix(format string, args ...any) *Error {
	e.Fix = fmt.Sprintf(format, args...)
	return &e
}

// WithSpecFix is [Error.WithFix] for a fix that changes the function's definition.
func (e Error) WithSpecFix(format string, args ...any) *Error {
	e.Fix, e.FixInSpec = fmt.Sprintf(format, args...), true
	return &e
}

// AsPermanent returns a copy of e that is [Error.Permanent].
func (e Error) AsPermanent() *Error {
	e.Permanent = true
	return &e
}

func (e *Error) Error() string {
	if e.Fix == "" {
		return e.Cause.Error()
	}
	return e.Cause.Error() + "; " + e.Fix
}

// Unwrap lets [errors.Is] find both the reason and the cause.
func (e *Error) Unwrap() []error { return []error{e.Reason, e.Cause} }

// From returns any error as an [Error] with the same message, or nil for nil. It finds the reason and the fix through
// wrapping, and in a status that came over gRPC. An error that has no reason gets [Unknown].
func From(err error) *Error {
	if err == nil {
		return nil
	}
	found, message := Error{Reason: Unknown}, err.Error()
	if own, ok := errors.AsType[*Error](err); ok {
		found = *own
	} else if reason, ok := errors.AsType[Reason](err); ok {
		found.Reason = reason
	} else if s, ok := status.FromError(err); ok {
		found, message = fromStatus(s), s.Message()
	} else if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		found.Reason = generalReasons[status.FromContextError(err).Code()]
	}
	cause, endsInFix := strings.CutSuffix(message, "; "+found.Fix)
	if !endsInFix || found.Fix == "" {
		cause, found.Fix = message, ""
	}
	found.Cause = rewordedError{cause, err}
	return &found
}

// rewordedError gives an error another message, and leaves it in the chain.
type rewordedError struct {
	message string
	err     error
}

func (e rewordedError) Error() string { return e.message }
func (e rewordedError) Unwrap() error { return e.err }

// ReasonOf returns the reason that [From] finds, or "" for nil.
func ReasonOf(err error) Reason {
	if err == nil {
		return ""
	}
	return From(err).Reason
}

// OfJob returns why a job failed or was cancelled, or nil if it has done neither.
func OfJob(job *fnfleetv1.Job) error {
	if !job.GetState().Ended() || job.GetState() == fnfleetv1.JobState_JOB_STATE_SUCCEEDED {
		return nil
	}
	e := FromProto(job.GetError())
	e.endedJob = true
	return e
}

// FromProto returns an error that a job, a build or a pool has recorded.
func FromProto(recorded *fnfleetv1.Error) *Error {
	return &Error{Reason: Reason(recorded.GetReason()), Cause: errors.New(recorded.GetMessage())}
}

// Proto returns e as a job, a build or a pool records it. The message is valid UTF-8, without which protobuf would
// refuse to send the whole record.
func (e *Error) Proto() *fnfleetv1.Error {
	return &fnfleetv1.Error{Reason: e.Reason.Public(), Message: strings.ToValidUTF8(e.Error(), "\uFFFD"), TimedOut: e.Reason == PodStartTimedOut}
}

// GRPCStatus lets a gRPC handler return e as it is. The reason and the fix travel as a detail of the status.
func (e *Error) GRPCStatus() *status.Status {
	s := status.New(e.mapping().code, e.Error())
	if e.endedJob || e.Reason.Public() == "" && e.Fix == "" {
		return s
	}
	detailed, err := s.WithDetails(&fnfleetv1.Error{Reason: e.Reason.Public(), Fix: e.Fix})
	if err != nil {
		return s // the fix is not UTF-8
	}
	return detailed
}

// fromStatus is the inverse of [Error.GRPCStatus], without the cause.
func fromStatus(s *status.Status) Error {
	e := Error{Reason: reasonFor("", s.Code())}
	for _, detail := range s.Details() {
		if sent, ok := detail.(*fnfleetv1.Error); ok {
			e.Reason, e.Fix = reasonFor(sent.GetReason(), s.Code()), sent.GetFix()
		}
	}
	return e
}
