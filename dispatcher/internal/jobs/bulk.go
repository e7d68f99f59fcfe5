package jobs

import (
	"cmp"
	"context"
	"math"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/server/access"
)

// bulkTime is how long one call of a bulk change goes on. It is within what proxies wait for an answer.
const bulkTime = 10 * time.Second

// BulkCancel implements [fnfleetv1.JobsServer].
func (s *Service) BulkCancel(ctx context.Context, req *fnfleetv1.BulkCancelRequest) (*fnfleetv1.BulkCancelResponse, error) {
	result, err := s.bulk(ctx, store.CancelJobs, req.GetSelection())
	return &fnfleetv1.BulkCancelResponse{Result: result}, err
}

// BulkDelete implements [fnfleetv1.JobsServer].
func (s *Service) BulkDelete(ctx context.Context, req *fnfleetv1.BulkDeleteRequest) (*fnfleetv1.BulkDeleteResponse, error) {
	result, err := s.bulk(ctx, store.DeleteJobs, req.GetSelection())
	return &fnfleetv1.BulkDeleteResponse{Result: result}, err
}

// BulkRetry implements [fnfleetv1.JobsServer].
func (s *Service) BulkRetry(ctx context.Context, req *fnfleetv1.BulkRetryRequest) (*fnfleetv1.BulkRetryResponse, error) {
	result, err := s.bulk(ctx, store.RetryJobs, req.GetSelection())
	return &fnfleetv1.BulkRetryResponse{Result: result}, err
}

// RetryFailed implements [fnfleetv1.JobsServer].
func (s *Service) RetryFailed(ctx context.Context, req *fnfleetv1.RetryFailedRequest) (*fnfleetv1.RetryFailedResponse, error) {
	filter := &fnfleetv1.JobFilter{}
	if req.GetFunction() != "" {
		filter.Function = &req.Function
	}
	if req.GetReason() != "" {
		filter.Reason = &req.Reason
	}
	result, err := s.bulk(ctx, store.RetryJobs, &fnfleetv1.Selection{Filter: filter, All: req.GetAll(), PageSize: defaultPageSize, PageToken: req.GetPageToken()})
	return &fnfleetv1.RetryFailedResponse{
		Jobs: result.GetJobs(), Refusals: result.GetRefusals(), Skipped: result.GetSkipped(), NextPageToken: result.GetNextPageToken(),
	}, err
}

// bulk serves one call of a bulk change.
func (s *Service) bulk(ctx context.Context, action store.Action, selection *fnfleetv1.Selection) (*fnfleetv1.BulkResult, error) {
	sweep, err := s.newSweep(ctx, action, selection)
	if err != nil {
		return nil, err
	}
	left := cmp.Or(int64(selection.GetPageSize()), math.MaxInt64)
	retries := action == store.RetryJobs && !selection.GetDryRun()
	if retries {
		left = min(left, maxPageSize) // the answer has each new job
	}

	result := &fnfleetv1.BulkResult{BeganAt: timestamppb.New(sweep.Began())}
	for began := time.Now(); !sweep.Done() && left > 0 && time.Since(began) < bulkTime; {
		swept, err := sweep.Step(ctx, left)
		if err == nil && retries {
			err = s.retryKept(ctx, swept.Retryable, began.Add(releaseWait), result)
		} else {
			result.Count += swept.Count
		}
		if err != nil {
			return nil, storeError(ctx, err)
		}
		left -= swept.Count
		result.Skipped += swept.Skipped
	}
	if result.NextPageToken = sweep.Cursor(); result.GetCount() > 0 && !selection.GetDryRun() {
		s.cfg.Log.Info("jobs changed in bulk", "action", action, "count", result.GetCount(), "caller", access.From(ctx).Name)
	}
	return result, nil
}

