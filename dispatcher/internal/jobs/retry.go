package jobs

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/dispatcher/internal/inflight"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/protocol/httpcall"
)

// ReadInput implements [fnfleetv1.JobsServer].
func (s *Service) ReadInput(ctx context.Context, req *fnfleetv1.ReadInputRequest) (*fnfleetv1.ReadInputResponse, error) {
	kept, err := s.OpenInput(ctx, req.GetId())
	if err != nil {
		return nil, err
	}
	if kept.blob != nil && kept.Size() > s.cfg.MaxPayload {
		return nil, notOneMessage("input", kept, s.cfg.MaxPayload).WithFix("read it with StreamInput, or the Go client's OpenInput")
	}
	whole, err := s.inOnePiece(ctx, kept)
	return &fnfleetv1.ReadInputResponse{Input: whole}, err
}

// OpenInput returns the input of an unfinished or retryable job. It must be read before ctx ends.
func (s *Service) OpenInput(ctx context.Context, id string) (*Payload, error) {
	if err := mayReadData(ctx); err != nil {
		return nil, err
	}
	job, err := s.read(ctx, id, store.Summary, "")
	if err != nil {
		return nil, err
	}
	if pool.IsBuild(job.GetFunction()) { // it may hold the credentials of package registries
		return nil, problem.Errorf(problem.FailedPrecondition, "job %s is a build, whose input is not shown", job.GetId()).WithFix("see fnfleet build-log")
	}
	if err := inflight.Reserve(ctx, job.InputSize, inflight.ShortWait); err != nil {
		return nil, err
	}
	switch original := s.cfg.Store.Originals(ctx, job.GetId())[0]; {
	case errors.Is(original.Err, store.ErrNotFound):
		if job, err = s.read(ctx, id, store.Summary, ""); err != nil { // it may have ended meanwhile
			return nil, err
		}
		return nil, inputGone(job)
	case original.Err != nil:
		return nil, storeError(ctx, original.Err)
	case original.Pool.Spec.IsHTTP():
		return &Payload{Job: job.Job, inline: httpcall.Body(original.Input)}, nil
	default:
		return s.open(ctx, job.Job, original.Input, original.InputBlob)
	}
}

// inputGone says why a job has no input.
func inputGone(job *store.Job) error {
	switch id := job.GetId(); {
	case job.GetState() != fnfleetv1.JobState_JOB_STATE_FAILED:
		return problem.Errorf(problem.FailedPrecondition, "job %s has the state %s, and its input is gone", id, job.GetState().Word()).
			WithFix("an input is kept until its job ends, and after that only if it failed")
	case job.GetParent() != "":
		return problem.Errorf(problem.FailedPrecondition, "job %s is a step of a pipeline, whose job has its input", id).WithFix("retry its parent, %s", job.GetParent())
	case job.GetRetriedAs() != "":
		return problem.Errorf(problem.FailedPrecondition, "the input of job %s went when it was retried", id).WithFix("see job %s", job.GetRetriedAs())
	case job.GetOutputExpired():
		return problem.Errorf(problem.FailedPrecondition, "the input of job %s has expired", id).
			WithFix("submit it again with a new idempotency key, and raise spec.keep.failed to keep inputs longer")
	default:
		return problem.Errorf(problem.FailedPrecondition, "the input of job %s was not kept, as that of a build or of a synchronous call with no idempotency key is not", id).
			WithFix("submit it again")
	}
}

