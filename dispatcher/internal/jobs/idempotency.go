package jobs

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
)

// bindKey points a submission at the job that its idempotency key stands for. resolveErr says why the
// function's name did not resolve, if it did not: a repeat finds its job even then.
func (s *Service) bindKey(ctx context.Context, spec *fnfleetv1.JobSpec, in *input, sub *store.Submission, resolveErr error) error {
	key := store.Key{Function: spec.GetFunction(), Key: spec.GetIdempotencyKey(), Owner: sub.Owner}
	var (
		bound   store.Binding
		sealKey *seal.Key
		request string
		err     error
	)
	if resolveErr == nil {
		if sealKey, err = s.keyFor(sub.Pool.Spec.Protocol); err != nil {
			return err
		}
		if request, err = s.fingerprint(ctx, spec, in, sealKey); err != nil {
			return err
		}
		bound, err = s.cfg.Store.Bind(ctx, key, store.Binding{JobID: sub.ID, Request: request, KeyID: sealKey.ID(), Pool: sub.Pool}, s.bindingTTL(sub))
	} else if bound, err = s.cfg.Store.Binding(ctx, key); errors.Is(err, store.ErrNotFound) {
		return resolveErr
	}
	if err != nil {
		return err
	}
	if request == "" || bound.KeyID != sealKey.ID() {
		if sealKey, err = s.cfg.Store.Keys().Find(bound.KeyID); err != nil {
			return fmt.Errorf("idempotency key %q %w", key.Key, err)
		}
		if request, err = s.fingerprint(ctx, spec, in, sealKey); err != nil {
			return err
		}
	}
	if bound.Request != request {
		return problem.Errorf(problem.AlreadyExists, "idempotency key %q stands for job %s, whose input, times, priority, key, labels or callback differ", key.Key, bound.JobID).
			WithFix("repeat that request or use another key")
	}
	s.followBinding(sub, bound)
	return nil
}

// bindingSlack is how much longer than its key a job's record stays. A repeat that found the key at its last moment must still
// find the record, or it would run the job again.
const bindingSlack = time.Minute

// bindingTTL is how long a key stays bound: until a success at the job's deadline would expire.
func (s *Service) bindingTTL(sub *store.Submission) time.Duration {
	return sub.Deadline + s.retentionOf(sub.Pool).Succeeded
}

// followBinding makes a submission that of the job which a key stands for. The key may have been bound under other settings.
func (s *Service) followBinding(sub *store.Submission, bound store.Binding) {
	sub.ID, sub.Pool, sub.Binding = bound.JobID, bound.Pool, bound
	sub.BoundFor = max(bound.TTL, s.bindingTTL(sub)) + bindingSlack
}

// fingerprint hashes a request as it was sent, so that a changed default does not make it another. It is the same whether the
// input came whole or in parts.
func (s *Service) fingerprint(ctx context.Context, spec *fnfleetv1.JobSpec, in *input, key *seal.Key) (string, error) {
	sum := in.fingerprint
	if sum == nil || in.hashedWith != key.ID() {
		sum = hashOfOptions(spec, key)
		if err := s.copyInput(ctx, sum, in); err != nil {
			return "", err
		}
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

// hashOfOptions begins a fingerprint, which then lacks only the input.
func hashOfOptions(spec *fnfleetv1.JobSpec, key *seal.Key) hash.Hash {
	hash := key.Hash()
	for _, d := range []time.Duration{spec.GetTimeout().AsDuration(), spec.GetDeadline().AsDuration(), spec.GetDelay().AsDuration()} {
		_, _ = fmt.Fprintf(hash, "%d ", d)
	}
	if req := spec.GetHttp(); req != nil { // headers, such as a trace's, differ from one try to the next
		_, _ = fmt.Fprintf(hash, "%q %q ", req.GetMethod(), req.GetTarget())
	}
	if spec.GetPriority() != 0 || spec.GetKey() != "" || len(spec.GetLabels()) > 0 || spec.GetAt() != nil {
		_, _ = fmt.Fprintf(hash, "%d %q %q %d ", spec.GetPriority(), spec.GetKey(), spec.GetLabels(), spec.GetAt().AsTime().UnixMicro()) // fmt sorts a map
	}
	if url := spec.GetCallback(); url != "" {
		_, _ = fmt.Fprintf(hash, "callback %q ", url)
	}
	return hash
}