func (s *Service) newSweep(ctx context.Context, action store.Action, selection *fnfleetv1.Selection) (*store.Sweep, error) {
	if err := cmp.Or(mayChange(ctx), checkSelection(action, selection), checkPageSize(selection.GetPageSize())); err != nil {
		return nil, err
	}
	q, err := s.query(ctx, selection.GetFilter())
	if q.Cursor = selection.GetPageToken(); err == nil && q.Function != "" && q.Cursor == "" {
		err = s.checkKnown(ctx, selection.GetFilter().GetFunction())
	}
	if err != nil {
		return nil, err
	}
	sweep, err := s.cfg.Store.NewSweep(ctx, action, selection.GetDryRun(), q, access.From(ctx).MayUse)
	if err != nil {
		return nil, pageError(ctx, err)
	}
	return sweep, nil
}

// checkSelection refuses one that may be wider than its caller meant, or that no job could match.
func checkSelection(action store.Action, selection *fnfleetv1.Selection) error {
	filter := cmp.Or(selection.GetFilter(), &fnfleetv1.JobFilter{})
	isEmpty := func(text *string) bool { return text != nil && *text == "" }
	switch state := filter.GetState(); {
	case len(filter.ProtoReflect().GetUnknown()) > 0:
		return problem.Errorf(problem.InvalidArgument, "the filter has a field that this dispatcher does not know").WithFix("upgrade the fleet")
	case isEmpty(filter.Function), isEmpty(filter.Reason), isEmpty(filter.Key):
		return problem.Errorf(problem.InvalidArgument, "the filter's function, reason or key is empty").WithFix("give it a value, or leave it unset")
	case proto.Size(filter) == 0 && !selection.GetAll():
		return problem.Errorf(problem.InvalidArgument, "with no filter, this would %s every job that it can", action).
			WithFix("give a filter, such as function=NAME or label=NAME=VALUE, or confirm it with all=true")
	case action == store.CancelJobs && (state.Ended() || filter.GetReason() != ""):
		return problem.Errorf(problem.InvalidArgument, "the filter selects jobs that have ended, which cannot be cancelled").
			WithFix("give no reason, and the state queued, running or none")
	case state == fnfleetv1.JobState_JOB_STATE_UNSPECIFIED:
	case action == store.RetryJobs && state != fnfleetv1.JobState_JOB_STATE_FAILED:
		return problem.Errorf(problem.InvalidArgument, "the filter has the state %s, and only a failed job can be retried", state.Word()).
			WithFix("leave the state out")
	case action == store.DeleteJobs && !state.Ended():
		return problem.Errorf(problem.InvalidArgument, "the filter has the state %s, and only a job that has ended can be deleted", state.Word()).
			WithFix("cancel those jobs first, and then delete the cancelled ones")
	}
	return nil
}

// checkKnown keeps a misspelt function from passing for one with no job to change.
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

// retryKept retries jobs, and adds the outcomes to result. It holds about as much of their inputs at a time as one job may have.
func (s *Service) retryKept(ctx context.Context, kept []store.KeptInput, until time.Time, result *fnfleetv1.BulkResult) error {
	for len(kept) > 0 {
		var (
			ids  []string
			size int64
		)
		for ; len(kept) > 0 && (ids == nil || size+kept[0].Size <= s.cfg.MaxPayload); kept = kept[1:] {
			ids, size = append(ids, kept[0].JobID), size+kept[0].Size
		}
		outcomes, err := s.retry(ctx, ids, size, nil, until)
		if err != nil {
			return err
		}
		for i, outcome := range outcomes {
			if refusal := status.Convert(outcome.Err); outcome.Err != nil {
				result.Refusals = append(result.Refusals, &fnfleetv1.RetryFailedResponse_Refusal{Id: ids[i], Code: uint32(refusal.Code()), Message: refusal.Message()})
			} else {
				result.Jobs, result.Count = append(result.Jobs, outcome.Job.Job), result.GetCount()+1
			}
		}
	}
	return nil
}
