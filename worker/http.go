package worker

import (
	"context"
	"fmt"
	"net/http"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/httpcall"
	"github.com/fnfleet/fnfleet/internal/pool"
	"github.com/fnfleet/fnfleet/internal/store"
	"github.com/fnfleet/fnfleet/internal/tracing"
)

// cancelGrace is how long a handler whose job has ended may go on, before its pod is replaced.
const cancelGrace = time.Second

// evaluateOnHTTP is evaluate for a function that is an HTTP server. Nothing but the end of its pod stops a handler.
func (r *runner) evaluateOnHTTP(ctx context.Context, a *store.Attempt) store.Outcome {
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(r.calls, cancel)()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(cancelGrace, cancel) })()

	if parent, state := tracing.Headers(ctx); parent != "" {
		a.Input = httpcall.WithTrace(a.Input, parent, state)
	}
	resp, err := r.callPod(patient, a)
	if err != nil {
		o := r.unanswered(ctx, a, err)
		o.Evict = o.Evict || patient.Err() != nil && r.calls.Err() == nil
		return o
	}
	return judgeHTTP(r.pool.Spec, a, resp)
}

func judgeHTTP(spec pool.Spec, a *store.Attempt, resp *agentpb.CallResponse) store.Outcome {
	switch resp.GetEnding() {
	case agentpb.Ending_ENDING_UNSPECIFIED:
	case agentpb.Ending_ENDING_TIMED_OUT:
		return store.Outcome{Verdict: store.Failed, Evict: true, Unanswered: true, Reason: fnfleetv1.ReasonTimeout, Message: spec.Advise(fmt.Sprintf(
			"function %s did not answer within %s; have it answer every request, or raise spec.timeout", spec.Function, a.Timeout))}
	case agentpb.Ending_ENDING_BROKEN:
		return store.Outcome{Verdict: store.Failed, Reason: fnfleetv1.ReasonInvalidOutput, Message: bounded(fmt.Sprintf(
			"function %s gave no whole HTTP answer: %s; see its pod's log", spec.Function, resp.GetStartError()))}
	default:
		return judge(spec, a, resp)
	}
	o := store.Outcome{Verdict: store.Succeeded, Output: resp.GetOutput(), Log: resp.GetLog(), HTTP: httpcall.Response(resp.GetStatus(), resp.GetHeaders())}
	if resp.GetStatus() >= http.StatusBadRequest {
		o.Verdict, o.Reason, o.Message = store.Failed, fnfleetv1.ReasonFunctionFailed, fmt.Sprintf("function %s answered with the status %d", spec.Function, resp.GetStatus())
	}
	return o
}
