package agent_test

import (
	"context"
	"os"
	"strconv"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// gated logs a line, and then echoes its input once the file "go" exists.
const gated = `echo working >&2; echo $$ >>pids; until [ -e go ]; do sleep 0.01; done; cat`

func kept(id string) *agentpb.CallRequest {
	req := request("input of " + id)
	req.Id, req.Keep = id, true
	return req
}

// orphan makes the pod's first call, goes away once that runs, and returns its process.
func (p *pod) orphan(req *agentpb.CallRequest) (pid string) {
	p.t.Helper()
	ctx, leave := context.WithCancel(p.t.Context())
	answers := p.begin(ctx, req)
	pid = p.pids(1)[0]
	leave()
	wantCode(p.t, testkit.Receive(p.t, "the caller to go", answers).err, codes.Canceled)
	return pid
}

func (p *pod) attach(id string) <-chan answer {
	answers := make(chan answer, 1)
	go func() {
		resp, err := p.Attach(p.t.Context(), &agentpb.AttachRequest{Id: id})
		answers <- answer{resp, err}
	}()
	return answers
}

func (p *pod) outcome(id string) answer {
	p.t.Helper()
	return testkit.Receive(p.t, "the outcome of "+id, p.attach(id))
}

func (p *pod) release(ids ...string) {
	testkit.Must(p.Release(p.t.Context(), &agentpb.ReleaseRequest{Ids: ids}))
}

func TestKeptCallOutlivesItsCaller(t *testing.T) {
	p := running(t, gated)
	if !testkit.Must(p.Load(t.Context(), p.function("sh"))).GetKeepsCalls() {
		t.Error("the agent does not say that it keeps calls")
	}
	p.orphan(kept("a"))
	first, second := p.attach("a"), p.attach("a")
	_, err := p.Call(t.Context(), kept("a"))
	wantCode(t, err, codes.AlreadyExists)
	p.write("go", "", 0o600)
	for _, got := range []answer{testkit.Receive(t, "one caller", first), testkit.Receive(t, "another", second), p.outcome("a")} {
		if got.err != nil || string(got.GetOutput()) != "input of a" {
			t.Errorf("got %v, %v, want the call's output", got.CallResponse, got.err)
		}
	}

	p.call(kept("b")) // the one slot is free, though the outcome is held
	_, err = p.Stop(t.Context(), &agentpb.StopRequest{Id: "a"})
	wantCode(t, err, codes.OK)
	wantCode(t, p.outcome("a").err, codes.OK)
	p.release("a")
	p.release("a")
	wantCode(t, p.outcome("a").err, codes.DataLoss)
	wantCode(t, p.outcome("b").err, codes.OK)
	if pids := p.pids(2); len(pids) != 2 {
		t.Errorf("processes %v ran, want one for each of two calls", pids)
	}
}

func TestKeptCallIsEnded(t *testing.T) {
	t.Run("by Stop, and keeps its log", func(t *testing.T) {
		p := running(t, gated)
		pid := p.orphan(kept("a"))
		testkit.Must(dial(t, p.address, token).Stop(t.Context(), &agentpb.StopRequest{Id: "a"}))
		wantEnded(t, pid)
		if err := p.outcome("a").err; status.Code(err) != codes.Canceled || string(agent.Details(err).GetLog()) != "working\n" {
			t.Errorf("got %v with %v, want a cancellation with the log", err, agent.Details(err))
		}
	})
	t.Run("by its timeout", func(t *testing.T) {
		p, req := running(t, gated), kept("a")
		req.Timeout = durationpb.New(time.Second)
		wantEnded(t, p.orphan(req))
		if got := p.outcome("a"); got.GetEnding() != agentpb.Ending_ENDING_TIMED_OUT {
			t.Errorf("got %v, %v, want a timeout", got.CallResponse, got.err)
		}
	})
	t.Run("by Release", func(t *testing.T) {
		p := running(t, gated)
		pid := p.orphan(kept("a"))
		p.release("a")
		wantEnded(t, pid)
	})
	t.Run("by the agent's end, which its caller is told", func(t *testing.T) {
		p := running(t, gated)
		answers := p.begin(t.Context(), kept("a"))
		pid := p.pids(1)[0]
		p.stopServing()
		err := testkit.Receive(t, "the answer", answers).err
		if status.Code(err) != codes.Unavailable || string(agent.Details(err).GetLog()) != "working\n" {
			t.Errorf("got %v with %v, want Unavailable with the log", err, agent.Details(err))
		}
		wantEnded(t, pid)
	})
}

func TestOnlyUnclaimedCallsAreDropped(t *testing.T) {
	agent.SetUnclaimedTime(t, 200*time.Millisecond)
	p := running(t, gated)
	wide := func(id string) *agentpb.CallRequest {
		req := kept(id)
		req.Slots = 3
		return req
	}
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	called := p.begin(t.Context(), wide("called"))
	p.begin(ctx, wide("attached"))
	p.pids(2)
	attached := p.attach("attached")
	p.begin(ctx, wide("unclaimed"))
	pid := p.pids(3)[2]
	leave()

	wantEnded(t, pid)
	wantCode(t, p.outcome("unclaimed").err, codes.DataLoss)
	p.write("go", "", 0o600)
	wantCode(t, testkit.Receive(t, "the call with its own caller", called).err, codes.OK)
	wantCode(t, testkit.Receive(t, "the call with an attached caller", attached).err, codes.OK)
	testkit.Eventually(t, "the unreleased outcome is dropped", func() bool {
		_, err := p.Stop(t.Context(), &agentpb.StopRequest{Id: "called"}) // Attach would claim it
		return status.Code(err) == codes.NotFound
	})
	wantCode(t, p.outcome("called").err, codes.DataLoss)
}

func TestCallThatWasGivenUpIsRefused(t *testing.T) {
	p := running(t, "echo $$ >>pids")
	wantCode(t, p.outcome("sought").err, codes.NotFound)
	p.release("sought", "released")
	for _, id := range []string{"sought", "released"} {
		_, err := p.Call(t.Context(), kept(id))
		wantCode(t, err, codes.Aborted)
		wantCode(t, p.outcome(id).err, codes.NotFound)
	}
	if _, err := os.Stat(p.path("pids")); err == nil {
		t.Error("the function ran")
	}
}

func TestAttachThatRacesItsCallFindsOrForbidsIt(t *testing.T) {
	p := running(t, "true")
	for i := range 100 {
		id := strconv.Itoa(i)
		var (
			racing           sync.WaitGroup
			called, attached error
		)
		racing.Go(func() { _, attached = p.Attach(t.Context(), &agentpb.AttachRequest{Id: id}) })
		racing.Go(func() { _, called = p.Call(t.Context(), kept(id)) })
		racing.Wait()
		if ran := called == nil; ran != (attached == nil) || !ran && status.Code(called) != codes.Aborted {
			t.Fatalf("Call gave %v and Attach %v, want both to succeed or neither", called, attached)
		}
	}
}
