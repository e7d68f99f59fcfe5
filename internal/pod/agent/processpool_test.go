package agent_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// withRuntime returns a pod whose runtime has its code. before may change the agent just ahead of that.
func withRuntime(t *testing.T, processPerCall bool, before ...func(*agent.Agent)) *pod {
	t.Helper()
	t.Chdir(t.TempDir())
	p := newPod(t)
	load := p.function(self("runtime")...)
	load.Server = &agentpb.Server{Http: &agentpb.HTTPServer{Loader: agentpb.Loader_LOADER_OWN, ProcessPerCall: processPerCall, Grace: durationpb.New(time.Hour)}}
	p.load(load)
	for _, change := range before {
		change(p.agent)
	}
	p.write("code", "the code", 0o600)
	_, err := p.Specialize(t.Context(), &agentpb.SpecializeRequest{Pool: "pool", Bundle: testkit.Must(bundle.Pack(p.path("code"), nil)), Timeout: durationpb.New(time.Hour)})
	testkit.Check(t, err)
	return p
}

func among(path string) *agentpb.CallRequest {
	req := post(path, "")
	req.Slots = 16
	return req
}

// hold begins n calls that wait for the file "open". It returns their answers and processes, in the same order.
func (p *pod) hold(n int) (answers []<-chan answer, pids []string) {
	for i := range n {
		answers = append(answers, p.begin(p.t.Context(), among("/blocking")))
		pids = p.pids(i + 1)
	}
	return answers, pids
}

func (p *pod) open(answers ...<-chan answer) {
	p.t.Helper()
	p.write("open", "", 0o600)
	for _, each := range answers {
		if got := testkit.Receive(p.t, "an answer", each); got.err != nil || got.GetStatus() != 200 {
			p.t.Errorf("got %v, %v", got.CallResponse, got.err)
		}
	}
}

func kill(t *testing.T, pid string) {
	t.Helper()
	testkit.Check(t, syscall.Kill(testkit.Must(strconv.Atoi(pid)), syscall.SIGKILL))
}

// cgroup is the files of a container's memory, of version 2.
type cgroup string

func newCgroup(t *testing.T) cgroup {
	t.Helper()
	c := cgroup(t.TempDir())
	c.set("memory.events", "oom 0\noom_kill 0\n")
	c.set("memory.max", "max\n")
	agent.SetCgroupRoot(t, string(c))
	return c
}

func (c cgroup) set(name, content string) {
	path := filepath.Join(string(c), name)
	testkit.Must(0, os.MkdirAll(filepath.Dir(path), 0o700))
	testkit.Must(0, os.WriteFile(path, []byte(content), 0o600))
}

func TestIdleProcessesAreStoppedAndTheLastStays(t *testing.T) {
	agent.SetSpareIdleTime(t, time.Millisecond)
	p := withRuntime(t, true)
	answers, pids := p.hold(3)
	p.open(answers...)
	retired := testkit.Lines(t, p.path("terminated"), 2)
	wantEnded(t, retired...)
	if last := string(p.call(among("/pid")).GetOutput()); !slices.Contains(pids, last) || slices.Contains(retired, last) {
		t.Errorf("the next call ran in %s, after %v of %v retired", last, retired, pids)
	}
}

func TestAllProcessesAreToldToStop(t *testing.T) {
	p := withRuntime(t, true)
	answers, pids := p.hold(2)
	p.stopServing()
	p.open(answers...)
	testkit.Lines(t, p.path("terminated"), 2)
	wantEnded(t, pids...)
}

func TestAProcessThatDiedIdleCostsNoCall(t *testing.T) {
	p := withRuntime(t, true)
	for range 5 {
		resp := p.call(among("/pid"))
		if resp.GetStatus() != 200 {
			t.Fatalf("got %v", resp)
		}
		kill(t, string(resp.GetOutput()))
		wantEnded(t, string(resp.GetOutput()))
	}
}

func TestARuntimeGetsARequestOnce(t *testing.T) {
	p := withRuntime(t, true)
	resp := p.call(among("/dropped"))
	runs := testkit.Lines(t, p.path("dropped"), 1)
	if resp.GetEnding() != agentpb.Ending_ENDING_BROKEN || resp.GetCrashed() || len(runs) != 1 {
		t.Errorf("got %v, after the runs %v", resp, runs)
	}
	wantEnded(t, runs...)
}

