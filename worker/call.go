package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/membudget"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/platform/tracing"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/pod/builtin"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane"
)

const (
	// answerGrace is how long after an attempt's timeout the agent, which enforces it, must have answered.
	answerGrace = 10 * time.Second
	// refusalPause keeps a job that a pod turned away from spinning through the queue.
	refusalPause = 50 * time.Millisecond
	// stopGrace is how long an agent has to end a call that is no longer wanted, and return its log.
	stopGrace = 3 * time.Second
	// keyPause is how long a job that this worker cannot unseal waits for another worker, or for the key.
	keyPause = 2 * time.Second
)

// errUnreached marks a call that never left the worker, so the function cannot have run.
var errUnreached = errors.New("cannot reach the pod")

// evaluate makes one attempt. ctx ends if the job is cancelled, the lease is lost or the drain is over.
func (r *runner) evaluate(ctx context.Context, a *store.Attempt) store.Outcome {
	if err := r.Store.Unseal(a); err != nil {
		return r.unreadable(ctx, a, err)
	}
	var (
		resp *agentpb.CallResponse
		err  error
	)
	switch {
	case r.pool.Spec.IsGRPC():
		return r.evaluateOnServer(ctx, a)
	case r.pool.Spec.IsHTTP():
		return r.evaluateOnHTTP(ctx, a)
	case r.pool.Spec.Build:
		return r.evaluateBuild(ctx, a)
	case r.pool.Spec.Builtin != "":
		resp = callBuiltin(ctx, builtin.StandInName(r.pool.Spec.Builtin, r.pool.Spec.BuiltinTag), a)
	case a.Pod.Address == "":
		resp, err = r.callChild(ctx, a)
	default:
		resp, err = r.callPod(ctx, a)
	}

	if err != nil || resp == nil && ctx.Err() != nil {
		return r.unanswered(ctx, a, err)
	}
	return unlessCrowded(judge(r.pool.Spec, a, resp), resp)
}

func (r *runner) logOf(a *store.Attempt) *slog.Logger {
	return r.Log.With(append(tracing.LogJob(a.JobID, r.pool.Spec.Function, a.Trace), "pod", a.Pod.Name)...)
}

func callRequest(ctx context.Context, a *store.Attempt) *agentpb.CallRequest {
	req := &agentpb.CallRequest{
		Id: a.Token, Input: a.Input, Timeout: durationpb.New(a.Timeout), MaxOutput: a.MaxOutput, Slots: a.Slots, Burst: a.Burst, WholeLog: a.WholeLog,
		Alone: a.Alone, AtMostOnce: a.MaxAttempts == 1,
	}
	req.TraceParent, req.TraceState = tracing.Headers(ctx)
	return req
}

// callPod calls an attempt's agent. If ctx ends, the agent is asked to stop the call, so that the error has the log.
func (r *runner) callPod(ctx context.Context, a *store.Attempt) (*agentpb.CallResponse, error) {
	conn, release, err := r.conns.get(a.Pod, agent.Dial)
	if err != nil {
		return nil, errors.Join(errUnreached, err)
	}
	defer release()

	// The agent has the timeout in the request, and needs no deadline besides. Where a call may first wait for a process
	// or a processor, only the agent knows when its time is up, and pings tell whether that is alive.
	patience := a.Timeout + answerGrace
	if r.pool.Spec.HasProcessPerCall() {
		patience = math.MaxInt64
	}
	wanted, id := ctx, a.Token
	ctx, cancel := membudget.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	defer context.AfterFunc(wanted, func() {
		r.stopCall(ctx, agentpb.NewAgentClient(conn), id)
		cancel()
	})()
	var reached peer.Peer
	called := time.Now()
	resp, err := agentpb.NewAgentClient(membudget.Conn(conn)).Call(ctx, callRequest(ctx, a), grpc.Peer(&reached), grpc.MaxCallRecvMsgSize(2*(int(a.MaxOutput)+agent.MaxLog)))
	r.traceFunction(ctx, called, resp)
	switch {
	case err != nil && reached.Addr == nil:
		return nil, fmt.Errorf("%w: %w", errUnreached, err)
	case err != nil && ctx.Err() != nil:
		return nil, errors.New("it did not answer")
	}
	return resp, err
}

// stopCall asks an agent to end a call. It returns when the call has, which ends ctx, or there is no use in waiting for that.
func (w *worker) stopCall(ctx context.Context, client agentpb.AgentClient, id string) {
	const pause = 10 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, stopGrace)
	defer cancel()
	defer context.AfterFunc(w.calls, cancel)()
	for {
		_, err := client.Stop(ctx, &agentpb.StopRequest{Id: id})
		if err == nil {
			<-ctx.Done()
		}
		// The call may still be on its way to the agent.
		if status.Code(err) != codes.NotFound || !sleep.For(ctx, pause) {
			return
		}
	}
}

// evaluateInBudget fetches an attempt's input once the worker has room for it, and evaluates the attempt. ctx has the
// account, which still holds the room of the output afterwards.
func (r *runner) evaluateInBudget(ctx context.Context, account *membudget.Account, a *store.Attempt) store.Outcome {
	defer func() { a.Input = nil }() // the attempt may outlive its room
	hold := account.ReserveInput
	if r.runsItself() {
		hold = account.ReserveLocalInput
	}
	err := hold(ctx, a.InputSize)
	if err == nil {
		err = r.Store.FetchInput(ctx, a)
	}
	switch {
	case errors.Is(err, store.ErrNotFound):
		// As a rule the job has ended, and then this outcome is ignored.
		return store.Outcome{Verdict: store.Lost, Reason: fnfleetv1.ReasonWorkerLost, Message: "Redis no longer has the job's input; submit it again"}
	case err != nil:
		return store.Outcome{Verdict: store.Returned, Pause: refusalPause}
	}

	account.OnSent = func() {
		if r.pool.Spec.Protocol == v1alpha1.ProtocolCrossplane {
			a.Input = crossplane.Abridge(a.Input)
		} else {
			a.Input = nil
		}
	}
	outcome := r.evaluateInTrace(ctx, a)
	if outcome.Reason == fnfleetv1.ReasonTimeout && r.pool.Spec.IsGRPC() && account.OutputWaited() {
		// The function did answer in time. A gRPC server keeps the deadline itself, and drops an answer that waits longer.
		return store.Outcome{Verdict: store.Returned}
	}
	return outcome
}
