package view

import (
	"google.golang.org/grpc/codes"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// Retries is [fnfleetv1.RetryFailedResponse].
type Retries struct {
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

// RetriesOf converts the answer to a bulk retry.
func RetriesOf(r *fnfleetv1.RetryFailedResponse) Retries {
	refusals := All(r.GetRefusals(), func(r *fnfleetv1.RetryFailedResponse_Refusal) Refusal {
		return Refusal{ID: r.GetId(), Error: Error{Reason: codes.Code(r.GetCode()).String(), Message: r.GetMessage()}}
	})
	return Retries{Jobs: All(r.GetJobs(), JobOf), Refusals: refusals, Skipped: r.GetSkipped(), NextPageToken: r.GetNextPageToken()}
}
