package worker

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/cenkalti/backoff/v5"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/membudget"
	"github.com/fnfleet/fnfleet/internal/platform/tracing"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/pod/builtin"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane"
	"github.com/fnfleet/fnfleet/internal/protocol/joblog"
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

var (
	// errUnreached marks a request that never left the worker.
	errUnreached = errors.New("cannot reach the pod")
	// errSilent marks an agent that has not answered, long after the call's timeout.
	errSilent = errors.New("it did not answer")
)

// callWithinBudget is the second step of a job on a worker. It fetches the input once the worker has the memory for it,
// and makes the call. ctx carries the account, which still holds the output's memory afterwards.
func (r *runner) callWithinBudget(ctx context.Context, account *membudget.Account, a *store.Attempt) store.Outcome {
	defer func() { a.Input = nil }() // the attempt may outlive its share of the budget
	switch {
	case a.Adopted: // the pod has the input
		return r.callAllowingForStalls(ctx, a)
	case a.Ended:
		return store.Outcome{Verdict: store.Returned}
	}
	reserve := account.ReserveInput
	if r.runsInWorker() {
		reserve = account.ReserveLocalInput
	}
	err := reserve(ctx, a.InputSize)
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
	outcome := r.callAllowingForStalls(ctx, a)
	if outcome.Reason == fnfleetv1.ReasonTimeout && r.pool.Spec.IsGRPC() && account.OutputWaited() {
		// The function did answer in time. A gRPC server keeps the deadline itself, and drops an answer that waits longer.
		return store.Outcome{Verdict: store.Returned}
	}
	return outcome
}

// callAllowingForStalls makes the call. If this worker stood still meanwhile, its clock ran on and its connections timed
// out, which is no fault of the job or its pod.
func (r *runner) callAllowingForStalls(ctx context.Context, a *store.Attempt) store.Outcome {
	began := time.Now()
	outcome := r.callWithTrace(ctx, a)
	switch lost := outcome.Verdict == store.Lost; {
	case !lost && outcome.Reason != fnfleetv1.ReasonTimeout || !r.stalls.stalledSince(began):
	case a.Pod.Attachable && lost: // whoever attaches next learns whether the pod is really gone
		return store.Outcome{Verdict: store.Detached}
	case !a.Pod.Attachable && a.MaxAttempts > 1:
		return store.Outcome{Verdict: store.Returned, Began: true}
	}
	return outcome
}

// call runs an attempt's function in the way that its pool needs, and classifies the result.
// ctx ends if the job is cancelled, the lease is lost or the drain is over.
func (r *runner) call(ctx context.Context, a *store.Attempt) store.Outcome {
	if err := r.Store.Unseal(a); err != nil {
		return r.cannotUnseal(ctx, a, err)
	}
	var (
		resp *agentpb.CallResponse
		err  error
	)
	switch {
	case r.pool.Spec.IsGRPC():
		return r.callGRPC(ctx, a)
	case r.pool.Spec.IsHTTP():
		return r.callHTTP(ctx, a)
	case r.pool.Spec.Build:
		return r.callBuild(ctx, a)
	case r.pool.Spec.Builtin != "":
		resp = callBuiltin(ctx, builtin.StandInName(r.pool.Spec.Builtin, r.pool.Spec.BuiltinTag), a)
	case a.Streaming.Max > 0 || a.InputBlob != nil:
		return r.callWithBlobs(ctx, a)
	default:
		resp, err = r.callProgram(ctx, a)
	}
	return r.outcomeOf(ctx, a, resp, err)
}

// callProgram calls a function that is a process for each call, in its pod or as a child of this worker.
func (r *runner) callProgram(ctx context.Context, a *store.Attempt) (*agentpb.CallResponse, error) {
	if a.Pod.Address == "" {
		return r.callChild(ctx, a)
	}
	return r.callAgent(ctx, a)
}

// outcomeOf classifies an agent's response, or its lack.
func (r *runner) outcomeOf(ctx context.Context, a *store.Attempt, resp *agentpb.CallResponse, err error) store.Outcome {
	if err != nil || resp == nil && ctx.Err() != nil {
		return r.classifyNoAnswer(ctx, a, err)
	}
	return retryAloneIfCrowded(classify(r.pool.Spec, a, resp), resp)
}