// Retry implements [fnfleetv1.JobsServer].
func (s *Service) Retry(ctx context.Context, req *fnfleetv1.RetryRequest) (*fnfleetv1.RetryResponse, error) {
	if err := mayChange(ctx); err != nil {
		return nil, err
	}
	size := int64(len(req.GetInput()))
	if size > s.cfg.MaxPayload {
		return nil, s.cfg.TooLargeWhole("input", size)
	}
	job, err := s.read(ctx, req.GetId(), store.Summary, "")
	if err != nil {
		return nil, err
	}
	outcome := store.Accepted{}
	if job.GetRetryable() {
		outcomes, err := s.retry(ctx, []string{job.GetId()}, size+job.InputSize, req.Input, time.Now().Add(releaseWait))
		if err != nil {
			return nil, err
		}
		outcome = outcomes[0]
	} else {
		outcome.Job, outcome.Err = s.existingRetry(ctx, job.GetId(), req.Input)
	}
	if outcome.Err != nil {
		return nil, outcome.Err
	}
	return &fnfleetv1.RetryResponse{Job: outcome.Job.Job}, nil
}

// retry returns the one job that retries each failed one, or why there is none. The caller may see those jobs, and their
// inputs take size bytes. corrected, unless it is nil, takes the place of the input.
//
// A key stands for each new job before that is recorded, so retries that overlap, or are cut short and repeated, agree on it.
func (s *Service) retry(ctx context.Context, ids []string, size int64, corrected []byte, until time.Time) ([]store.Accepted, error) {
	if err := cmp.Or(s.checkRedisKeepsJobs(), inflight.Reserve(ctx, size, inflight.ShortWait)); err != nil {
		return nil, err
	}
	var (
		outcomes  = make([]store.Accepted, len(ids))
		originals = s.cfg.Store.Originals(ctx, ids...)
		subs      = make([]store.Submission, len(ids))
		proposed  []int // the indexes of those that have a key to bind
		keys      []store.Key
		proposals []store.Binding
	)
	for i := range originals {
		o := &originals[i]
		if errors.Is(o.Err, store.ErrNotFound) || o.Err == nil && !o.Failed {
			outcomes[i].Job, outcomes[i].Err = s.existingRetry(ctx, o.ID, corrected)
		} else if subs[i], outcomes[i].Err = s.readmit(ctx, o, corrected, until); outcomes[i].Err == nil {
			o.Correction = hashOfCorrection(corrected, o.Key)
			// No caller's key has an empty function.
			proposed, keys = append(proposed, i), append(keys, store.Key{Key: o.ID})
			proposals = append(proposals, store.Binding{JobID: subs[i].ID, Request: o.Correction, Pool: subs[i].Pool, TTL: s.bindingTTL(&subs[i])})
		}
	}
	bindings, err := s.cfg.Store.BindAll(ctx, keys, proposals)
	if err != nil {
		return nil, storeError(ctx, err)
	}

	var (
		admitted []store.Submission
		indexes  []int // in ids, of each admitted job
		retried  []store.Original
	)
	for n, i := range proposed {
		if outcomes[i].Err = s.followRetry(&subs[i], &originals[i], bindings[n]); outcomes[i].Err == nil {
			subs[i].Resume(&originals[i], corrected == nil)
			admitted, indexes = append(admitted, subs[i]), append(indexes, i)
		}
	}
	for n, accepted := range s.enqueue(ctx, admitted...) {
		if outcomes[indexes[n]] = accepted; accepted.Err == nil {
			retried = append(retried, originals[indexes[n]])
		}
	}
	if err := s.cfg.Store.Retried(ctx, retried...); err != nil {
		return nil, storeError(ctx, err)
	}
	return outcomes, nil
}