func TestAPodWhoseHandlerNoLongerLoadsSaysSo(t *testing.T) {
	p := withRuntime(t, true)
	answers, pids := p.hold(1)
	p.write("unloadable", "", 0o600)
	_, err := p.Call(t.Context(), among("/pid"))
	if wantCode(t, err, codes.Aborted); !agent.Details(err).GetPodFull() {
		t.Error("the pod does not say that it is full")
	}
	kill(t, pids[0])
	if got := testkit.Receive(t, "the answer", answers[0]); !got.GetCrashed() || got.GetSignal() != "SIGKILL" {
		t.Errorf("got %v, %v", got.CallResponse, got.err)
	}
	_, err = p.Call(t.Context(), among("/pid"))
	wantCode(t, err, codes.FailedPrecondition)
}

func TestAKillForMemoryAmongOthersIsTriedAlone(t *testing.T) {
	memory := newCgroup(t)
	p := withRuntime(t, true, (*agent.Agent).WatchMemory)
	answers, pids := p.hold(3)
	memory.set("memory.events", "oom 1\noom_kill 1\n")
	kill(t, pids[0])
	if got := testkit.Receive(t, "the answer", answers[0]); got.GetEnding() != agentpb.Ending_ENDING_OUT_OF_MEMORY || !got.GetCrowded() {
		t.Errorf("got %v, %v", got.CallResponse, got.err)
	}
	p.open(answers[1:]...)

	testkit.Check(t, os.Remove(p.path("open")))
	req := among("/blocking")
	req.Alone = true
	alone, last := p.begin(t.Context(), req), p.pids(4)[3]
	wantEnded(t, slices.DeleteFunc(pids, func(pid string) bool { return pid == last })...)
	memory.set("memory.events", "oom 2\noom_kill 2\n")
	kill(t, last)
	if got := testkit.Receive(t, "the answer", alone); got.GetEnding() != agentpb.Ending_ENDING_OUT_OF_MEMORY || got.GetCrowded() {
		t.Errorf("alone it got %v, %v", got.CallResponse, got.err)
	}
}

func TestAProgramKilledForMemoryAmongOthersIsTriedAlone(t *testing.T) {
	memory := newCgroup(t)
	p := newPod(t)
	load := p.function("sh", "-c", "echo $$ >>pids; until [ -e open ]; do sleep 0.01; done")
	load.Image = "an image"
	p.load(load)
	for kills, calls := range []int{1, 2} {
		testkit.Check(t, os.RemoveAll(p.path("pids")))
		answers, pids := p.hold(calls)
		memory.set("memory.events", fmt.Sprintln("oom_kill", kills+1))
		kill(t, pids[0])
		if got := testkit.Receive(t, "the answer", answers[0]); got.GetEnding() != agentpb.Ending_ENDING_OUT_OF_MEMORY || got.GetCrowded() != (calls > 1) {
			t.Errorf("among %d calls: got %v, %v", calls, got.CallResponse, got.err)
		}
	}
}

func TestASharedRuntimesRecordsReachTheirCall(t *testing.T) {
	p := withRuntime(t, false)
	log := func(printed string) string {
		req := post("/print", printed)
		req.Slots = 2
		return string(p.call(req).GetLog())
	}
	long := strings.Repeat("x", 4000) + "\n"
	for printed, want := range map[string]string{
		"\x1eTAG 3\none\x1eTAG 0\n\x1eTAG 2\n\x1e\n": "one\x1e\n",
		"\x1e|TAG| 3|\no|ne":                         "one",
		"plain \x1e and\x1eTAG 1\n! \x1eforged 1\nx": "plain \x1e and! \x1eforged 1\nx",
		"\x1eTAG0 5\nother\x1eTAG 3\nown":            "own",
		strings.Repeat("\x1eTAG 4001\n"+long, 3):     strings.Repeat(long, 3),
	} {
		if got := log(printed); got != want {
			t.Errorf("of %.60q the log has %.60q, want %.60q", printed, got, want)
		}
	}

	answers, _ := p.hold(1)
	if got := log("anyone's \x1eTAG 3\nown"); got != "own" {
		t.Errorf("beside another call the log has %q", got)
	}
	p.write("open", "", 0o600)
	if got := testkit.Receive(t, "the answer", answers[0]); len(got.GetLog()) > 0 {
		t.Errorf("the other call's log has %q", got.GetLog())
	}
}
