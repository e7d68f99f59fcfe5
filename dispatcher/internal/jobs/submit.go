package jobs

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/function/pipeline"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/tracing"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane"
	"github.com/fnfleet/fnfleet/internal/protocol/httpcall"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
	"github.com/fnfleet/fnfleet/internal/server/access"
)

const maxBatch = 1000

// Submit implements [fnfleetv1.JobsServer].
func (s *Service) Submit(ctx context.Context, req *fnfleetv1.SubmitRequest) (*fnfleetv1.SubmitResponse, error) {
	accepted := s.submit(ctx, Hints{}, req.GetSpec())[0]
	if accepted.Err != nil {
		return nil, accepted.Err
	}
	return &fnfleetv1.SubmitResponse{Job: accepted.Job.Job}, nil
}

// BatchSubmit implements [fnfleetv1.JobsServer].
func (s *Service) BatchSubmit(ctx context.Context, req *fnfleetv1.BatchSubmitRequest) (*fnfleetv1.BatchSubmitResponse, error) {
	if err := mayChange(ctx); err != nil {
		return nil, err
	}
	if n := len(req.GetSpecs()); n > maxBatch {
		return nil, problem.Errorf(problem.InvalidArgument, "the batch has %d jobs", n).WithFix("send at most %d at a time", maxBatch)
	}
	resp := &fnfleetv1.BatchSubmitResponse{}
	for _, accepted := range s.submit(ctx, Hints{}, req.GetSpecs()...) {
		item := &fnfleetv1.BatchSubmitResponse_Item{Repeat: accepted.Repeat}
		if refusal := status.Convert(accepted.Err); accepted.Err != nil {
			item.Outcome = &fnfleetv1.BatchSubmitResponse_Item_Refusal{
				Refusal: &fnfleetv1.BatchSubmitResponse_Refusal{Code: uint32(refusal.Code()), Message: refusal.Message(), Reason: fnfleetv1.RefusalOf(accepted.Err)},
			}
		} else {
			item.Outcome = &fnfleetv1.BatchSubmitResponse_Item_Job{Job: accepted.Job.Job}
		}
		resp.Items = append(resp.Items, item)
	}
	return resp, nil
}

// submit admits and enqueues jobs. Each is accepted or refused by itself.
func (s *Service) submit(ctx context.Context, hints Hints, specs ...*fnfleetv1.JobSpec) []store.Accepted {
	outcomes := make([]store.Accepted, len(specs))
	var (
		admitted []store.Submission
		indexes  []int // in specs, of each admitted job
		arrived  = time.Now()
	)
	for i, spec := range specs {
		sub, err := s.admit(ctx, spec, hints, arrived)
		if outcomes[i].Err = err; err != nil {
			s.countSubmission(err)
			continue
		}
		admitted, indexes = append(admitted, sub), append(indexes, i)
	}
	for n, accepted := range s.enqueue(ctx, admitted...) {
		outcomes[indexes[n]] = accepted
	}
	return outcomes
}

// maxNameLength bounds a function's name as submitted, and an idempotency key.
const maxNameLength = 512

// Hints holds what the servers of other protocols know of a job beyond its spec. See [resolve.Job] and [store.Submission].
type Hints struct {
	Range    string
	Protocol v1alpha1.Protocol
	WholeLog bool
	// OnlyOutput says that the caller sees nothing else of a success, so a cached one needs no job.
	OnlyOutput bool
	// Body, unless it is nil, is the input. Its caller also takes the output as a stream.
	Body *Body
}

// releaseWait is how long a job with no deadline of its own waits to be admitted, while its function has no release yet.
const releaseWait = time.Minute

