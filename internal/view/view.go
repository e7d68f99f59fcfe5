// Package view is the JSON form of the API's messages, which HTTP and the CLI share. Scripts depend on
// it: fields may be added, and none may change.
package view

import (
	"encoding/json"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/krm"
)

// Error is a cause of failure.
type Error struct {
	Reason string `json:"reason"`
	// Cause is finer than a refused request's Reason, if there is one.
	Cause   string `json:"cause,omitempty"`
	Message string `json:"message"`
}

func errorOf(e *fnfleetv1.Error) *Error {
	if e == nil {
		return nil
	}
	return &Error{Reason: e.GetReason(), Message: e.GetMessage()}
}

func timeOf(t *timestamppb.Timestamp) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.AsTime()
}

// ParseState reads a filter by state. The empty one selects all.
func ParseState(word string) (fnfleetv1.JobState, error) {
	state := fnfleetv1.ParseJobState(word)
	if word != "" && state == fnfleetv1.JobState_JOB_STATE_UNSPECIFIED {
		return state, fmt.Errorf("unknown state %q; use queued, running, succeeded, failed or cancelled", word)
	}
	return state, nil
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
}

// JobOf converts a job.
func JobOf(j *fnfleetv1.Job) Job {
	return Job{
		ID:         j.GetId(),
		Function:   j.GetFunction(),
		Image:      j.GetImage(),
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
	}
}

// Pod is [fnfleetv1.Pod].
type Pod struct {
	Name      string    `json:"name"`
	Function  string    `json:"function"`
	Pool      string    `json:"pool"`
	State     string    `json:"state"`
	Address   string    `json:"address,omitempty"`
	Leases    int32     `json:"leases"`
	Calls     int64     `json:"calls"`
	CreatedAt time.Time `json:"createdAt"`
	IdleSince time.Time `json:"idleSince,omitzero"`
}

// PodOf converts a pod.
func PodOf(p *fnfleetv1.Pod) Pod {
	return Pod{
		Name:      p.GetName(),
		Function:  p.GetFunction(),
		Pool:      p.GetPool(),
		State:     p.GetState().Word(),
		Address:   p.GetAddress(),
		Leases:    p.GetLeases(),
		Calls:     p.GetCalls(),
		CreatedAt: timeOf(p.GetCreatedAt()),
		IdleSince: timeOf(p.GetIdleSince()),
	}
}

// Function is [fnfleetv1.Function].
type Function struct {
	Name         string          `json:"name"`
	Source       string          `json:"source"`
	Image        string          `json:"image,omitempty"`
	Pool         string          `json:"pool"`
	Queued       int64           `json:"queued"`
	Running      int64           `json:"running"`
	ReadyPods    int32           `json:"readyPods"`
	StartError   *Error          `json:"startError,omitempty"`
	Unresponsive *Error          `json:"unresponsive,omitempty"`
	Build        *Build          `json:"build,omitempty"`
	Manifest     json.RawMessage `json:"manifest,omitempty"`
}

// Build is [fnfleetv1.Build].
type Build struct {
	Phase           string `json:"phase"`
	Error           *Error `json:"error,omitempty"`
	Commit          string `json:"commit,omitempty"`
	Job             string `json:"job,omitempty"`
	ServingCommit   string `json:"servingCommit,omitempty"`
	ServingArtifact string `json:"servingArtifact,omitempty"`
}

// BuildLog is a build, and the log of the last job that it had.
type BuildLog struct {
	*Build
	Log string `json:"log"`
}

// BuildOf converts a build, which may be nil.
func BuildOf(b *fnfleetv1.Build) *Build {
	if b == nil {
		return nil
	}
	return &Build{
		Phase: b.GetPhase().Word(), Error: errorOf(b.GetError()), Commit: b.GetCommit(), Job: b.GetJob(),
		ServingCommit: b.GetServingCommit(), ServingArtifact: b.GetServingArtifact(),
	}
}

// FunctionOf converts a function.
func FunctionOf(f *fnfleetv1.Function) Function {
	return Function{
		Name:         f.GetName(),
		Source:       f.GetSource(),
		Image:        f.GetImage(),
		Pool:         f.GetPool(),
		Queued:       f.GetQueued(),
		Running:      f.GetRunning(),
		ReadyPods:    f.GetReadyPods(),
		StartError:   errorOf(f.GetStartError()),
		Unresponsive: errorOf(f.GetUnresponsive()),
		Build:        BuildOf(f.GetBuild()),
		Manifest:     json.RawMessage(f.GetManifest()),
	}
}

// All converts a list. An empty one encodes as [], not null.
func All[From, To any](from []From, convert func(From) To) []To {
	to := make([]To, len(from))
	for i, item := range from {
		to[i] = convert(item)
	}
	return to
}

// Jobs is a page of jobs.
type Jobs struct {
	Jobs          []Job  `json:"jobs"`
	NextPageToken string `json:"nextPageToken,omitempty"`
}

// Pods is a list of pods.
type Pods struct {
	Pods []Pod `json:"pods"`
}

// Functions is a list of functions.
type Functions struct {
	Functions []Function `json:"functions"`
}
