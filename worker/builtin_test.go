package worker

import (
	"strings"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/pod/builtin"
)

func init() { builtin.ServeIfChild() }

func TestABuiltinScriptAnswersAsAnAgentWould(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		source      string
		timeout     time.Duration
		ending      agentpb.Ending
		code        int32
		log, output string
	}{
		"success":                   {"print(1)", time.Minute, agentpb.Ending_ENDING_EXITED, 0, "1\n", "kind: ResourceList"},
		"an error is only a result": {"print(1); fail(2)", time.Minute, agentpb.Ending_ENDING_EXITED, 1, "1\n", "message: 'fail: 2'"},
		"timeout":                   {"max(range(1 << 60))", 50 * time.Millisecond, agentpb.Ending_ENDING_TIMED_OUT, 0, "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			input := "{apiVersion: config.kubernetes.io/v1, kind: ResourceList, functionConfig: {kind: ConfigMap, data: {source: '" + tc.source + "'}}}"
			resp := callBuiltin(t.Context(), "starlark", &store.Attempt{Input: []byte(input), Timeout: tc.timeout, MaxOutput: 1 << 20})
			if resp.GetEnding() != tc.ending || resp.GetExitCode() != tc.code || string(resp.GetLog()) != tc.log ||
				!strings.Contains(string(resp.GetOutput()), tc.output) {
				t.Errorf("got %v", resp)
			}
		})
	}
}