// callAgent has an attempt's agent run the call or, if another worker has begun that, waits for it.
func (r *runner) callAgent(ctx context.Context, a *store.Attempt) (resp *agentpb.CallResponse, err error) {
	// The agent enforces the timeout, and this limit only catches an agent that hangs. A call that may first wait for a
	// process or for its input has no limit here: gRPC's pings detect a dead agent.
	limit := a.Timeout + answerGrace
	if r.pool.Spec.HasProcessPerCall() || a.InputBlob != nil {
		limit = math.MaxInt64
	}
	endLog := r.streamLog(ctx, a)
	defer func() { endLog(resp) }()
	if a.Adopted {
		resp, err = r.attach(ctx, a, limit)
	} else {
		resp, err = r.startCall(ctx, a, limit)
	}
	broke := !errors.Is(err, errUnreached) && (status.Code(err) == codes.Unavailable || errors.Is(err, errSilent))
	if broke && a.Pod.Attachable && ctx.Err() == nil {
		return r.reattach(ctx, a, limit, err)
	}
	return resp, err
}

func (r *runner) startCall(ctx context.Context, a *store.Attempt, limit time.Duration) (*agentpb.CallResponse, error) {
	conn, release, err := r.conns.get(a.Pod, agent.Dial)
	if err != nil {
		return nil, errors.Join(errUnreached, err)
	}
	defer release()
	return r.askAgent(ctx, a, conn, limit, func(ctx context.Context, client agentpb.AgentClient, options ...grpc.CallOption) (*agentpb.CallResponse, error) {
		return client.Call(ctx, callRequest(ctx, a), options...)
	})
}

// request is Call or Attach.
type request func(context.Context, agentpb.AgentClient, ...grpc.CallOption) (*agentpb.CallResponse, error)

// askAgent sends a request, and waits up to limit for the call's outcome. If ctx ends, the agent is asked to stop the
// call, so that the error has the log, unless the call is left to another worker.
func (r *runner) askAgent(ctx context.Context, a *store.Attempt, conn *grpc.ClientConn, limit time.Duration, send request) (*agentpb.CallResponse, error) {
	attemptCtx := ctx
	ctx, cancel := membudget.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	defer context.AfterFunc(attemptCtx, func() {
		if !r.leaves(attemptCtx, a) {
			r.stopCall(ctx, agentpb.NewAgentClient(conn), agentCallID(a))
		}
		cancel()
	})()
	var reached peer.Peer
	called := time.Now()
	options := []grpc.CallOption{grpc.Peer(&reached), grpc.MaxCallRecvMsgSize(2 * (int(a.MaxOutput) + joblog.Max))}
	if t := transferOf(ctx); t != nil {
		options = append(options, &membudget.OnHeader{Key: agent.OutputStreams, Do: t.receiveOutput})
	}
	resp, err := send(ctx, agentpb.NewAgentClient(membudget.Conn(conn)), options...)
	r.traceFunction(ctx, called, resp)
	switch {
	case err != nil && reached.Addr == nil:
		return nil, fmt.Errorf("%w: %w", errUnreached, err)
	case err != nil && ctx.Err() != nil:
		return nil, errSilent
	}
	return resp, err
}

func callRequest(ctx context.Context, a *store.Attempt) *agentpb.CallRequest {
	req := &agentpb.CallRequest{
		Id: agentCallID(a), Keep: a.Pod.Attachable, Input: a.Input, Timeout: durationpb.New(a.Timeout), MaxOutput: a.MaxOutput, Slots: a.Slots, Burst: a.Burst, WholeLog: a.WholeLog,
		Alone: a.Alone, AtMostOnce: a.MaxAttempts == 1, JobId: a.JobID, Attempt: a.Number,
	}
	req.TraceParent, req.TraceState = tracing.Headers(ctx)
	if t := transferOf(ctx); t != nil {
		req.StreamedInput, req.StreamOver, req.MaxStreamed = a.InputBlob != nil, t.streamOver, a.Streaming.Max
	}
	return req
}

// stopCall asks an agent to end a call, and waits until that has ended, which ends ctx. It gives up after [stopGrace].
func (w *worker) stopCall(ctx context.Context, client agentpb.AgentClient, id string) {
	ctx, cancel := context.WithTimeout(ctx, stopGrace)
	defer cancel()
	defer context.AfterFunc(w.writes, cancel)()
	if askToStop(ctx, client, id) == nil {
		<-ctx.Done()
	}
}

func askToStop(ctx context.Context, client agentpb.AgentClient, id string) error {
	_, err := backoff.Retry(ctx, func() (*agentpb.StopResponse, error) {
		resp, err := client.Stop(ctx, &agentpb.StopRequest{Id: id})
		if err != nil && status.Code(err) != codes.NotFound { // with NotFound, the call may still be on its way to the agent
			err = backoff.Permanent(err)
		}
		return resp, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(10*time.Millisecond)))
	return err
}
