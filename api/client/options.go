package client

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// JobOption adjusts a job.
type JobOption func(*fnfleetv1.JobSpec)

// Spec describes a job, for a batch.
func Spec(function string, input []byte, opts ...JobOption) *fnfleetv1.JobSpec {
	spec := &fnfleetv1.JobSpec{Function: function, Input: input}
	for _, opt := range opts {
		opt(spec)
	}
	return spec
}

// WithTimeout bounds each attempt, in place of the function's timeout.
func WithTimeout(d time.Duration) JobOption {
	return func(s *fnfleetv1.JobSpec) { s.Timeout = durationpb.New(d) }
}

// WithDeadline bounds the whole job from its submission, delay and waiting included.
func WithDeadline(d time.Duration) JobOption {
	return func(s *fnfleetv1.JobSpec) { s.Deadline = durationpb.New(d) }
}

// WithDelay holds the job back.
func WithDelay(d time.Duration) JobOption {
	return func(s *fnfleetv1.JobSpec) { s.Delay = durationpb.New(d) }
}

// WithIdempotencyKey makes the request safe to repeat: the same key and request name the same job.
func WithIdempotencyKey(key string) JobOption {
	return func(s *fnfleetv1.JobSpec) { s.IdempotencyKey = key }
}

// WithContentType gives the input's media type, such as application/json, to a function with the protocol http.
func WithContentType(mediaType string) JobOption {
	return func(s *fnfleetv1.JobSpec) { s.ContentType = mediaType }
}

// WithRequest makes the input the body of this request, for a function with the protocol http. target is the path and
// the query, and header may be nil.
func WithRequest(method, target string, header map[string][]string) JobOption {
	req := &fnfleetv1.HTTPRequest{Method: method, Target: target}
	for _, name := range slices.Sorted(maps.Keys(header)) {
		for _, value := range header[name] {
			req.Headers = append(req.Headers, &fnfleetv1.HTTPHeader{Name: name, Value: []byte(value)})
		}
	}
	return func(s *fnfleetv1.JobSpec) { s.Http = req }
}
