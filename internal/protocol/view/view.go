// Package view is the JSON form of the API's messages, which HTTP and the CLI share. Scripts depend on
// it: fields may be added, and none may change. api/openapi describes it.
package view

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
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

// All converts a list. An empty one encodes as [], not null.
func All[From, To any](from []From, convert func(From) To) []To {
	to := make([]To, len(from))
	for i, item := range from {
		to[i] = convert(item)
	}
	return to
}
