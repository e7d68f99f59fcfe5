package worker

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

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