// admit decides whether a job may be submitted: it checks the request and the caller, resolves the function to a pool,
// binds the idempotency key, and prepares the input. Nothing is queued yet.
func (s *Service) admit(ctx context.Context, spec *fnfleetv1.JobSpec, hints Hints, arrived time.Time) (store.Submission, error) {
	if err := cmp.Or(mayChange(ctx), s.checkSpec(spec), checkControls(spec), s.checkRedisKeepsJobs()); err != nil {
		return store.Submission{}, err
	}
	sub := s.newSubmission(ctx, spec.GetInput())
	sub.Delay, sub.WholeLog, sub.Owner, sub.Retry = delayOf(spec), hints.WholeLog, access.From(ctx).Name, store.NewTimeout
	sub.Priority, sub.FairKey, sub.Labels = spec.GetPriority(), spec.GetKey(), spec.GetLabels()
	if hints.Protocol != "" {
		sub.Streaming = store.Streaming{}
	}
	if spec.GetAt() != nil {
		sub.At = spec.GetAt().AsTime()
	}
	if spec.GetTimeout().AsDuration() > 0 {
		sub.Retry = store.SameTimeout
	}
	sub.Deadline = cmp.Or(spec.GetDeadline().AsDuration(), sub.Delay+s.cfg.DefaultDeadline)

	job := resolve.Job{Name: spec.GetFunction(), Input: spec.GetInput(), Range: hints.Range, Protocol: hints.Protocol, OnlyDefined: spec.GetHttp() != nil, Key: spec.GetKey()}
	in := &input{whole: spec.GetInput()}
	if err := s.beginInput(ctx, in, job, hints.Body, sub.Streaming); err != nil {
		return sub, err
	}
	job.Input, sub.Input = in.whole, in.whole
	p, err := s.poolFor(ctx, job, arrived.Add(cmp.Or(spec.GetDeadline().AsDuration(), releaseWait)))
	if err == nil {
		sub.ID, sub.Pool = store.NewJobID(p.ID), p
	}
	target, refusal := s.callbacks.Admit(spec.GetCallback())
	sub.Callback, err = target, cmp.Or(refusal, err) // a repeat finds its job even while its receiver is full
	if err := s.storeInput(ctx, in, spec, &sub, err); err != nil {
		return sub, err
	}
	if spec.GetIdempotencyKey() != "" && problem.ReasonOf(err) != problem.PermissionDenied {
		err = s.bindKey(ctx, spec, in, &sub, err)
	}
	if err != nil {
		return sub, resolveError(ctx, job, err)
	}
	if sub.Pool.Spec.Endpoint != nil && slices.Contains(metadata.ValueFromIncomingContext(ctx, pool.CallerKey), sub.Pool.ID) {
		return sub, problem.Errorf(problem.FailedPrecondition, "the endpoint %s of function %s leads back to that function", sub.Pool.Spec.Endpoint.Target, sub.Pool.Spec.Function).
			WithSpecFix("set spec.endpoint to its own server, not to the fleet")
	}
	sub.Timeout = cmp.Or(spec.GetTimeout().AsDuration(), sub.Pool.Limits.Timeout)
	err = s.prepareInput(&sub, spec, hints)
	return sub, err
}

// enqueue records admitted jobs in Redis, where the pool's limits may still refuse them. Every job passes through here:
// a submitted one, a synchronous call and a retry.
func (s *Service) enqueue(ctx context.Context, subs ...store.Submission) []store.Accepted {
	for i := range subs {
		subs[i].Retention = s.retentionOf(subs[i].Pool)
		if subs[i].Digest != "" && subs[i].Pool.Spec.IsPipeline() {
			subs[i].Digest = s.digestWithSteps(ctx, &subs[i])
		}
	}
	outcomes := s.cfg.Store.Submit(ctx, subs...)
	for i, sub := range subs {
		outcomes[i].Err = enqueueError(ctx, sub, outcomes[i].Err)
		if s.countSubmission(outcomes[i].Err); outcomes[i].Err != nil {
			continue
		}
		s.countCache(sub, outcomes[i].Job != nil && outcomes[i].Job.GetCached())
		if span := trace.SpanFromContext(ctx); span.IsRecording() {
			span.SetAttributes(tracing.Job(sub.ID, sub.Pool.Spec.Function)...)
		}
		if s.cfg.Log.Enabled(ctx, slog.LevelDebug) {
			s.cfg.Log.Debug("job accepted", append(tracing.LogJob(sub.ID, sub.Pool.Spec.Function, sub.Trace), "caller", sub.Owner)...)
		}
	}
	return outcomes
}

