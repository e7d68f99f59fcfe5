package view

import (
	"time"

	"google.golang.org/grpc/codes"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// EndReasons are the reasons that a job can end with. A filter is checked against them, or a misspelt one would seem to match no job.
var EndReasons = []string{
	fnfleetv1.ReasonArtifactUnavailable, fnfleetv1.ReasonBuildFailed, fnfleetv1.ReasonCancelled, fnfleetv1.ReasonDeadlineExceeded,
	fnfleetv1.ReasonEndpointUnavailable, fnfleetv1.ReasonFunctionFailed, fnfleetv1.ReasonImagePullFailed, fnfleetv1.ReasonInputTooLarge,
	fnfleetv1.ReasonInvalidCommand, fnfleetv1.ReasonInvalidOutput, fnfleetv1.ReasonLoadFailed, fnfleetv1.ReasonOutOfMemory,
	fnfleetv1.ReasonOutputTooLarge, fnfleetv1.ReasonPodLost, fnfleetv1.ReasonPodStartFailed, fnfleetv1.ReasonQuotaExceeded,
	fnfleetv1.ReasonSealed, fnfleetv1.ReasonStepFailed, fnfleetv1.ReasonTimeout, fnfleetv1.ReasonUnschedulable, fnfleetv1.ReasonWorkerLost,
}

// Result converts one of a job's results.
func Result(r *fnfleetv1.Result) krm.Result {
	return krm.Result{Severity: r.GetSeverity(), Message: r.GetMessage(), Resource: r.GetResource(), Field: r.GetField(), File: r.GetFile()}
}

// Job is [fnfleetv1.Job].
type Job struct {
	ID         string       `json:"id"`
	Function   string       `json:"function"`
	Image      string       `json:"image,omitempty"`
	Builtin    string       `json:"builtin,omitempty"`
	Revision   int32        `json:"revision,omitempty"`
	State      string       `json:"state"`
	Attempts   int32        `json:"attempts"`
	Cached     bool         `json:"cached,omitempty"`
	Owner      string       `json:"owner,omitempty"`
	Retryable  bool         `json:"retryable,omitempty"`
	RetryOf    string       `json:"retryOf,omitempty"`
	RetriedAs  string       `json:"retriedAs,omitempty"`
	Pod        string       `json:"pod,omitempty"`
	ExitCode   *int32       `json:"exitCode,omitempty"`
	Signal     string       `json:"signal,omitempty"`
	Log        string       `json:"log,omitempty"`
	Progress   *Progress    `json:"progress,omitempty"`
	Error      *Error       `json:"error,omitempty"`
	Results    []krm.Result `json:"results,omitempty"`
	HTTPStatus int32        `json:"httpStatus,omitempty"`
	OutputSize int64        `json:"outputSize"`
	CreatedAt  time.Time    `json:"createdAt"`
	NotBefore  time.Time    `json:"notBefore,omitzero"`
	StartedAt  time.Time    `json:"startedAt,omitzero"`
	FinishedAt time.Time    `json:"finishedAt,omitzero"`
	Deadline   time.Time    `json:"deadline"`
	ExpiresAt  time.Time    `json:"expiresAt,omitzero"`
	History    []Attempt    `json:"history,omitempty"`
	TraceID    string       `json:"traceId,omitempty"`

	OutputExpired bool `json:"outputExpired,omitempty"`

	Schedule     string    `json:"schedule,omitempty"`
	ScheduledFor time.Time `json:"scheduledFor,omitzero"`

	Priority      string            `json:"priority"`
	Key           string            `json:"key,omitempty"`
	Labels        map[string]string `json:"labels,omitempty"`
	Retries       int32             `json:"retries,omitempty"`
	NextAttemptAt time.Time         `json:"nextAttemptAt,omitzero"`

	Parent string `json:"parent,omitempty"`
	Step   int32  `json:"step,omitempty"`
	Steps  []Step `json:"steps,omitempty"`

	Callback   *Callback  `json:"callback,omitempty"`
	Deliveries []Delivery `json:"deliveries,omitempty"`
}

// JobOf converts a job.
func JobOf(j *fnfleetv1.Job) Job {
	return Job{
		ID:         j.GetId(),
		Function:   j.GetFunction(),
		Image:      j.GetImage(),
		Builtin:    j.GetBuiltin(),
		Revision:   j.GetRevision(),
		State:      j.GetState().Word(),
		Attempts:   j.GetAttempts(),
		Cached:     j.GetCached(),
		Owner:      j.GetOwner(),
		Retryable:  j.GetRetryable(),
		RetryOf:    j.GetRetryOf(),
		RetriedAs:  j.GetRetriedAs(),
		Pod:        j.GetPod(),
		ExitCode:   j.ExitCode,
		Signal:     j.GetSignal(),
		Log:        string(j.GetLog()),
		Progress:   ProgressOf(j.GetProgress()),
		Error:      errorOf(j.GetError()),
		Results:    All(j.GetResults(), Result),
		HTTPStatus: j.GetHttp().GetStatus(),
		OutputSize: j.GetOutputSize(),
		CreatedAt:  timeOf(j.GetCreatedAt()),
		NotBefore:  timeOf(j.GetNotBefore()),
		StartedAt:  timeOf(j.GetStartedAt()),
		FinishedAt: timeOf(j.GetFinishedAt()),
		Deadline:   timeOf(j.GetDeadline()),
		ExpiresAt:  timeOf(j.GetExpiresAt()),
		History:    All(j.GetHistory(), attemptOf),
		TraceID:    j.GetTraceId(),

		OutputExpired: j.GetOutputExpired(),

		Schedule:     j.GetSchedule(),
		ScheduledFor: timeOf(j.GetScheduledFor()),

		Priority:      j.GetPriority().Word(),
		Key:           j.GetKey(),
		Labels:        j.GetLabels(),
		Retries:       j.GetRetries(),
		NextAttemptAt: timeOf(j.GetNextAttemptAt()),

		Parent: j.GetParent(),
		Step:   j.GetStep(),
		Steps:  All(j.GetSteps(), stepOf),

		Callback:   callbackOf(j.GetCallback()),
		Deliveries: All(j.GetDeliveries(), deliveryOf),
	}
}

// Attempt is [fnfleetv1.Attempt].
type Attempt struct {
	Pod          string    `json:"pod"`
	Worker       string    `json:"worker,omitempty"`
	StartedAt    time.Time `json:"startedAt"`
	FinishedAt   time.Time `json:"finishedAt,omitzero"`
	Error        *Error    `json:"error,omitempty"`
	PodCreatedAt time.Time `json:"podCreatedAt,omitzero"`
	PodReadyAt   time.Time `json:"podReadyAt,omitzero"`
	NotNow       bool      `json:"notNow,omitempty"`
}

// Step is [fnfleetv1.Step].
type Step struct {
	Function  string `json:"function"`
	Job       string `json:"job,omitempty"`
	Jobs      int32  `json:"jobs"`
	Succeeded int32  `json:"succeeded"`
}

func stepOf(s *fnfleetv1.Step) Step {
	return Step{Function: s.GetFunction(), Job: s.GetJob(), Jobs: s.GetJobs(), Succeeded: s.GetSucceeded()}
}

func attemptOf(a *fnfleetv1.Attempt) Attempt {
	return Attempt{
		Pod: a.GetPod(), Worker: a.GetWorker(), StartedAt: timeOf(a.GetStartedAt()), FinishedAt: timeOf(a.GetFinishedAt()),
		Error: errorOf(a.GetError()), PodCreatedAt: timeOf(a.GetPodCreatedAt()), PodReadyAt: timeOf(a.GetPodReadyAt()), NotNow: a.GetNotNow(),
	}
}

// Jobs is a page of jobs.
type Jobs struct {
	Jobs          []Job  `json:"jobs"`
	NextPageToken string `json:"nextPageToken,omitempty"`
}

// Bulk is the [fnfleetv1.BulkResult] of cancelling or deleting.
type Bulk struct {
	Count         int64  `json:"count"`
	DryRun        bool   `json:"dryRun,omitempty"`
	NextPageToken string `json:"nextPageToken,omitempty"`
}

// BulkOf returns what converts the answer to a bulk change, or to its dry run.
func BulkOf(dryRun bool) func(*fnfleetv1.BulkResult) Bulk {
	return func(r *fnfleetv1.BulkResult) Bulk {
		return Bulk{Count: r.GetCount(), DryRun: dryRun, NextPageToken: r.GetNextPageToken()}
	}
}

// Retries is the [fnfleetv1.BulkResult] of retrying.
type Retries struct {
	Count         int64     `json:"count"`
	DryRun        bool      `json:"dryRun,omitempty"`
	Jobs          []Job     `json:"jobs"`
	Refusals      []Refusal `json:"refusals"`
	Skipped       int32     `json:"skipped"`
	NextPageToken string    `json:"nextPageToken,omitempty"`
}

// Refusal says why a job was not retried.
type Refusal struct {
	ID    string `json:"id"`
	Error Error  `json:"error"`
}

// RetriesOf is [BulkOf] for a retry.
func RetriesOf(dryRun bool) func(*fnfleetv1.BulkResult) Retries {
	return func(r *fnfleetv1.BulkResult) Retries {
		refusals := All(r.GetRefusals(), func(r *fnfleetv1.RetryFailedResponse_Refusal) Refusal {
			return Refusal{ID: r.GetId(), Error: Error{Reason: codes.Code(r.GetCode()).String(), Message: r.GetMessage()}}
		})
		return Retries{
			Count: r.GetCount(), DryRun: dryRun, Jobs: All(r.GetJobs(), JobOf), Refusals: refusals, Skipped: r.GetSkipped(),
			NextPageToken: r.GetNextPageToken(),
		}
	}
}
