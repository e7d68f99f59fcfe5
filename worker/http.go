package worker

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/platform/tracing"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/protocol/httpcall"
)

// cancelGrace is how long a handler whose job has ended may go on in a shared server, before its pod is replaced.
const cancelGrace = time.Second

// evaluateOnHTTP is evaluate for a function that is an HTTP server. Unless a call has a process to itself, nothing but
// the end of its pod stops a handler.
func (r *runner) evaluateOnHTTP(ctx context.Context, a *store.Attempt) store.Outcome {
	wanted := ctx
	if r.pool.Spec.IsShared() {
		var cancel context.CancelFunc
		wanted, cancel = context.WithCancel(context.WithoutCancel(ctx))
		defer cancel()
		defer context.AfterFunc(ctx, func() {
			sleep.For(r.calls, cancelGrace)
			cancel()
		})()
	}

	if parent, state := tracing.Headers(ctx); parent != "" {
		a.Input = httpcall.WithTrace(a.Input, parent, state)
	}
	resp, err := r.callPod(wanted, a)
	if err != nil {
		o := r.unanswered(ctx, a, err)
		runsOn := wanted.Err() != nil && !agent.Details(err).GetOwnProcess() && status.Code(err) != codes.Aborted
		o.Evict = o.Evict || runsOn && r.calls.Err() == nil
		return o
	}
	return unlessCrowded(judgeHTTP(r.pool.Spec, a, resp), resp)
}

func judgeHTTP(spec pool.Spec, a *store.Attempt, resp *agentpb.CallResponse) store.Outcome {
	fail := func(reason, format string, args ...any) store.Outcome {
		return store.Outcome{Verdict: store.Failed, Log: resp.GetLog(), Reason: reason, Message: bounded(spec.Advise(&problem.Error{Cause: fmt.Errorf(format, args...), FixInSpec: reason == fnfleetv1.ReasonInvalidCommand || reason == fnfleetv1.ReasonOutOfMemory || strings.Contains(format, " spec.")}).Error())}
	}
	switch resp.GetEnding() {
	case agentpb.Ending_ENDING_UNSPECIFIED:
	case agentpb.Ending_ENDING_TIMED_OUT:
		o := fail(fnfleetv1.ReasonTimeout, "function %s did not answer within %s; have it answer every request, or raise spec.timeout", spec.Function, a.Timeout)
		o.Evict, o.Unanswered = !resp.GetOwnProcess(), true
		return o
	case agentpb.Ending_ENDING_BROKEN:
		if !resp.GetCrashed() {
			return fail(fnfleetv1.ReasonInvalidOutput, "function %s gave no whole HTTP answer: %s; see the job's log", spec.Function, resp.GetStartError())
		}
		end := fmt.Sprintf("exited with code %d", resp.GetExitCode())
		if resp.GetSignal() != "" {
			end = "was killed by " + resp.GetSignal()
		}
		o := fail(fnfleetv1.ReasonFunctionFailed, "function %s %s before it answered; see the job's log", spec.Function, end)
		o.ExitCode, o.Signal = new(resp.GetExitCode()), resp.GetSignal()
		return o
	default:
		return judge(spec, a, resp)
	}
	o := store.Outcome{Verdict: store.Succeeded, Output: resp.GetOutput(), Log: resp.GetLog(), HTTP: httpcall.Response(resp.GetStatus(), resp.GetHeaders())}
	if resp.GetStatus() >= http.StatusBadRequest {
		o.Verdict, o.Reason, o.Message = store.Failed, fnfleetv1.ReasonFunctionFailed, fmt.Sprintf("function %s answered with the status %d", spec.Function, resp.GetStatus())
	}
	return o
}
