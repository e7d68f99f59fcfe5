package jobs

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/dispatcher/internal/inflight"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/server/access"
)

// Retry implements [fnfleetv1.JobsServer].
func (s *Service) Retry(ctx context.Context, req *fnfleetv1.RetryRequest) (*fnfleetv1.RetryResponse, error) {
	if err := s.reserveForInput(ctx); err != nil {
		return nil, err
	}
	job, err := s.retry(ctx, req.GetId(), time.Now().Add(releaseWait))
	if err != nil {
		return nil, err
	}
	return &fnfleetv1.RetryResponse{Job: job}, nil
}

// RetryFailed implements [fnfleetv1.JobsServer]. The list runs from newest to oldest, so it never reaches a new retry.
func (s *Service) RetryFailed(ctx context.Context, req *fnfleetv1.RetryFailedRequest) (*fnfleetv1.RetryFailedResponse, error) {
	page, err := s.List(ctx, &fnfleetv1.ListRequest{
		Function: req.GetFunction(), State: fnfleetv1.JobState_JOB_STATE_FAILED, Reason: req.GetReason(), PageToken: req.GetPageToken(),
	})
	if err == nil && len(page.GetJobs()) == 0 && req.GetFunction() != "" {
		err = s.checkKnown(ctx, req.GetFunction())
	}
	if err != nil {
		return nil, err
	}
	if err := s.reserveForInput(ctx); err != nil {
		return nil, err
	}
	resp, until := &fnfleetv1.RetryFailedResponse{NextPageToken: page.GetNextPageToken()}, time.Now().Add(releaseWait)
	for _, failed := range page.GetJobs() {
		if !failed.GetRetryable() {
			if failed.GetRetriedAs() == "" {
				resp.Skipped++
			}
		} else if job, err := s.retry(ctx, failed.GetId(), until); err != nil {
			refusal := status.Convert(err)
			resp.Refusals = append(resp.Refusals, &fnfleetv1.RetryFailedResponse_Refusal{Id: failed.GetId(), Code: uint32(refusal.Code()), Message: refusal.Message()})
		} else {
			resp.Jobs = append(resp.Jobs, job)
		}
	}
	return resp, nil
}

// checkKnown keeps a misspelt function from passing for one with no failed job.
func (s *Service) checkKnown(ctx context.Context, filter string) error {
	name := s.functionName(ctx, filter)
	pools, err := s.cfg.Store.Pools(ctx, name)
	if err != nil {
		return storeError(ctx, err)
	}
	if !access.From(ctx).MayUse(name) || len(pools) == 0 && s.cfg.Catalog.Current().ByName(name) == nil {
		return unknownFunction(filter)
	}
	return nil
}

func unknownFunction(name string) error {
	return problem.Errorf(problem.NotFound, "no function %.80q is defined or has jobs", name).WithFix("see fnfleet functions")
}

// reserveForInput reserves memory for one stored input at a time, whose size is not known until it is read.
func (s *Service) reserveForInput(ctx context.Context) error {
	return inflight.Reserve(ctx, s.cfg.MaxPayload, inflight.ShortWait)
}

// retry returns the one job that retries a failed one. A key stands for that job before it is recorded, so retries
// that overlap, or are cut short and repeated, agree on it.
func (s *Service) retry(ctx context.Context, id string, until time.Time) (*fnfleetv1.Job, error) {
	if _, err := s.read(ctx, id, store.Summary, ""); err != nil {
		return nil, err
	}
	original, err := s.cfg.Store.Original(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		return s.existingRetry(ctx, id)
	} else if err != nil {
		return nil, storeError(ctx, err)
	}
	sub, err := s.readmit(ctx, id, original, until)
	if err != nil {
		return nil, err
	}
	accepted := s.enqueue(ctx, sub)[0]
	if accepted.Err != nil {
		return nil, accepted.Err
	}
	if err := s.cfg.Store.Retried(ctx, id, sub.ID); err != nil {
		return nil, storeError(ctx, err)
	}
	return accepted.Job.Job, nil
}

// readmit is [Service.admit] for a failed job. The new one is its owner's, whoever retries it.
func (s *Service) readmit(ctx context.Context, id string, original store.Submission, until time.Time) (store.Submission, error) {
	if err := s.checkRedisKeepsJobs(); err != nil {
		return store.Submission{}, err
	}
	was := &original.Pool.Spec
	job := resolve.Job{Name: was.Function, Input: original.Input, Protocol: was.Protocol}
	p, err := s.poolFor(ctx, job, until)
	if err != nil {
		return store.Submission{}, resolveError(ctx, job, err)
	}
	if was.BuiltinTag != "" {
		p = original.Pool // the function's name alone would drop the tag that the caller asked for
	}
	if p.Spec.IsHTTP() != was.IsHTTP() {
		return store.Submission{}, problem.Errorf(problem.FailedPrecondition, "job %s is in the protocol %s, and function %s now has %s", id, was.Protocol, was.Function, p.Spec.Protocol).
			WithFix("submit a new job")
	}

	sub := s.newSubmission(ctx, original.Input)
	sub.Deadline, sub.Owner, sub.Retry, sub.RetryOf = original.Deadline, original.Owner, original.Retry, id
	sub.Pool, sub.Priority, sub.FairKey, sub.Labels = p, original.Priority, original.FairKey, original.Labels
	// No caller's key has an empty function.
	bound, err := s.cfg.Store.Bind(ctx, store.Key{Key: id}, store.Binding{JobID: store.NewJobID(p.ID), Pool: p}, s.bindingTTL(&sub))
	if err != nil {
		return sub, storeError(ctx, err)
	}
	s.followBinding(&sub, bound)
	sub.Timeout = cmp.Or(original.Timeout, bound.Pool.Limits.Timeout)
	err = s.setKeyAndDigest(&sub)
	return sub, err
}

// existingRetry is for a job whose input is not kept. It returns the job that has already retried it, or says why
// there can be no retry.
func (s *Service) existingRetry(ctx context.Context, id string) (*fnfleetv1.Job, error) {
	job, err := s.read(ctx, id, store.Summary, "")
	switch {
	case err != nil:
		return nil, err
	case job.GetState() != fnfleetv1.JobState_JOB_STATE_FAILED:
		return nil, problem.Errorf(problem.FailedPrecondition, "job %s has the state %s, and only a failed one can be retried", id, job.GetState().Word())
	case job.GetRetriedAs() == "" && job.GetOutputExpired():
		return nil, problem.Errorf(problem.FailedPrecondition, "the input of job %s has expired", id).
			WithFix("submit it again with a new idempotency key, and raise spec.keep.failed to keep inputs longer")
	case job.GetRetriedAs() == "":
		return nil, problem.Errorf(problem.FailedPrecondition, "the input of job %s was not kept, as that of a build or of a synchronous call with no idempotency key is not", id).
			WithFix("submit it again")
	}
	successor, err := s.read(ctx, job.GetRetriedAs(), store.Summary, "")
	if errors.Is(err, problem.NotFound) {
		return nil, problem.Errorf(problem.FailedPrecondition,
			"job %s was retried as %s, which has since expired or been deleted", id, job.GetRetriedAs()).
			WithFix("submit a new job")
	} else if err != nil {
		return nil, err
	}
	return successor.Job, nil
}
