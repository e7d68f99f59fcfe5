package agent_test

import (
	"context"
	"fmt"
	"os"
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

// patient waits for its input, then prints its process id.
const patient = "echo $$ >>pids; cat >/dev/null; echo $$"

func (p *pod) loadAhead(slots int32, command ...string) {
	p.t.Helper()
	req := p.function(command...)
	req.StartAhead, req.Slots = true, slots
	p.load(req)
}

func (p *pod) awaitAhead(waiting, exited int) {
	p.t.Helper()
	testkit.Eventually(p.t, fmt.Sprintf("%d processes wait and %d have exited", waiting, exited), func() bool {
		w, e := p.agent.Ahead()
		return w == waiting && e == exited
	})
}

func (p *pod) wantOnDemand() {
	p.t.Helper()
	p.agent.Fill()
	if waiting, exited := p.agent.Ahead(); waiting+exited > 0 {
		p.t.Errorf("%d processes were started with no call", waiting+exited)
	}
}

func TestProcessStartedAheadServesOneCallAndIsReplaced(t *testing.T) {
	p := newPod(t)
	p.loadAhead(1, "sh", "-c", patient)
	for i := range 3 {
		p.awaitAhead(1, 0)
		waiting := p.pids(i + 1)[i]
		if got := p.output(); got != waiting {
			t.Fatalf("call %d ran in process %s, want the waiting %s", i, got, waiting)
		}
		wantEnded(t, waiting)
	}
}

func TestProcessesWaitForEachSlotUntilClose(t *testing.T) {
	for name, tc := range map[string]struct {
		slots   int32
		waiting int
	}{
		"one for each slot": {3, 3},
		"at most eight":     {100, 8},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t)
			p.loadAhead(tc.slots, "sh", "-c", patient+" >>acted")
			p.agent.Fill()
			p.awaitAhead(tc.waiting, 0)
			pids := p.pids(tc.waiting)

			p.agent.Close()
			wantEnded(t, pids...)
			if _, err := os.Stat(p.path("acted")); err == nil {
				t.Error("a waiting process took the end of its input for a call")
			}
		})
	}
}

func TestNothingStartsAheadUnlessAsked(t *testing.T) {
	p := running(t, patient)
	p.wantOnDemand()
	served := p.output()
	p.wantOnDemand()
	if pids := p.pids(1); len(pids) != 1 || pids[0] != served {
		t.Errorf("processes %v ran, want only %s", pids, served)
	}
}

func TestProgramThatDoesNotWaitIsStartedOnDemand(t *testing.T) {
	p := newPod(t)
	p.loadAhead(1, "sh", "-c", "echo $$ >>pids; echo $$")
	p.awaitAhead(0, 1)
	for i := 1; i <= 3; i++ {
		served := p.output()
		p.wantOnDemand()
		if pids := p.pids(i + 1); len(pids) != i+1 || pids[i] != served {
			t.Fatalf("after call %d, served by %s, processes %v have run; want one more for each call", i, served, pids)
		}
	}
}

func TestChangedProgramIsNotServedByAWaitingProcess(t *testing.T) {
	// One line, so that the shell has read all of it before it waits.
	script := func(word string) string {
		return "#!/bin/sh\necho $$ >>pids; cat >/dev/null; echo " + word + "; exit\n"
	}
	longAgo := time.Unix(1, 0)
	edit := func(p *pod) { p.write("fn", script("new"), 0o755) }
	for name, tc := range map[string]struct {
		command []string
		change  func(*pod)
	}{
		"the executable is edited":            {[]string{"./fn"}, edit},
		"a script in the arguments is edited": {[]string{"sh", "fn"}, edit},
		// Reproducible builds give every file the same time.
		"a build of the same size and time takes its place": {[]string{"./fn"}, func(p *pod) {
			built := testkit.Must(os.Stat(p.path("fn"))).ModTime()
			p.write("next", script("new"), 0o755)
			testkit.Check(p.t, os.Chtimes(p.path("next"), built, built))
			testkit.Check(p.t, os.Rename(p.path("next"), p.path("fn")))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t)
			p.write("fn", script("old"), 0o755)
			testkit.Check(t, os.Chtimes(p.path("fn"), longAgo, longAgo))
			p.loadAhead(1, tc.command...)
			p.awaitAhead(1, 0)
			stale := p.pids(1)[0]

			tc.change(p)
			if got := p.output(); got != "new" {
				t.Errorf("got %q, want the changed program's output", got)
			}
			wantEnded(t, stale)
			p.awaitAhead(1, 0)
		})
	}
}
