package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/pod/remote"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane"
	"github.com/fnfleet/fnfleet/internal/protocol/httpcall"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// finish stores an outcome, for as long as it takes Redis to answer. It says whether jobs wait for the slot.
func (r *runner) finish(a *store.Attempt, outcome store.Outcome) (backlog bool) {
	outcome.KeepsSlot = !r.runsItself() && r.timeAside() <= 0 && r.stopping.Err() == nil
	ctx := r.writes
	after, err := r.Store.Finish(ctx, a, outcome)
	if err != nil {
		r.logOf(a).Warn("cannot store an outcome yet", "error", err)
	}
	for err != nil {
		if !sleep.For(ctx, retryPause) {
			return false // the lease expires, and another worker takes the job
		}
		after, err = r.Store.Finish(ctx, a, outcome)
	}
	r.verdicts.WithLabelValues(string(outcome.Verdict)).Inc()

	// Recovery also rings for the slot that a worker kept just before it was told to stop.
	if after.Held || after.Backlog && outcome.KeepsSlot && r.stopping.Err() != nil {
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

// unreadable hands back a job that this worker cannot unseal. A reason fails a synchronous job, so a worker that lacks the
// key gives none while another has it, and leaves the pool to the others for a while.
func (r *runner) unreadable(ctx context.Context, a *store.Attempt, err error) store.Outcome {
	if _, lacking := r.Store.Keys().Find(a.KeyID()); lacking != nil {
		if others, _, _ := r.Members.WorkersWithKey(ctx, a.KeyID()); others > 0 {
			r.asideUntil.Store(new(time.Now().Add(keyPause)))
			return store.Outcome{Verdict: store.Returned}
		}
	}
	r.logOf(a).Error("cannot run a job", "error", err)
	return store.Outcome{Verdict: store.Returned, Pause: keyPause, Reason: fnfleetv1.ReasonSealed, Message: err.Error()}
}

// unanswered is the outcome of a call to which the agent gave no response.
func (r *runner) unanswered(ctx context.Context, a *store.Attempt, err error) store.Outcome {
	switch code, known := status.Code(err), agent.Details(err); {
	case ctx.Err() != nil:
		return store.Outcome{Verdict: store.Returned, Log: known.GetLog()}
	case code == codes.Aborted:
		return store.Outcome{Verdict: store.Returned, Pause: refusalPause, PodFull: known.GetPodFull()}
	case errors.Is(err, errUnreached), code == codes.Unauthenticated, code == codes.FailedPrecondition, code == codes.Unimplemented:
		// Nothing is at the address, or something that is not this pod.
		return r.unreached(a, err)
	default:
		return r.lost(ctx, a, err)
	}
}

func (r *runner) unreached(a *store.Attempt, err error) store.Outcome {
	r.logOf(a).Warn("evicting a pod that is gone", "error", err)
	return store.Outcome{Verdict: store.Returned, Evict: true}
}

func (r *runner) lost(ctx context.Context, a *store.Attempt, err error) store.Outcome {
	r.logOf(a).Warn("evicting a pod that failed in a call", "error", err)
	spec, what, reason, cause := &r.pool.Spec, "pod "+a.Pod.Name, fnfleetv1.ReasonPodLost, status.Convert(err).Message()
	if spec.Endpoint != nil {
		what = "the connection to " + spec.Endpoint.Target
	}
	// A container can die whole of its function's memory, and so does any pod whose server exits. The record of
	// that goes with the pod.
	if spec.Container != nil || spec.IsGRPC() && a.Pod.Address != "" {
		if fault := r.Launcher.CauseOfDeath(ctx, a.Pod.Name); fault != nil {
			reason, cause = cmp.Or(fault.Reason.Public(), reason), spec.Advise(fault).Error()
		}
	}
	o := store.Outcome{
		Verdict: store.Lost, Evict: true, Log: agent.Details(err).GetLog(), Reason: reason, Message: bounded(fmt.Sprintf("%s was lost during the call: %s", what, cause)),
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

// unlessCrowded has a failure tried again alone, if the agent says that another call may be its cause.
func unlessCrowded(o store.Outcome, resp *agentpb.CallResponse) store.Outcome {
	if resp.GetCrowded() {
		o.Alone = store.InPod
	}
	return o
}

// maxMessage bounds, in characters, each text of a job that a function has a say in.
const maxMessage = 2000

// judge turns what a function did into its job's final outcome.
func judge(spec pool.Spec, a *store.Attempt, resp *agentpb.CallResponse) store.Outcome {
	o := store.Outcome{Verdict: store.Succeeded, Output: resp.GetOutput(), Log: resp.GetLog()}
	fail := func(reason, format string, args ...any) store.Outcome {
		o.Verdict, o.Reason, o.Message = store.Failed, reason, bounded(spec.Advise(&problem.Error{Cause: fmt.Errorf(format, args...), FixInSpec: reason == fnfleetv1.ReasonInvalidCommand || reason == fnfleetv1.ReasonOutOfMemory || strings.Contains(format, " spec.")}).Error())
		return o
	}
	if resp.GetEnding() == agentpb.Ending_ENDING_EXITED || resp.GetSignal() != "" {
		o.ExitCode, o.Signal = new(resp.GetExitCode()), resp.GetSignal()
	}

	switch resp.GetEnding() {
	case agentpb.Ending_ENDING_NOT_STARTED:
		return fail(fnfleetv1.ReasonInvalidCommand, "%s", resp.GetStartError())
	case agentpb.Ending_ENDING_TIMED_OUT:
		return fail(fnfleetv1.ReasonTimeout, "function %s did not end within %s; raise the job's timeout or spec.timeout", spec.Function, a.Timeout)
	case agentpb.Ending_ENDING_OUTPUT_TOO_LARGE:
		return fail(fnfleetv1.ReasonOutputTooLarge, "function %s printed more than the limit of %s; raise --max-payload if it is meant to",
			spec.Function, humanize.IBytes(uint64(a.MaxOutput))) //nolint:gosec // the limit is positive
	case agentpb.Ending_ENDING_OUT_OF_MEMORY:
		return fail(fnfleetv1.ReasonOutOfMemory, "function %s was killed: %v", spec.Function, backend.OutOfMemory())
	case agentpb.Ending_ENDING_EXITED, agentpb.Ending_ENDING_UNSPECIFIED:
	case agentpb.Ending_ENDING_BROKEN: // only a build or an HTTP server ends so, and their callers see to it
	}

	if spec.Protocol == v1alpha1.ProtocolCrossplane {
		summary, invalid := crossplane.Summarize(a.Input, o.Output)
		o.Results, o.MaxAge = jobResults(summary.Results), &summary.TTL
		switch {
		case invalid != nil:
			return fail(fnfleetv1.ReasonInvalidOutput, "function %s: %v", spec.Function, invalid)
		case summary.Fatal:
			return fail(fnfleetv1.ReasonFunctionFailed, "function %s answered with a fatal result", spec.Function)
		}
		return o
	}

	var invalid error
	if spec.Protocol == v1alpha1.ProtocolKRM {
		var results []krm.Result
		results, invalid = krm.Inspect(o.Output)
		o.Results = jobResults(results)
	}
	switch {
	case o.Signal != "":
		return fail(fnfleetv1.ReasonFunctionFailed, "function %s was killed by %s", spec.Function, o.Signal)
	case resp.GetExitCode() != 0:
		return fail(fnfleetv1.ReasonFunctionFailed, "function %s exited with code %d", spec.Function, resp.GetExitCode())
	case invalid != nil && (spec.Profile != "" || spec.CommandRoot != "" || spec.Endpoint != nil):
		// Such a function comes of a definition that may have no field for the protocol.
		return fail(fnfleetv1.ReasonInvalidOutput, "function %s: %v", spec.Function, invalid)
	case invalid != nil:
		return fail(fnfleetv1.ReasonInvalidOutput, "function %s: %v (a program that is not a KRM function needs spec.protocol stdio)", spec.Function, invalid)
	}
	o.WholeLog = resp.GetWholeLog()
	return o
}

// jobResults returns results as a job holds them.
func jobResults(results []krm.Result) []*fnfleetv1.Result {
	kept := make([]*fnfleetv1.Result, len(results))
	for i, r := range results {
		kept[i] = &fnfleetv1.Result{
			Severity: bounded(r.Severity), Message: bounded(r.Message), Resource: bounded(r.Resource), Field: bounded(r.Field), File: bounded(r.File),
		}
	}
	return kept
}

// bounded also makes text valid UTF-8, without which protobuf would refuse to send the whole job.
func bounded(text string) string {
	if len(text) > maxMessage {
		text = fmt.Sprintf("%.*s", maxMessage, text)
	}
	return strings.ToValidUTF8(text, "\uFFFD")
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

func buildProblem(spec pool.Spec, a *store.Attempt, resp *agentpb.CallResponse) string {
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
