package jobs

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
)

// bindKey points a submission at the job that its idempotency key stands for. resolveErr says why the
// function's name did not resolve, if it did not: a repeat finds its job even then.
func (s *Service) bindKey(ctx context.Context, spec *fnfleetv1.JobSpec, sub *store.Submission, resolveErr error) error {
	sub.BoundFor = sub.Deadline + sub.Retention.Succeeded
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
		request = fingerprint(spec, sealKey)
		bound, err = s.cfg.Store.Bind(ctx, key, store.Binding{JobID: sub.ID, Request: request, KeyID: sealKey.ID(), Pool: sub.Pool}, sub.BoundFor)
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
		request = fingerprint(spec, sealKey)
	}
	if bound.Request != request {
		return problem.Errorf(problem.AlreadyExists, "idempotency key %q stands for job %s, whose input, timeout, deadline or delay differ", key.Key, bound.JobID).
			WithFix("repeat that request or use another key")
	}
	sub.ID, sub.Pool = bound.JobID, bound.Pool
	return nil
}

// fingerprint hashes a request as it was sent, so that a changed default does not make it another.
func fingerprint(spec *fnfleetv1.JobSpec, key *seal.Key) string {
	hash := key.Hash()
	for _, d := range []time.Duration{spec.GetTimeout().AsDuration(), spec.GetDeadline().AsDuration(), spec.GetDelay().AsDuration()} {
		_, _ = fmt.Fprintf(hash, "%d ", d)
	}
	if req := spec.GetHttp(); req != nil { // headers, such as a trace's, differ from one try to the next
		_, _ = fmt.Fprintf(hash, "%q %q ", req.GetMethod(), req.GetTarget())
	}
	_, _ = hash.Write(spec.GetInput())
	return hex.EncodeToString(hash.Sum(nil))
}
