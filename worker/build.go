package worker

import (
	"context"
	"encoding/json"
	"fmt"

	"google.golang.org/protobuf/proto"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/membudget"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
)

// evaluateBuild is evaluate for a build. Code passes between the pod and its store by way of the worker, so that
// Redis holds none of it, and the pod no credentials for the store.
func (r *runner) evaluateBuild(ctx context.Context, a *store.Attempt) store.Outcome {
	var resp *agentpb.CallResponse
	fail := func(reason, format string, args ...any) store.Outcome {
		if ctx.Err() != nil {
			return store.Outcome{Verdict: store.Returned}
		}
		return store.Outcome{Verdict: store.Failed, Log: resp.GetLog(), Reason: reason, Message: bounded(fmt.Sprintf(format, args...))}
	}
	var (
		order pool.BuildOrder
		input agentpb.BuildInput
		size  int64
	)
	err := json.Unmarshal(a.Input, &order)
	if err == nil {
		size, err = r.Launcher.Artifacts.Size(ctx, order.Source)
	}
	if err == nil {
		err = membudget.ReserveCode(ctx, 2*size) // the input is a copy of the bundle
	}
	if err == nil {
		input.Bundle, err = r.Launcher.Artifacts.Get(ctx, order.Source)
	}
	if err != nil {
		return fail(fnfleetv1.ReasonArtifactUnavailable, "cannot fetch the source to build: %v", err)
	}
	if input.Home, err = r.Secrets.First(ctx, r.PackageSecrets); err == nil {
		a.Input, err = proto.Marshal(&input)
		input.Reset() // its room is released once the pod has it
	}
	if err != nil {
		return fail(fnfleetv1.ReasonBuildFailed, "cannot read the config of package registries: %v; let the workers read it, or correct --package-secret", err)
	}
	if resp, err = r.callPod(ctx, a); err != nil {
		return r.unanswered(ctx, a, err)
	}
	if problem := buildProblem(r.pool.Spec, a, resp); problem != "" {
		return fail(fnfleetv1.ReasonBuildFailed, "%s", problem)
	}
	artifact, err := r.Launcher.Artifacts.Put(ctx, order.Key, resp.GetOutput())
	if err != nil {
		return fail(fnfleetv1.ReasonArtifactUnavailable, "cannot store what was built: %v", err)
	}
	return store.Outcome{Verdict: store.Succeeded, Output: []byte(artifact), Log: resp.GetLog(), ExitCode: new(int32(0))}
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
