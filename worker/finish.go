package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/dustin/go-humanize"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/retry"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/pod/remote"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane"
	"github.com/fnfleet/fnfleet/internal/protocol/httpcall"
	"github.com/fnfleet/fnfleet/internal/protocol/joblog"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// finish is the last step of a job on a worker. It stores the outcome, for as long as it takes Redis to answer, and
// reports whether other jobs wait for the slot. The rest of this file decides what the outcome is.
func (r *runner) finish(a *store.Attempt, outcome store.Outcome, wasLast bool) (backlog bool) {
	switch {
	case r.skipRemaining() > 0 || r.stopping.Err() != nil || r.runsInWorker():
	case wasLast:
		outcome.Next = store.Blocks
	default:
		outcome.Next = store.TakesIfBacklog
	}
	outcome.Retry = retry.Advise(&r.pool.Spec, &outcome)
	ctx, warned := r.writes, false
	after, err := backoff.Retry(ctx, func() (store.FinishResult, error) {
		after, err := r.Store.Finish(ctx, a, outcome)
		if err != nil && !warned {
			warned = true
			r.logOf(a).Warn("cannot store an outcome yet", "error", err)
		}
		return after, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(retryPause)), backoff.WithMaxElapsedTime(0))
	if err != nil {
		return false // the lease expires, and another worker takes the job
	}
	r.verdicts.WithLabelValues(string(outcome.Verdict)).Inc()

	if after.Retried {
		r.Meter.JobRetried(r.pool.Spec.Function, outcome.Retry.NotNow)
	}
	if a.Pod.Attachable && !after.Adopted && !after.Drained {
		r.release(a, len(outcome.Output)+len(outcome.WholeLog))
	}
	if after.Wake > 0 {
		r.recoverTimer.Reset(after.Wake)
	}
	// Recovery notifies other workers of a slot that this one kept for itself just before it was told to stop.
	if after.Backlog && outcome.Next != "" && r.stopping.Err() != nil {
		r.recover(ctx)
	}
	if after.Drained {
		// Until the pod is gone it takes the place of its successor, so this does not wait for the scheduler.
		r.deleting.Go(func() {
			if err := r.Launcher.Delete(r.calls, r.poolID, a.Pod.Name); err != nil && r.calls.Err() == nil {
				r.Log.Warn("cannot delete a pod; the scheduler will", "pod", a.Pod.Name, "error", err)
			}
		})
	}
	return after.Backlog
}

// cannotUnseal hands back a job that this worker cannot unseal. While another worker has the key, this one skips the
// pool for a while, and hands the job back with no reason, as a reason would fail a synchronous job.
func (r *runner) cannotUnseal(ctx context.Context, a *store.Attempt, err error) store.Outcome {
	if a.Ended {
		return store.Outcome{Verdict: store.Returned} // releasing the call stops it
	}
	if a.Adopted {
		r.skipUntil.Store(new(time.Now().Add(keyPause)))
		return store.Outcome{Verdict: store.Detached}
	}
	if _, lacking := r.Store.Keys().Find(a.KeyID()); lacking != nil {
		if others, _, _ := r.Members.WorkersWithKey(ctx, a.KeyID()); others > 0 {
			r.skipUntil.Store(new(time.Now().Add(keyPause)))
			return store.Outcome{Verdict: store.Returned}
		}
	}
	r.logOf(a).Error("cannot run a job", "error", err)
	return store.Outcome{Verdict: store.Returned, Pause: keyPause, Reason: fnfleetv1.ReasonSealed, Message: err.Error()}
}

