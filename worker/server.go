package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"google.golang.org/grpc/codes"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/tracing"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/pod/remote"
)

// probeTimeout is how long a server that left a call unanswered has to show that it answers at all.
const probeTimeout = time.Second

// evaluateOnServer is evaluate for a function that is a gRPC server.
func (r *runner) evaluateOnServer(ctx context.Context, a *store.Attempt) store.Outcome {
	var conn *remote.Conn
	if r.pool.Spec.Endpoint == nil {
		var (
			at      = a.Pod
			release func()
			err     error
		)
		if at.Address == "" {
			if at, err = r.serveChild(ctx, a.Pod.Name); ctx.Err() != nil {
				return store.Outcome{Verdict: store.Returned}
			} else if err != nil {
				return judge(r.pool.Spec, a, notStarted(err))
			}
		}
		if conn, release, err = r.servers.get(at, remote.DialPod); err != nil {
			return r.unreached(a, err)
		}
		defer release()
	}

	deadline := time.Now().Add(a.Timeout)
	bounded, cancel := context.WithDeadline(tracing.Outgoing(ctx), deadline)
	defer cancel()
	answer, err := r.callServer(bounded, conn, a)
	switch {
	case err != nil && ctx.Err() != nil:
		return store.Outcome{Verdict: store.Returned, Evict: r.isStuck(conn)}
	case (err != nil || answer.Status != nil) && !time.Now().Before(deadline): // the server has the deadline too, and may say so first
		o := judge(r.pool.Spec, a, &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_TIMED_OUT})
		if r.isStuck(conn) {
			o.Evict, o.Unanswered, o.Alone = true, true, aloneScope(a) // any of its calls may have blocked it
		}
		return o
	case errors.Is(err, remote.ErrUnreached):
		return r.unreached(a, err)
	case err != nil:
		return r.lost(ctx, a, err)
	}
	return r.judgeAnswer(a, answer)
}

func (r *runner) callServer(ctx context.Context, conn *remote.Conn, a *store.Attempt) (remote.Answer, error) {
	if conn == nil {
		return r.Launcher.Endpoints.Call(ctx, r.pool, a.Input, a.MaxOutput)
	}
	return conn.Call(ctx, &r.pool.Spec, a.Input, a.MaxOutput)
}

// isStuck reports whether a pod's server has stopped answering. Unlike a process for one call, it is not killed
// with a call that is given up.
func (r *runner) isStuck(conn *remote.Conn) bool {
	ctx, cancel := context.WithTimeout(r.calls, probeTimeout)
	defer cancel()
	return conn != nil && conn.Probe(ctx) != nil && r.calls.Err() == nil
}

// judgeAnswer puts a server's error message in the job's log, which no listing shows.
func (r *runner) judgeAnswer(a *store.Attempt, answer remote.Answer) store.Outcome {
	spec := r.pool.Spec
	if answer.TooLarge {
		return judge(spec, a, &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_OUTPUT_TOO_LARGE})
	}
	if answer.Status == nil {
		resp := &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_EXITED, Output: answer.Output, Log: agent.CutLog(answer.Log)}
		if a.WholeLog && len(answer.Log) > agent.MaxLog {
			resp.WholeLog = answer.Log
		}
		return judge(spec, a, resp)
	}

	code := answer.Status.Code()
	o := store.Outcome{
		Verdict: store.Failed, Reason: fnfleetv1.ReasonFunctionFailed, Message: fmt.Sprintf("function %s answered with the status %s", spec.Function, code),
		ExitCode: new(int32(code)), Log: agent.CutLog([]byte(answer.Status.Message())), //nolint:gosec // it is only shown
	}
	switch {
	case answer.InputLimit > 0:
		o.Reason, o.Message = fnfleetv1.ReasonInputTooLarge, fmt.Sprintf(
			"the input is %d bytes, and function %s takes %d (%s); send less, or raise the function's own limit, often with --max-recv-message-size",
			a.InputSize, spec.Function, answer.InputLimit, humanize.IBytes(uint64(answer.InputLimit)))
	case code == codes.Unimplemented:
		o.Message += fmt.Sprintf("; check that its server speaks the protocol %s", spec.Protocol)
	}
	return o
}