// poolFor resolves a job. While its function's first release is on the way, it waits for that until the given time.
func (s *Service) poolFor(ctx context.Context, job resolve.Job, until time.Time) (*pool.Pool, error) {
	if err := s.mayResolve(ctx, job); err != nil {
		return nil, err
	}
	for {
		functions := s.cfg.Catalog.Current()
		p, err := s.cfg.Resolver.ForJob(ctx, job)
		if err == nil {
			return p, mayUse(ctx, p.Spec.Function)
		}
		reason := problem.ReasonOf(err)
		if reason.Public() == "" {
			return nil, err
		}
		// Another replica may have told the caller of a release, or a new definition, that this one has not heard of.
		if latest, _ := s.cfg.Catalog.Refresh(ctx); latest != nil && latest != functions {
			continue
		}
		if reason != fnfleetv1.ReasonBuilding {
			return nil, err
		}
		select {
		case <-functions.Outdated():
		case <-time.After(time.Until(until)):
			return nil, err
		case <-s.stopping:
			return nil, err
		case <-ctx.Done():
			return nil, err
		}
	}
}

func (s *Service) checkSpec(spec *fnfleetv1.JobSpec) error {
	switch {
	case spec.GetFunction() == "":
		return problem.Errorf(problem.InvalidArgument, "no function is named").WithFix("give a function's name or an image reference")
	case len(spec.GetFunction()) > maxNameLength, len(spec.GetIdempotencyKey()) > maxNameLength:
		return problem.Errorf(problem.InvalidArgument, "the function's name or the idempotency key is too long").
			WithFix("use at most %d bytes", maxNameLength)
	case int64(len(spec.GetInput())) > s.cfg.MaxPayload:
		return s.cfg.TooLargeWhole("input", int64(len(spec.GetInput())))
	}
	if err := cmp.Or(checkDuration("timeout", spec.GetTimeout()), checkDuration("deadline", spec.GetDeadline()), checkDuration("delay", spec.GetDelay())); err != nil {
		return err
	}
	if err := checkAt(spec); err != nil {
		return err
	}
	if delay, deadline := delayOf(spec), spec.GetDeadline().AsDuration(); deadline > 0 && delay >= deadline {
		return problem.Errorf(problem.InvalidArgument, "the delay of %s leaves no time before the deadline of %s", delay.Round(time.Millisecond), deadline).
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

func (s *Service) newSubmission(ctx context.Context, input []byte) store.Submission {
	sub := store.Submission{Input: input, MaxOutput: s.cfg.MaxPayload, Trace: tracing.Pack(ctx)}
	if blobs := s.cfg.Store.Blobs(); blobs != nil {
		sub.Streaming = store.Streaming{Max: s.cfg.MaxStreamed, Store: blobs.Tag()}
	}
	return sub
}

// prepareInput checks a job's input against its pool's protocol, and gives it the form in which it is stored.
func (s *Service) prepareInput(sub *store.Submission, job *fnfleetv1.JobSpec, hints Hints) (err error) {
	spec, head := &sub.Pool.Spec, job.GetHttp()
	if sub.InputBlob != nil && !spec.Streams() { // an idempotency key has led to an earlier pool
		return s.notStreamed(sub.Pool, sub.InputBlob.Size)
	}
	if spec.IsPipeline() { // its steps get the body alone
		sub.Parent = store.Parent{AsHTTP: head != nil, ContentType: pipeline.TypeOf(withContentType(head, job.GetContentType()).GetHeaders())}
		head = nil
	}
	if head != nil {
		hints.Protocol = v1alpha1.ProtocolHTTP
	}
	if hints.Protocol != "" && hints.Protocol != spec.Protocol && (head != nil || hints.Protocol == v1alpha1.ProtocolCrossplane || spec.Protocol == v1alpha1.ProtocolCrossplane) {
		return problem.Errorf(problem.FailedPrecondition, "function %s has the protocol %s, and this call is in %s", spec.Function, spec.Protocol, hints.Protocol).
			WithSpecFix("call another, or correct its spec.protocol")
	}
	if spec.IsHTTP() {
		if sub.Input, err = httpcall.Encode(withContentType(head, job.GetContentType()), sub.Input); err != nil {
			return problem.Wrap(problem.InvalidArgument, err)
		}
	}
	return s.setKeyAndDigest(sub)
}

// withContentType returns a request, which may be nil, with a Content-Type. One that it has already stays.
func withContentType(head *fnfleetv1.HTTPRequest, mediaType string) *fnfleetv1.HTTPRequest {
	const name = "Content-Type"
	if mediaType == "" || slices.ContainsFunc(head.GetHeaders(), func(h *fnfleetv1.HTTPHeader) bool { return strings.EqualFold(h.GetName(), name) }) {
		return head
	}
	headers := append(slices.Clip(head.GetHeaders()), &fnfleetv1.HTTPHeader{Name: name, Value: []byte(mediaType)})
	return &fnfleetv1.HTTPRequest{Method: head.GetMethod(), Target: head.GetTarget(), Headers: headers}
}

// setKeyAndDigest chooses the key that seals a job and, if its function has a cache, computes the digest under
// which its result is cached.
func (s *Service) setKeyAndDigest(sub *store.Submission) (err error) {
	spec, cached, canonical := &sub.Pool.Spec, sub.Pool.Limits.CacheTTL > 0 && sub.InputBlob == nil, sub.Input
	if spec.Protocol == v1alpha1.ProtocolCrossplane {
		if cached {
			canonical, err = crossplane.Canonical(sub.Input)
		} else {
			err = crossplane.CheckRequest(sub.Input)
		}
		if err != nil {
			return problem.Wrap(problem.InvalidArgument, fmt.Errorf("function %s: %w", spec.Function, err))
		}
	}
	if sub.Key, err = s.keyFor(spec.Protocol); err != nil || !cached {
		return err
	}

	// The TTL is part of the digest, so that lowering it takes effect at once.
	hash := sub.Key.Hash()
	_, _ = fmt.Fprintf(hash, "%s %d %d %t ", spec.Hash(), sub.Pool.Limits.CacheTTL, sub.MaxOutput, sub.WholeLog)
	_, _ = hash.Write(canonical)
	sub.Digest = hex.EncodeToString(hash.Sum(nil))
	return nil
}

// TooLargeWhole is the refusal of an input that must be held whole, or of the request around it. A size of -1 is unknown.
func (c *Config) TooLargeWhole(what string, size int64) error {
	err := tooLarge(what, size, c.MaxPayload)
	if c.MaxStreamed > c.MaxPayload {
		return err.WithFix("stream it to a function with the protocol stdio, or raise --max-message, the part of --max-payload that may be held whole")
	}
	return err
}

func tooLarge(what string, size, limit int64) *problem.Error {
	input := "the " + what + " is"
	if size >= 0 {
		input += fmt.Sprintf(" %d bytes,", size)
	}
	return problem.Errorf(fnfleetv1.ReasonInputTooLarge, "%s over the limit of %d bytes (%s)", input, limit, bytesText(limit)).
		WithFix("send less, or raise --max-payload")
}

// resolveError explains why a name has no pool.
func resolveError(ctx context.Context, job resolve.Job, err error) error {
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
	return storeError(ctx, err)
}

// enqueueError explains why the store did not record a job.
func enqueueError(ctx context.Context, sub store.Submission, err error) error {
	var fix string
	switch {
	case err == nil:
		return nil
	case errors.Is(err, store.ErrQueueFull):
		fix = "try again later, or raise its spec.maxQueued"
	case errors.Is(err, store.ErrKeyQueueFull):
		fix = fmt.Sprintf("try again when jobs of the key %q have started, or raise spec.perKey.maxQueued", cmp.Or(sub.FairKey, sub.Owner))
	case errors.Is(err, store.ErrTooManyBytes):
		fix = fmt.Sprintf("its inputs and results may take %s: try again later, or %s", bytesText(sub.Retention.MaxBytes), view.FreeSpace)
	case errors.Is(err, store.ErrTooManyPools):
		fix = "try again when results have expired, or raise --max-pools"
	default:
		return storeError(ctx, err)
	}
	return problem.Errorf(problem.ResourceExhausted, "function %s: %v", sub.Pool.Spec.Function, err).WithFix("%s", fix)
}

func (s *Service) countSubmission(err error) {
	s.submissions.WithLabelValues(status.Code(err).String()).Inc()
}

// countCache counts a cache hit or miss. An image's is counted under its profile, which holds the cache's settings.
func (s *Service) countCache(sub store.Submission, hit bool) {
	if sub.Digest != "" {
		s.cfg.Meter.CacheAsked(cmp.Or(sub.Pool.Spec.Profile, sub.Pool.Spec.Function), hit)
	}
}

func bytesText(n int64) string { return humanize.IBytes(uint64(n)) } //nolint:gosec // limits are positive