// classifyNoAnswer is the outcome of a call to which the agent gave no response.
func (r *runner) classifyNoAnswer(ctx context.Context, a *store.Attempt, err error) store.Outcome {
	switch code, known := status.Code(err), agent.Details(err); {
	case r.leaves(ctx, a):
		return store.Outcome{Verdict: store.Detached}
	case ctx.Err() != nil:
		return store.Outcome{Verdict: store.Returned, Began: true, Log: known.GetLog()}
	case code == codes.NotFound && a.Pod.Attachable: // the call never reached the agent
		return store.Outcome{Verdict: store.Returned}
	case code == codes.DataLoss && a.MaxAttempts > 1:
		return store.Outcome{Verdict: store.Returned, Began: true}
	case code == codes.DataLoss:
		return store.Outcome{Verdict: store.Lost, Reason: fnfleetv1.ReasonWorkerLost, Message: "its worker stopped answering, and no other came in time"}
	case code == codes.Aborted:
		return store.Outcome{Verdict: store.Returned, Pause: refusalPause, PodFull: known.GetPodFull()}
	case a.Adopted:
		return r.podLost(ctx, a, err)
	case errors.Is(err, errUnreached), code == codes.Unauthenticated, code == codes.FailedPrecondition, code == codes.Unimplemented:
		// Nothing is at the address, or something that is not this pod.
		return r.podUnreachable(a, err)
	default:
		return r.podLost(ctx, a, err)
	}
}

// podUnreachable is the outcome of a call that never reached its pod. The function cannot have run, so no attempt is spent.
func (r *runner) podUnreachable(a *store.Attempt, err error) store.Outcome {
	r.logOf(a).Warn("evicting a pod that is gone", "error", err)
	return store.Outcome{Verdict: store.Returned, Evict: true}
}

// podLost is the outcome of a call whose pod died under it. The pod is evicted, and the job is retried on another if
// it has an attempt left: see retryOrFail in internal/job/store/lua/lib/jobs.lua.
func (r *runner) podLost(ctx context.Context, a *store.Attempt, err error) store.Outcome {
	r.logOf(a).Warn("evicting a pod that failed in a call", "error", err)
	spec, what, reason, cause := &r.pool.Spec, "pod "+a.Pod.Name, fnfleetv1.ReasonPodLost, status.Convert(err).Message()
	if spec.Endpoint != nil {
		what = "the connection to " + spec.Endpoint.Target
	}
	// The backend knows whether a container ran out of memory, or a pod's server exited. It is asked now, as its record
	// is deleted with the pod.
	if spec.Container != nil || spec.IsGRPC() && a.Pod.Address != "" {
		if fault := r.Launcher.CauseOfDeath(ctx, a.Pod.Name); fault != nil {
			reason, cause = cmp.Or(fault.Reason.Public(), reason), spec.Advise(fault).Error()
		}
	}
	o := store.Outcome{
		Verdict: store.Lost, Evict: true, Log: agent.Details(err).GetLog(), Reason: reason, Message: truncate(fmt.Sprintf("%s was lost during the call: %s", what, cause)),
	}
	// Any one call can bring down a server that it shares, or use up a container's memory.
	if spec.IsShared() || reason == fnfleetv1.ReasonOutOfMemory {
		o.Alone = aloneScope(a)
	}
	return o
}

// aloneScope returns where an attempt's job has to be alone, to have its server to itself.
func aloneScope(a *store.Attempt) store.Scope {
	if a.Pod.Address == "" {
		return store.InPool
	}
	return store.InPod
}

// retryAloneIfCrowded has a failed job run again on a pod of its own, if the agent says that another call may be the cause.
func retryAloneIfCrowded(o store.Outcome, resp *agentpb.CallResponse) store.Outcome {
	if resp.GetCrowded() {
		o.Alone = store.InPod
	}
	return o
}

