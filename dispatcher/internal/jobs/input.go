package jobs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash"
	"io"

	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/dispatcher/internal/inflight"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/blob"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// This file takes a job's input in. A small one is held whole, and goes into Redis. A large one passes through to the blob store.

// Body is an input that has not been read yet.
type Body struct {
	// Reader gives [io.EOF] only if the caller has sent all of it.
	io.Reader
	// Size is -1 if it is unknown.
	Size int64
}

// input is a job's input on its way in. It is in a blob; or else yet to be read from rest, and then whole is at most its start; or else whole.
type input struct {
	whole []byte
	rest  *Body
	blob  *blob.Ref
	// fingerprint was made as the blob was written, if the job has an idempotency key. hashedWith is the id of its seal key.
	fingerprint hash.Hash
	hashedWith  string
}

// SubmitFrom is [Service.Submit] for an input that is read as it comes.
func (s *Service) SubmitFrom(ctx context.Context, spec *fnfleetv1.JobSpec, body *Body) (*fnfleetv1.SubmitStreamResponse, error) {
	accepted := s.submit(ctx, Hints{Body: body}, spec)[0]
	if accepted.Err != nil {
		return nil, accepted.Err
	}
	return &fnfleetv1.SubmitStreamResponse{Job: accepted.Job.Job, Repeat: accepted.Repeat}, nil
}

// ReadWhole reads a body that must be held in one piece.
func (s *Service) ReadWhole(ctx context.Context, body *Body) ([]byte, error) {
	whole, err := inflight.ReadAll(ctx, body, body.Size, s.cfg.MaxPayload)
	if errors.Is(err, inflight.ErrTooLarge) {
		return nil, s.cfg.TooLargeWhole("input", body.Size)
	}
	return whole, unreadBody(err)
}

func unreadBody(err error) error {
	if _, ok := status.FromError(err); !ok {
		return problem.Errorf(problem.InvalidArgument, "cannot read the body: %v", err)
	}
	return err
}

// heldUpTo returns the largest input that is read whole for a job. That is all that may be, unless its function is known to
// stream: the input itself decides the protocol of an undeclared image, and the cache needs its digest.
func (s *Service) heldUpTo(ctx context.Context, job resolve.Job) int64 {
	entry, err := s.cfg.Resolver.Function(ctx, job)
	if err != nil {
		return s.cfg.MaxPayload
	}
	if spec := &entry.Function.Spec; spec.Protocol != v1alpha1.ProtocolStdio || spec.Builtin != "" || spec.Endpoint != "" || entry.Limits().CacheTTL > 0 {
		return s.cfg.MaxPayload
	}
	return min(blob.Threshold, s.cfg.MaxPayload)
}

// beginInput reads a body, which may be nil, if that is small enough to hold. Otherwise it leaves it in in.rest.
func (s *Service) beginInput(ctx context.Context, in *input, job resolve.Job, body *Body, streaming store.Streaming) (err error) {
	switch {
	case body == nil:
		return nil
	case streaming.Max == 0 || body.Size >= 0 && body.Size <= min(blob.Threshold, s.cfg.MaxPayload):
		in.whole, err = s.ReadWhole(ctx, body)
		return err
	case body.Size > streaming.Max:
		return tooLarge("input", body.Size, streaming.Max)
	}
	head, err := inflight.ReadAll(ctx, body, body.Size, s.heldUpTo(ctx, job))
	if errors.Is(err, inflight.ErrTooLarge) {
		in.rest = &Body{Reader: io.MultiReader(bytes.NewReader(head), body), Size: body.Size}
		in.whole = head
		return nil
	}
	in.whole = head
	return unreadBody(err)
}

// storeInput writes a submission's input to a blob, if that is large and its pool streams. resolveErr is as for [Service.bindKey].
func (s *Service) storeInput(ctx context.Context, in *input, spec *fnfleetv1.JobSpec, sub *store.Submission, resolveErr error) error {
	if resolveErr != nil {
		if in.rest == nil {
			return nil
		}
		// Only a repeat can still be accepted, and it may have to complete its job.
		bound, err := s.cfg.Store.Binding(ctx, store.Key{Function: spec.GetFunction(), Key: spec.GetIdempotencyKey(), Owner: sub.Owner})
		if err != nil || spec.GetIdempotencyKey() == "" || problem.ReasonOf(resolveErr) == problem.PermissionDenied {
			return resolveError(ctx, resolve.Job{Name: spec.GetFunction()}, resolveErr)
		}
		sub.Pool = bound.Pool
	}
	streams := sub.Streaming.Max > 0 && sub.Pool.Spec.Streams()
	switch {
	case in.rest != nil && !streams:
		return s.notStreamed(sub.Pool, in.rest.Size)
	case in.rest == nil && (!streams || len(in.whole) <= blob.Threshold || sub.Pool.Limits.CacheTTL > 0):
		return nil
	}
	// This takes the place of the call's reservation, which covers what has been read so far.
	memory := s.cfg.Store.Blobs().UploadMemory() + max(blob.Threshold, int64(len(in.whole)))
	if in.rest == nil {
		in.rest = &Body{Reader: bytes.NewReader(in.whole)}
	} else if err := inflight.Reserve(ctx, memory, inflight.ShortWait); err != nil {
		return err
	}
	writer, err := s.cfg.Store.CreateBlob(ctx)
	if err != nil {
		return storeError(ctx, err)
	}
	defer writer.Close()
	to := io.Writer(writer)
	if spec.GetIdempotencyKey() != "" {
		key, err := s.keyFor(sub.Pool.Spec.Protocol)
		if err != nil {
			return err
		}
		in.fingerprint, in.hashedWith = hashOfOptions(spec, key), key.ID()
		to = io.MultiWriter(writer, in.fingerprint)
	}
	if n, err := io.Copy(to, io.LimitReader(in.rest, sub.Streaming.Max+1)); n > sub.Streaming.Max {
		return tooLarge("input", -1, sub.Streaming.Max)
	} else if err != nil {
		return unreadBody(err)
	}
	in.blob, err = writer.Commit()
	in.whole, in.rest, sub.Input, sub.InputBlob = nil, nil, nil, in.blob
	return err
}

// copyInput writes all of an input that has been taken in.
func (s *Service) copyInput(ctx context.Context, to io.Writer, in *input) error {
	if in.blob == nil {
		_, err := to.Write(in.whole)
		return err
	}
	reader, err := s.cfg.Store.Blobs().Reader(ctx, in.blob)
	if err != nil {
		return err
	}
	defer func() { _ = reader.Close() }()
	_, err = io.Copy(to, reader)
	return err
}

// notStreamed refuses an input that is too large for a function which must hold it whole. A size of -1 is unknown.
func (s *Service) notStreamed(p *pool.Pool, size int64) error {
	err := tooLarge("input", size, s.cfg.MaxPayload)
	if s.cfg.MaxStreamed <= s.cfg.MaxPayload {
		return err
	}
	err.Cause = fmt.Errorf("%w, as function %s has the protocol %s and must hold it whole", err.Cause, p.Spec.Function, p.Spec.Protocol)
	return err.WithFix("send less, or raise --max-message (only programs with the protocol stdio take up to --max-payload)")
}
