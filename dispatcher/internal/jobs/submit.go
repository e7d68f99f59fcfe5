package jobs

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/tracing"
)

const maxBatch = 1000

// Submit implements [fnfleetv1.JobsServer].
func (s *Service) Submit(ctx context.Context, req *fnfleetv1.SubmitRequest) (*fnfleetv1.SubmitResponse, error) {
	accepted := s.submit(ctx, req.GetSpec())[0]
	if accepted.Err != nil {
		return nil, accepted.Err
	}
	return &fnfleetv1.SubmitResponse{Job: accepted.Job.Job}, nil
}

// BatchSubmit implements [fnfleetv1.JobsServer].
func (s *Service) BatchSubmit(ctx context.Context, req *fnfleetv1.BatchSubmitRequest) (*fnfleetv1.BatchSubmitResponse, error) {
	if n := len(req.GetSpecs()); n > maxBatch {
		return nil, problem.Errorf(problem.InvalidArgument, "the batch has %d jobs", n).WithFix("send at most %d at a time", maxBatch)
	}
	resp := &fnfleetv1.BatchSubmitResponse{}
	for _, accepted := range s.submit(ctx, req.GetSpecs()...) {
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

// submit accepts or refuses each job by itself.
func (s *Service) submit(ctx context.Context, specs ...*fnfleetv1.JobSpec) []store.Accepted {
	outcomes := make([]store.Accepted, len(specs))
	var (
		admitted []store.Submission
		places   []int
		arrived  = time.Now()
	)
	for i, spec := range specs {
		sub, err := s.admit(ctx, spec, Hints{}, arrived)
		if outcomes[i].Err = err; err == nil {
			admitted, places = append(admitted, sub), append(places, i)
		}
	}
	for n, accepted := range s.cfg.Store.Submit(ctx, admitted...) {
		outcomes[places[n]] = store.Accepted{Job: accepted.Job, Repeat: accepted.Repeat, Err: s.refusal(ctx, admitted[n], accepted.Err)}
		if accepted.Err == nil {
			s.accepted(ctx, admitted[n], accepted.Job.GetCached())
		}
	}
	for _, outcome := range outcomes {
		s.count(outcome.Err)
	}
	return outcomes
}

func (s *Service) count(err error) { s.submissions.WithLabelValues(status.Code(err).String()).Inc() }

// accepted tells the cache's metric, the caller's span and the log of a job that was recorded.
func (s *Service) accepted(ctx context.Context, sub store.Submission, cached bool) {
	s.countCache(sub, cached)
	if span := trace.SpanFromContext(ctx); span.IsRecording() {
		span.SetAttributes(tracing.Job(sub.ID, sub.Pool.Spec.Function)...)
	}
	if s.cfg.Log.Enabled(ctx, slog.LevelDebug) {
		s.cfg.Log.Debug("job accepted", append(tracing.LogJob(sub.ID, sub.Pool.Spec.Function, sub.Trace), "caller", sub.Owner)...)
	}
}

// countCache counts an image under its profile, which is what has the cache's settings.
func (s *Service) countCache(sub store.Submission, hit bool) {
	if sub.Digest != "" {
		s.cfg.Meter.CacheAsked(cmp.Or(sub.Pool.Spec.Profile, sub.Pool.Spec.Function), hit)
	}
}
