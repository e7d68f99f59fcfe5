package worker

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/membudget"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/pod/builtin"
	"github.com/fnfleet/fnfleet/internal/pod/launch"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane/fnpb"
	"github.com/fnfleet/fnfleet/internal/testkit"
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

func TestAServerThatIsAChildOfTheWorker(t *testing.T) {
	t.Parallel()
	program := filepath.Join(t.TempDir(), "testfunction")
	build := exec.Command("go", "build", "-o", program, "../e2e/testfunction")
	build.Env = append(build.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	newServer := func(args ...string) *runner {
		r := newRunner(t, &pool.Pool{Spec: pool.Spec{Function: "fn", Protocol: v1alpha1.ProtocolCrossplane, Command: append([]string{program}, args...)}})
		r.Launcher = &launch.Launcher{Config: launch.Config{StartTimeout: testkit.WaitTimeout}}
		t.Cleanup(r.servers.close)
		t.Cleanup(r.child.close)
		return r
	}
	t.Run("an answer that waits for memory past the deadline is no timeout", func(t *testing.T) {
		r := newServer()
		call := func(timeout time.Duration) store.Outcome {
			ctx, account := membudget.Open(t.Context())
			defer account.Close()
			a := attemptOn(store.Endpoint{Name: "virtual"})
			a.Input = testkit.Must(proto.Marshal(&fnpb.RunFunctionRequest{Input: testkit.Must(structpb.NewStruct(map[string]any{"pad": 2 << 20}))}))
			a.InputSize, a.MaxOutput, a.Timeout = int64(len(a.Input)), 4<<20, timeout
			return r.callWithinBudget(ctx, account, a)
		}
		other, memory := membudget.Open(t.Context())
		testkit.Check(t, membudget.ReserveOutput(other, 1<<40))
		testkit.Eventually(t, "the job is handed back", func() bool { return call(300*time.Millisecond).Verdict == store.Returned })
		if memory.Close(); call(time.Minute).Verdict != store.Succeeded {
			t.Error("the job does not succeed once there is memory")
		}
	})
	serve := func(args ...string) func(map[string]any) store.Outcome {
		r := newServer(args...)
		return func(input map[string]any) store.Outcome {
			a := attemptOn(store.Endpoint{Name: "virtual"})
			a.Input = testkit.Must(proto.Marshal(&fnpb.RunFunctionRequest{Input: testkit.Must(structpb.NewStruct(input))}))
			return r.call(t.Context(), a)
		}
	}
	call := serve()
	run := func() float64 {
		var resp fnpb.RunFunctionResponse
		testkit.Check(t, proto.Unmarshal(call(nil).Output, &resp))
		return resp.GetContext().GetFields()["run"].GetNumberValue()
	}

	if first, second := run(), run(); first != 1 || second != 2 {
		t.Errorf("the calls were runs %v and %v of their server", first, second)
	}
	if got := call(map[string]any{"exit": 1}); got.Verdict != store.Lost {
		t.Errorf("a server that exited gave %+v", got)
	}
	testkit.Eventually(t, "a new server answers", func() bool { return run() == 1 })
	if got := serve("--insecure")(nil); got.Reason != fnfleetv1.ReasonInvalidCommand || !strings.Contains(got.Message, "--insecure") {
		t.Errorf("a plaintext server gave %+v", got)
	}
}
