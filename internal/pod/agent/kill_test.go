package agent_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// family is a process, its child and its grandchild, all deaf to SIGTERM. None reads its input.
const family = `trap '' TERM; echo $$ >>pids; sh -c 'echo $$ >>pids; sleep 600 & echo $! >>pids; wait' & wait`

func TestTimeoutKillsTheProcessGroup(t *testing.T) {
	// Started ahead, the family is complete before its time begins to run.
	p := newPod(t)
	p.loadAhead(1, "sh", "-c", family)
	p.awaitAhead(1, 0)
	pids := p.pids(3)

	req := request(strings.Repeat("x", 1<<20))
	req.Timeout = durationpb.New(time.Millisecond)
	if got := p.call(req); got.GetEnding() != agentpb.Ending_ENDING_TIMED_OUT {
		t.Errorf("got %v, want a timeout", got)
	}
	wantEnded(t, pids...)
}

func TestCancellingKillsTheProcessGroup(t *testing.T) {
	p := running(t, family)
	ctx, cancel := context.WithCancel(t.Context())
	answers := p.begin(ctx, request(""))
	pids := p.pids(3)

	cancel()
	wantCode(t, testkit.Receive(t, "the answer", answers).err, codes.Canceled)
	wantEnded(t, pids...)
}

func TestStoppingKillsCallsInProgress(t *testing.T) {
	p := running(t, family)
	answers := p.begin(t.Context(), request(""))
	pids := p.pids(3)

	p.stopServing()
	// Any answer would be taken for the function's own failure, which is final.
	if got := testkit.Receive(t, "the answer", answers); got.err == nil {
		t.Errorf("got %v, want an error", got.CallResponse)
	}
	wantEnded(t, pids...)
}

func TestFloodIsStopped(t *testing.T) {
	p := running(t, "sleep 600 & echo $! >>pids; echo $$ >>pids; exec yes")
	if got := p.call(request("")); got.GetEnding() != agentpb.Ending_ENDING_OUTPUT_TOO_LARGE || len(got.GetOutput()) > 0 {
		t.Errorf("got %s with %d bytes, want too large and none", got.GetEnding(), len(got.GetOutput()))
	}
	wantEnded(t, p.pids(2)...)
}

func TestBackgroundChildEndsWithItsCall(t *testing.T) {
	for name, child := range map[string]string{
		"holding the pipes":   "sleep 600",
		"away from the pipes": "sleep 600 >/dev/null 2>&1",
	} {
		t.Run(name, func(t *testing.T) {
			p := running(t, child+" & echo $! >>pids; echo done")
			if got := p.call(request("")); got.GetEnding() != agentpb.Ending_ENDING_EXITED || got.GetExitCode() != 0 || string(got.GetOutput()) != "done\n" {
				t.Errorf("got %v, want success with the parent's output", got)
			}
			wantEnded(t, p.pids(1)...)
		})
	}
}