// classify turns what a function did into its job's outcome.
func classify(spec pool.Spec, a *store.Attempt, resp *agentpb.CallResponse) store.Outcome {
	o := store.Outcome{Verdict: store.Succeeded, Output: resp.GetOutput(), Log: resp.GetLog()}
	if resp.GetEnding() == agentpb.Ending_ENDING_EXITED || resp.GetSignal() != "" {
		o.ExitCode, o.Signal = new(resp.GetExitCode()), resp.GetSignal()
	}

	var failure *problem.Error
	switch resp.GetEnding() {
	case agentpb.Ending_ENDING_NOT_STARTED:
		failure = &problem.Error{Reason: fnfleetv1.ReasonInvalidCommand, Cause: errors.New(resp.GetStartError()), FixInSpec: true}
	case agentpb.Ending_ENDING_TIMED_OUT:
		failure = problem.Errorf(fnfleetv1.ReasonTimeout, "function %s did not end within %s", spec.Function, a.Timeout).
			WithSpecFix("raise the job's timeout or spec.timeout")
	case agentpb.Ending_ENDING_OUTPUT_TOO_LARGE:
		limit := humanize.IBytes(uint64(a.MaxOutput)) //nolint:gosec // the limit is positive
		failure = problem.Errorf(fnfleetv1.ReasonOutputTooLarge, "function %s printed more than the limit of %s", spec.Function, limit).
			WithFix("raise --max-payload if it is meant to, or --max-message for an output that must be held whole")
	case agentpb.Ending_ENDING_OUT_OF_MEMORY:
		failure = problem.From(fmt.Errorf("function %s was killed: %w", spec.Function, backend.OutOfMemory()))
	default:
		failure = checkOutput(spec, &o, a)
	}
	if failure != nil {
		return failed(spec, o, failure)
	}
	o.WholeLog = resp.GetWholeLog()
	return o
}

// checkOutput adds the results in a function's output to o, and returns why the job fails, if it does.
func checkOutput(spec pool.Spec, o *store.Outcome, a *store.Attempt) *problem.Error {
	var invalid error
	switch spec.Protocol {
	case v1alpha1.ProtocolCrossplane:
		var summary crossplane.Summary
		summary, invalid = crossplane.Summarize(a.Input, o.Output)
		o.Results, o.MaxAge = jobResults(summary.Results), &summary.TTL
		if invalid == nil && summary.Fatal {
			return problem.Errorf(fnfleetv1.ReasonFunctionFailed, "function %s answered with a fatal result", spec.Function)
		}
	case v1alpha1.ProtocolKRM:
		var results []krm.Result
		results, invalid = krm.Inspect(o.Output)
		o.Results = jobResults(results)
	default:
	}

	switch {
	case o.Signal != "":
		return problem.Errorf(fnfleetv1.ReasonFunctionFailed, "function %s was killed by %s", spec.Function, o.Signal)
	case o.ExitCode != nil && *o.ExitCode != 0:
		return problem.Errorf(fnfleetv1.ReasonFunctionFailed, "function %s exited with code %d", spec.Function, *o.ExitCode)
	case invalid == nil:
		return nil
	}
	failure := problem.Errorf(fnfleetv1.ReasonInvalidOutput, "function %s: %v", spec.Function, invalid)
	// spec.protocol is suggested only for a plain command or image, as other definitions may have no such field.
	if spec.Protocol == v1alpha1.ProtocolKRM && spec.Profile == "" && spec.CommandRoot == "" && spec.Endpoint == nil {
		failure.Cause, failure.FixInSpec = fmt.Errorf("%w (a program that is not a KRM function needs spec.protocol stdio)", failure.Cause), true
	}
	return failure
}

// failed returns o as a failure of the function.
func failed(spec pool.Spec, o store.Outcome, failure *problem.Error) store.Outcome {
	o.Verdict, o.Reason, o.Message = store.Failed, failure.Reason.Public(), truncate(spec.Advise(failure).Error())
	return o
}