// readmit is [Service.admit] for a failed job. The new one is its owner's, whoever retries it.
func (s *Service) readmit(ctx context.Context, original *store.Original, corrected []byte, until time.Time) (store.Submission, error) {
	if original.Err != nil {
		return store.Submission{}, storeError(ctx, original.Err)
	}
	was, input := &original.Pool.Spec, original.Input
	if corrected != nil && was.IsHTTP() {
		input = httpcall.WithBody(input, corrected)
	} else if corrected != nil {
		input = corrected
	}
	job := resolve.Job{Name: was.Function, Input: input, Protocol: was.Protocol, Key: original.FairKey}
	p, err := s.poolFor(ctx, job, until)
	if err != nil {
		return store.Submission{}, resolveError(ctx, job, err)
	}
	if was.BuiltinTag != "" {
		p = original.Pool // the function's name alone would drop the tag that the caller asked for
	}
	if p.Spec.IsHTTP() != was.IsHTTP() {
		return store.Submission{}, problem.Errorf(problem.FailedPrecondition, "job %s is in the protocol %s, and function %s now has %s", original.ID, was.Protocol, was.Function, p.Spec.Protocol).
			WithFix("submit a new job")
	}

	sub := s.newSubmission(ctx, input)
	sub.ID, sub.Pool, sub.Deadline, sub.Owner, sub.Retry, sub.RetryOf = store.NewJobID(p.ID), p, original.Deadline, original.Owner, original.Retry, original.ID
	sub.Priority, sub.FairKey, sub.Labels = original.Priority, original.FairKey, original.Labels
	if sub.Callback, err = s.callbacks.Admit(original.Callback.URL); err != nil {
		return sub, err
	}
	if corrected == nil && original.InputBlob != nil {
		if sub.InputBlob = original.InputBlob; !p.Spec.Streams() {
			return sub, problem.Errorf(problem.FailedPrecondition, "the input of job %s was streamed, and function %s now has the protocol %s", original.ID, was.Function, p.Spec.Protocol).
				WithFix("retry it with the input that fnfleet input prints")
		}
	}
	// An input that is refused must be so before its key is bound, or no other correction could follow it.
	err = s.setKeyAndDigest(&sub)
	return sub, err
}

// followRetry makes a submission that of the job which a failed job's key stands for.
func (s *Service) followRetry(sub *store.Submission, original *store.Original, bound store.Binding) error {
	if bound.Request != original.Correction {
		return retriedOtherwise(original.ID, bound.JobID)
	}
	isOurs := bound.JobID == sub.ID
	s.followBinding(sub, bound)
	sub.Timeout, original.Successor = cmp.Or(original.Timeout, bound.Pool.Limits.Timeout), bound.JobID
	if isOurs {
		return nil
	}
	return s.setKeyAndDigest(sub) // the pool may be another
}

// hashOfCorrection tells a repeat of a retry from one with another input. It is empty for a retry with the kept input.
func hashOfCorrection(corrected []byte, key *seal.Key) string {
	if corrected == nil {
		return ""
	}
	hash := key.Hash()
	_, _ = hash.Write(corrected)
	return hex.EncodeToString(hash.Sum(nil))
}

func retriedOtherwise(id, successor string) error {
	return problem.Errorf(problem.AlreadyExists, "job %s was already retried as %s, with another input", id, successor).
		WithFix("retry that job if it fails too, or submit a new one")
}

// existingRetry is for a job that is not retryable. It returns the job that has already retried it in the same way, or says why
// there can be no retry.
func (s *Service) existingRetry(ctx context.Context, id string, corrected []byte) (*store.Job, error) {
	job, err := s.read(ctx, id, store.Summary, "")
	switch {
	case err != nil:
		return nil, err
	case job.GetState() != fnfleetv1.JobState_JOB_STATE_FAILED:
		return nil, problem.Errorf(problem.FailedPrecondition, "job %s has the state %s, and only a failed one can be retried", id, job.GetState().Word())
	case job.GetRetriedAs() == "":
		return nil, inputGone(job)
	}
	key, err := s.cfg.Store.Keys().Find(job.KeyID)
	if err != nil && corrected != nil {
		return nil, fmt.Errorf("job %s %w", id, err)
	}
	if hashOfCorrection(corrected, key) != job.Correction {
		return nil, retriedOtherwise(id, job.GetRetriedAs())
	}
	successor, err := s.read(ctx, job.GetRetriedAs(), store.Summary, "")
	if errors.Is(err, problem.NotFound) {
		return nil, problem.Errorf(problem.FailedPrecondition,
			"job %s was retried as %s, which has since expired or been deleted", id, job.GetRetriedAs()).
			WithFix("submit a new job")
	}
	return successor, err
}
