// Package fnfleetv1 is the fleet's gRPC API. Most programs reach it through package client.
package fnfleetv1

import (
	"strings"

	"google.golang.org/grpc/status"
)

// Values of [Error.Reason].
const (
	// ReasonFunctionFailed means that the function exited with a code other than 0, or died of a signal.
	ReasonFunctionFailed = "FunctionFailed"
	// ReasonInvalidOutput means that a KRM function exited with 0 but printed no ResourceList.
	ReasonInvalidOutput = "InvalidOutput"
	// ReasonOutputTooLarge means that the function printed more than the payload limit.
	ReasonOutputTooLarge = "OutputTooLarge"
	// ReasonTimeout means that an attempt outlasted its timeout.
	ReasonTimeout = "Timeout"
	// ReasonDeadlineExceeded means that the job did not end by its deadline.
	ReasonDeadlineExceeded = "DeadlineExceeded"
	// ReasonCancelled means that someone cancelled the job, or that its synchronous caller left.
	ReasonCancelled = "Cancelled"
	// ReasonInvalidCommand means that the function's command is missing or cannot be executed.
	ReasonInvalidCommand = "InvalidCommand"
	// ReasonPodStartFailed means that a pod did not start, for a cause that may pass.
	ReasonPodStartFailed = "PodStartFailed"
	// ReasonPodLost means that the pod died during the job's last attempt.
	ReasonPodLost = "PodLost"
	// ReasonWorkerLost means that the worker died during the job's last attempt.
	ReasonWorkerLost = "WorkerLost"
)

// ReasonInputTooLarge is the reason of the [Error] among the details of a ResourceExhausted status that
// trying again cannot mend.
const ReasonInputTooLarge = "InputTooLarge"

// InputTooLarge reports whether err is the refusal of an input over the payload limit.
func InputTooLarge(err error) bool {
	for _, detail := range status.Convert(err).Details() {
		if e, ok := detail.(*Error); ok && e.GetReason() == ReasonInputTooLarge {
			return true
		}
	}
	return false
}

// Ended reports whether the state is final.
func (x JobState) Ended() bool {
	return x == JobState_JOB_STATE_SUCCEEDED || x == JobState_JOB_STATE_FAILED || x == JobState_JOB_STATE_CANCELLED
}

// Word returns the state as HTTP and the CLI spell it, such as "queued".
func (x JobState) Word() string {
	return strings.ToLower(strings.TrimPrefix(x.String(), "JOB_STATE_"))
}

// Word returns the state as HTTP and the CLI spell it, such as "ready".
func (x PodState) Word() string {
	return strings.ToLower(strings.TrimPrefix(x.String(), "POD_STATE_"))
}

// ParseJobState is the inverse of [JobState.Word]. An unknown word is JOB_STATE_UNSPECIFIED.
func ParseJobState(word string) JobState {
	return JobState(JobState_value["JOB_STATE_"+strings.ToUpper(word)])
}

// ParsePodState is the inverse of [PodState.Word]. An unknown word is POD_STATE_UNSPECIFIED.
func ParsePodState(word string) PodState {
	return PodState(PodState_value["POD_STATE_"+strings.ToUpper(word)])
}
