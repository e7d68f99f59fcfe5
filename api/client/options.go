package client

import (
	"context"
	"crypto/tls"
	"maps"
	"net"
	"net/url"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// JobOption adjusts a job.
type JobOption func(*fnfleetv1.JobSpec)

// Spec describes a job, for a call of [Client.API] such as BatchSubmit.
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

// WithAt holds the job back until a time, in place of a delay. The zero time, like any that has passed, means now.
func WithAt(t time.Time) JobOption {
	return func(s *fnfleetv1.JobSpec) { s.At = timestampOf(t) }
}

// The priorities of [WithPriority].
const (
	High   = fnfleetv1.Priority_PRIORITY_HIGH
	Normal = fnfleetv1.Priority_PRIORITY_NORMAL
	Low    = fnfleetv1.Priority_PRIORITY_LOW
)

// WithPriority orders the job among its function's. The default is [Normal], and for [Client.Run] it is [High].
func WithPriority(priority fnfleetv1.Priority) JobOption {
	return func(s *fnfleetv1.JobSpec) { s.Priority = priority }
}

// WithKey says whose job this is, such as a customer. Keys with waiting jobs get equal worker time.
func WithKey(key string) JobOption {
	return func(s *fnfleetv1.JobSpec) { s.Key = key }
}

// WithLabel adds a label, by which a [Filter] finds the job.
func WithLabel(name, value string) JobOption { return WithLabels(map[string]string{name: value}) }

// WithLabels is [WithLabel] for several.
func WithLabels(labels map[string]string) JobOption {
	return func(s *fnfleetv1.JobSpec) {
		if s.Labels == nil {
			s.Labels = maps.Clone(labels)
		} else {
			maps.Copy(s.Labels, labels)
		}
	}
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

// ErrPlaintext is the error of a call whose token would have crossed a network in plaintext. Nothing was sent.
var ErrPlaintext = status.Error(codes.Unauthenticated,
	"the token would leave this machine in plaintext; add client.WithTLS, or use client.WithPlaintextToken")

// WithTLS has [New] connect over TLS. config holds the authorities to trust and any client certificate. If it is
// nil, the system's authorities count.
func WithTLS(config *tls.Config) grpc.DialOption {
	return grpc.WithTransportCredentials(credentials.NewTLS(config))
}

// WithToken has a client send a bearer token with each call. Beyond loopback, that needs TLS.
func WithToken(token string) grpc.DialOption {
	return grpc.WithPerRPCCredentials(bearer{token: token})
}

// WithPlaintextToken is [WithToken] for a network that is encrypted by other means, such as a service mesh.
func WithPlaintextToken(token string) grpc.DialOption {
	return grpc.WithPerRPCCredentials(bearer{token: token, anywhere: true})
}

type bearer struct {
	token    string
	anywhere bool
}

func (bearer) RequireTransportSecurity() bool { return false } // that would rule out loopback

func (b bearer) GetRequestMetadata(ctx context.Context, uri ...string) (map[string]string, error) {
	info, _ := credentials.RequestInfoFromContext(ctx)
	if !b.anywhere && credentials.CheckSecurityLevel(info.AuthInfo, credentials.PrivacyAndIntegrity) != nil && !isLoopback(uri[0]) {
		return nil, ErrPlaintext
	}
	return map[string]string{"authorization": "Bearer " + b.token}, nil
}

// isLoopback goes by the name that was dialled, as the connection's other end may be a proxy.
func isLoopback(uri string) bool {
	u, err := url.Parse(uri)
	return err == nil && (u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback())
}