// classifyHTTP is [classify] for an HTTP server.
func classifyHTTP(spec pool.Spec, a *store.Attempt, resp *agentpb.CallResponse) store.Outcome {
	o := store.Outcome{Verdict: store.Succeeded, Log: resp.GetLog()}
	switch ending := resp.GetEnding(); {
	case ending == agentpb.Ending_ENDING_TIMED_OUT:
		o.Evict, o.Unanswered = !resp.GetOwnProcess(), true
		return failed(spec, o, problem.Errorf(fnfleetv1.ReasonTimeout, "function %s did not answer within %s", spec.Function, a.Timeout).
			WithSpecFix("have it answer every request, or raise spec.timeout"))
	case ending == agentpb.Ending_ENDING_BROKEN && !resp.GetCrashed():
		return failed(spec, o, problem.Errorf(fnfleetv1.ReasonInvalidOutput, "function %s gave no whole HTTP answer: %s", spec.Function, resp.GetStartError()).
			WithFix("see the job's log"))
	case ending == agentpb.Ending_ENDING_BROKEN:
		o.ExitCode, o.Signal = new(resp.GetExitCode()), resp.GetSignal()
		end := fmt.Sprintf("exited with code %d", resp.GetExitCode())
		if o.Signal != "" {
			end = "was killed by " + o.Signal
		}
		return failed(spec, o, problem.Errorf(fnfleetv1.ReasonFunctionFailed, "function %s %s before it answered", spec.Function, end).WithFix("see the job's log"))
	case ending != agentpb.Ending_ENDING_UNSPECIFIED:
		return classify(spec, a, resp)
	}
	o.Output, o.HTTP = resp.GetOutput(), httpcall.Response(resp.GetStatus(), resp.GetHeaders())
	if resp.GetStatus() >= http.StatusBadRequest {
		return failed(spec, o, problem.Errorf(fnfleetv1.ReasonFunctionFailed, "function %s answered with the status %d", spec.Function, resp.GetStatus()))
	}
	return o
}

// classifyGRPC is [classify] for a gRPC server. The server's error message may quote the input, so it goes into the
// job's log, which no listing shows.
func (r *runner) classifyGRPC(a *store.Attempt, answer remote.Answer) store.Outcome {
	spec := r.pool.Spec
	if answer.TooLarge {
		return classify(spec, a, &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_OUTPUT_TOO_LARGE})
	}
	if answer.Status == nil {
		resp := &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_EXITED, Output: answer.Output, Log: joblog.Cut(answer.Log)}
		if a.WholeLog && len(answer.Log) > joblog.Max {
			resp.WholeLog = answer.Log
		}
		return classify(spec, a, resp)
	}

	code := answer.Status.Code()
	o := store.Outcome{
		Verdict: store.Failed, Reason: fnfleetv1.ReasonFunctionFailed, Message: fmt.Sprintf("function %s answered with the status %s", spec.Function, code),
		ExitCode: new(int32(code)), Log: joblog.Cut([]byte(answer.Status.Message())), //nolint:gosec // it is only shown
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

// buildFailure says why a build failed, or returns "" if it succeeded.
func buildFailure(spec pool.Spec, a *store.Attempt, resp *agentpb.CallResponse) string {
	switch ending := resp.GetEnding(); {
	case ending == agentpb.Ending_ENDING_NOT_STARTED:
		return "the build did not start: " + resp.GetStartError()
	case ending == agentpb.Ending_ENDING_BROKEN:
		return "what was built cannot be stored: " + resp.GetStartError()
	case ending == agentpb.Ending_ENDING_TIMED_OUT:
		return fmt.Sprintf("the build did not end within %s; raise spec.build.timeout", a.Timeout)
	case ending == agentpb.Ending_ENDING_OUT_OF_MEMORY:
		return "the build ran out of memory; raise spec.build.resources.limits.memory"
	case resp.GetExitCode() != 0:
		return fmt.Sprintf("the build's command %s exited with code %d", spec.Command[0], resp.GetExitCode())
	}
	return ""
}

// jobResults returns results as a job holds them.
func jobResults(results []krm.Result) []*fnfleetv1.Result {
	kept := make([]*fnfleetv1.Result, len(results))
	for i, r := range results {
		kept[i] = &fnfleetv1.Result{
			Severity: truncate(r.Severity), Message: truncate(r.Message), Resource: truncate(r.Resource), Field: truncate(r.Field), File: truncate(r.File),
		}
	}
	return kept
}

// maxMessage bounds, in characters, each text of a job that a function can influence.
const maxMessage = 2000

// truncate cuts text to [maxMessage]. It also makes it valid UTF-8, without which protobuf would refuse to send the whole job.
func truncate(text string) string {
	if len(text) > maxMessage {
		text = fmt.Sprintf("%.*s", maxMessage, text)
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}
