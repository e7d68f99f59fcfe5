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
	"github.com/fnfleet/fnfleet/internal/pod/launch"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane/fnpb"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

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
		r.Launcher = &launch.Launcher{Config: launch.Config{StartTimeout: testkit.Patience}}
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
			return r.evaluateInBudget(ctx, account, a)
		}
		other, room := membudget.Open(t.Context())
		testkit.Check(t, membudget.ReserveOutput(other, 1<<40))
		testkit.Eventually(t, "the job is handed back", func() bool { return call(300*time.Millisecond).Verdict == store.Returned })
		if room.Close(); call(time.Minute).Verdict != store.Succeeded {
			t.Error("the job does not succeed once there is room")
		}
	})
	serve := func(args ...string) func(map[string]any) store.Outcome {
		r := newServer(args...)
		return func(input map[string]any) store.Outcome {
			a := attemptOn(store.Endpoint{Name: "virtual"})
			a.Input = testkit.Must(proto.Marshal(&fnpb.RunFunctionRequest{Input: testkit.Must(structpb.NewStruct(input))}))
			return r.evaluate(t.Context(), a)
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
