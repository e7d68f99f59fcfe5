package worker

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	otelcodes "go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/tracing"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
)

// callWithTrace is [runner.call], within a span of the job's trace. Nothing runs while a job waits, so the spans of that
// time are made here too, from its record.
func (r *runner) callWithTrace(ctx context.Context, a *store.Attempt) store.Outcome {
	if a.Trace == "" {
		return r.call(ctx, a)
	}
	ctx, now := tracing.Unpack(ctx, a.Trace), time.Now()
	about := trace.WithAttributes(append(tracing.Job(a.JobID, r.pool.Spec.Function), attribute.String("fnfleet.pod", a.Pod.Name))...)
	waiting := r.pastSpan(ctx, "queue", now.Add(-a.Waited.Due), now, about)
	if a.Waited.PodCreated > 0 {
		r.pastSpan(waiting, "pod start", now.Add(-a.Waited.PodCreated), now.Add(-a.Waited.PodReady), about)
	}

	ctx, span := r.Tracer.Start(ctx, "attempt", trace.WithSpanKind(trace.SpanKindConsumer), trace.WithTimestamp(now), about)
	defer span.End()
	outcome := r.call(ctx, a)
	span.SetAttributes(attribute.String("fnfleet.verdict", string(outcome.Verdict)))
	if outcome.Reason != "" {
		span.SetStatus(otelcodes.Error, outcome.Reason)
	}
	return outcome
}

// traceFunction makes the span of what an agent has timed. An agent exports nothing itself, which keeps it small and its
// pod off the collector's network. The span is put in the middle of the call, as the pod has a clock of its own.
func (w *worker) traceFunction(ctx context.Context, called time.Time, resp *agentpb.CallResponse) {
	if resp.GetTook() == nil {
		return
	}
	took := min(resp.GetTook().AsDuration(), time.Since(called))
	began := called.Add((time.Since(called) - took) / 2)
	w.pastSpan(ctx, "function", began, began.Add(took), trace.WithAttributes(
		attribute.Bool("fnfleet.started_ahead", resp.GetStartedAhead()), attribute.Int("process.exit.code", int(resp.GetExitCode()))))
}

func (w *worker) pastSpan(ctx context.Context, name string, from, to time.Time, about trace.SpanStartOption) context.Context {
	ctx, span := w.Tracer.Start(ctx, name, trace.WithTimestamp(from), about)
	span.End(trace.WithTimestamp(to))
	return ctx
}
