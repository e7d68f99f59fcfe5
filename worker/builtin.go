package worker

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/membudget"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/pod/builtin"
)

// callBuiltin answers as an agent would, or with nil if ctx ends first.
func callBuiltin(ctx context.Context, name string, a *store.Attempt) (resp *agentpb.CallResponse) {
	function, ok := builtin.Lookup(name)
	if !ok {
		return &agentpb.CallResponse{
			Ending:     agentpb.Ending_ENDING_NOT_STARTED,
			StartError: fmt.Sprintf("this worker has no built-in function %q; upgrade it", name),
		}
	}
	defer func() {
		// One job's input must not take the worker, and every other job on it, down.
		if cause := recover(); cause != nil {
			resp = &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_EXITED, ExitCode: 2, Log: fmt.Appendf(nil, "panic: %v\n", cause)}
		}
	}()

	bounded, cancel := membudget.WithTimeout(builtin.WithMaxOutput(ctx, a.MaxOutput), a.Timeout)
	defer cancel()
	var log bytes.Buffer
	output, err := function(bounded, a.Input, &log)
	switch {
	case ctx.Err() != nil:
		return nil
	case bounded.Err() != nil:
		return &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_TIMED_OUT, Log: log.Bytes()}
	case int64(len(output)) > a.MaxOutput || errors.Is(err, builtin.ErrOutputTooLarge):
		return &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_OUTPUT_TOO_LARGE, Log: log.Bytes()}
	case err != nil:
		// Where there is an output, the error is among its results, and callers show both.
		if len(output) == 0 {
			fmt.Fprintf(&log, "%.*s\n", maxMessage, err)
		}
		return &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_EXITED, Output: output, ExitCode: 1, Log: log.Bytes()}
	}
	return &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_EXITED, Output: output, Log: log.Bytes()}
}
