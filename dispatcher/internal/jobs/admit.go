package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/durationpb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/tracing"
	"github.com/fnfleet/fnfleet/internal/server/access"
)

// maxNameLength bounds a function's name as submitted, and an idempotency key.
const maxNameLength = 512

// TooLarge is the refusal of an input, or of the request around it. A size of -1 is unknown.
func TooLarge(what string, size, limit int64) error {
	input := "the " + what + " is"
	if size >= 0 {
		input += fmt.Sprintf(" %d bytes,", size)
	}
	return problem.Errorf(fnfleetv1.ReasonInputTooLarge, "%s over the limit of %d bytes (%s)", input, limit, bytesText(limit)).
		WithFix("send less, or raise --max-payload")
}

func bytesText(n int64) string { return humanize.IBytes(uint64(n)) } //nolint:gosec // limits are positive

func (s *Service) check(spec *fnfleetv1.JobSpec) error {
	switch {
	case spec.GetFunction() == "":
		return problem.Errorf(problem.InvalidArgument, "no function is named").WithFix("give a function's name or an image reference")
	case len(spec.GetFunction()) > maxNameLength, len(spec.GetIdempotencyKey()) > maxNameLength:
		return problem.Errorf(problem.InvalidArgument, "the function's name or the idempotency key is too long").
			WithFix("use at most %d bytes", maxNameLength)
	case int64(len(spec.GetInput())) > s.cfg.MaxPayload:
		return TooLarge("input", int64(len(spec.GetInput())), s.cfg.MaxPayload)
	}
	if err := cmp.Or(checkDuration("timeout", spec.GetTimeout()), checkDuration("deadline", spec.GetDeadline()), checkDuration("delay", spec.GetDelay())); err != nil {
		return err
	}
	if delay, deadline := spec.GetDelay().AsDuration(), spec.GetDeadline().AsDuration(); deadline > 0 && delay >= deadline {
		return problem.Errorf(problem.InvalidArgument, "the delay of %s leaves no time before the deadline of %s", delay, deadline).
			WithFix("the deadline counts from now, so make it the longer")
	}
	return nil
}

// checkRedisKeepsJobs refuses a job that Redis could drop after it was accepted.
func (s *Service) checkRedisKeepsJobs() error {
	if fault := s.cfg.RedisEviction(); fault != "" {
		return problem.Errorf(fnfleetv1.ReasonRedisMayEvict, "%s", fault)
	}
	return nil
}

func checkDuration(name string, d *durationpb.Duration) error {
	if value := d.AsDuration(); value < 0 || value > definition.MaxDuration {
		return problem.Errorf(problem.InvalidArgument, "the %s is %s", name, value).WithFix("use a value from 0s to %s", definition.MaxDuration)
	}
	return nil
}

// Hints holds what a facade knows of a job and its spec cannot say. See [resolve.Job] and [store.Submission].
type Hints struct {
	Range    string
	Protocol v1alpha1.Protocol
	WholeLog bool
	// OnlyOutput says that the caller sees nothing else of a success, so a cached one needs no job.
	OnlyOutput bool
}

func (s *Service) newSubmission(ctx context.Context, input []byte) store.Submission {
	return store.Submission{
		Input: input, Keep: s.cfg.ResultTTL, KeepSuccess: s.cfg.ResultTTL, MaxOutput: s.cfg.MaxPayload, MaxPoolBytes: s.cfg.MaxPoolBytes,
		Trace: tracing.Pack(ctx),
	}
}

// admit checks a job and resolves its function. Nothing is queued yet.
func (s *Service) admit(ctx context.Context, spec *fnfleetv1.JobSpec, hints Hints, arrived time.Time) (store.Submission, error) {
	if err := cmp.Or(s.check(spec), s.checkRedisKeepsJobs()); err != nil {
		return store.Submission{}, err
	}
	sub := s.newSubmission(ctx, spec.GetInput())
	sub.Delay, sub.WholeLog, sub.Owner, sub.Retry = spec.GetDelay().AsDuration(), hints.WholeLog, access.From(ctx).Name, store.NewTimeout
	if spec.GetTimeout().AsDuration() > 0 {
		sub.Retry = store.SameTimeout
	}
	sub.Deadline = cmp.Or(spec.GetDeadline().AsDuration(), sub.Delay+s.cfg.DefaultDeadline)

	job := resolve.Job{Name: spec.GetFunction(), Input: spec.GetInput(), Range: hints.Range, Protocol: hints.Protocol, OnlyDefined: spec.GetHttp() != nil}
	p, err := s.poolFor(ctx, job, arrived.Add(cmp.Or(spec.GetDeadline().AsDuration(), releaseWait)))
	if err == nil {
		sub.ID, sub.Pool = store.NewJobID(p.ID), p
	}
	if spec.GetIdempotencyKey() != "" && problem.ReasonOf(err) != problem.PermissionDenied {
		err = s.bind(ctx, spec, &sub, err)
	}
	if err != nil {
		return sub, unresolved(ctx, job, err)
	}
	if sub.Pool.Spec.Endpoint != nil && slices.Contains(metadata.ValueFromIncomingContext(ctx, pool.CallerKey), sub.Pool.ID) {
		return sub, problem.Errorf(problem.FailedPrecondition, "the endpoint %s of function %s leads back to that function", sub.Pool.Spec.Endpoint.Target, sub.Pool.Spec.Function).
			WithSpecFix("set spec.endpoint to its own server, not to the fleet")
	}
	sub.Timeout = cmp.Or(spec.GetTimeout().AsDuration(), sub.Pool.Limits.Timeout)
	err = s.prepare(&sub, spec, hints)
	return sub, err
}

// unresolved explains why a name has no pool.
func unresolved(ctx context.Context, job resolve.Job, err error) error {
	switch name := job.Name; {
	case job.OnlyDefined && (errors.Is(err, catalog.ErrUnknown) || errors.Is(err, image.ErrMalformed)):
		return problem.Errorf(problem.NotFound, "no function is named %.80q", name).
			WithFix("see fnfleet functions, or define it with fnfleet deploy or apply")
	case errors.Is(err, image.ErrMalformed):
		return problem.Errorf(problem.InvalidArgument, "%q is neither a function's name nor an image reference", name).
			WithFix("write NAME, REPOSITORY[:TAG] or REPOSITORY@sha256:DIGEST, in lower case, with no space, http:// or empty part, and all 64 digits of a digest")
	case errors.Is(err, catalog.ErrUnknown):
		return problem.Errorf(problem.NotFound, "%v", err).
			WithFix("see fnfleet functions, or define a function that has this name or matches this image's prefix and tag, with --config or fnfleet apply, or run images with --backend docker or kubernetes (--disable-runtimes can turn off binaries and images)")
	}
	return unavailable(ctx, err)
}

// refusal explains why the store did not record a job.
func (s *Service) refusal(ctx context.Context, sub store.Submission, err error) error {
	var fix string
	switch {
	case err == nil:
		return nil
	case errors.Is(err, store.ErrQueueFull):
		fix = "try again later, or raise its spec.maxQueued"
	case errors.Is(err, store.ErrTooManyBytes):
		fix = fmt.Sprintf("its inputs and results may take %s: try again later, raise --max-pool-bytes or lower --result-ttl", bytesText(sub.MaxPoolBytes))
	case errors.Is(err, store.ErrTooManyPools):
		fix = "try again when results have expired, or raise --max-pools"
	default:
		return unavailable(ctx, err)
	}
	return problem.Errorf(problem.ResourceExhausted, "function %s: %v", sub.Pool.Spec.Function, err).WithFix("%s", fix)
}
