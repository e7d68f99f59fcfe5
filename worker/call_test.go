package worker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type fakeAgent struct {
	agentpb.UnimplementedAgentServer
	call func(context.Context) (*agentpb.CallResponse, error)
}

func (a fakeAgent) Call(ctx context.Context, _ *agentpb.CallRequest) (*agentpb.CallResponse, error) {
	return a.call(ctx)
}

func servePod(t *testing.T, call func(context.Context) (*agentpb.CallResponse, error)) (pod store.Endpoint, stop func()) {
	t.Helper()
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = agent.Serve(ctx, listener, "secret", fakeAgent{call: call})
	}()
	return store.Endpoint{Name: "pod", Address: listener.Addr().String(), Secret: "secret"}, func() {
		cancel()
		<-done
	}
}

func newRunner(t *testing.T, p *pool.Pool) *runner {
	t.Helper()
	r := &runner{worker: &worker{Config: Config{Store: store.New(nil, store.Config{}), Concurrency: 1, Log: testkit.Log(t)}, calls: t.Context(), writes: t.Context()}, pool: p, children: newChildren()}
	t.Cleanup(r.conns.close)
	t.Cleanup(r.children.Close)
	return r
}

func attemptOn(pod store.Endpoint) *store.Attempt {
	return &store.Attempt{JobID: store.NewJobID(strings.Repeat("0", pool.IDLength)), Pod: pod, Timeout: time.Minute, MaxOutput: 1 << 20, Slots: 1}
}

var (
	stdio  = &pool.Pool{Spec: pool.Spec{Function: "fn", Protocol: v1alpha1.ProtocolStdio}}
	exited = &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_EXITED}
)

func TestWhoIsToBlame(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		answer  error
		stopped bool
		secret  string
		verdict store.Verdict
		evict   bool
	}{
		"the function ran":            {secret: "secret", verdict: store.Succeeded},
		"the agent has no free slot":  {secret: "secret", answer: status.Error(codes.Aborted, ""), verdict: store.Returned},
		"the pod broke in the call":   {secret: "secret", answer: status.Error(codes.Unavailable, ""), verdict: store.Lost, evict: true},
		"the pod had gone before":     {secret: "secret", stopped: true, verdict: store.Returned, evict: true},
		"another pod has its address": {secret: "an older pod's", verdict: store.Returned, evict: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pod, stop := servePod(t, func(context.Context) (*agentpb.CallResponse, error) { return exited, tc.answer })
			defer stop()
			if pod.Secret = tc.secret; tc.stopped {
				stop()
			}
			if got := newRunner(t, stdio).call(t.Context(), attemptOn(pod)); got.Verdict != tc.verdict || got.Evict != tc.evict {
				t.Errorf("got %+v, want %s with eviction %t", got, tc.verdict, tc.evict)
			}
		})
	}
}

func TestAStalledWorkerDoesNotBlameThePodThatItCouldNotAttachTo(t *testing.T) {
	t.Parallel()
	pod, stop := servePod(t, nil)
	stop()
	pod.Attachable = true
	for lastStall, want := range map[int64]store.Verdict{0: store.Lost, time.Now().Add(time.Hour).UnixNano(): store.Detached} {
		r, a := newRunner(t, stdio), attemptOn(pod)
		a.Adopted = true
		r.stalls.lastStall.Store(lastStall)
		if got := r.callWithinBudget(t.Context(), nil, a); got.Verdict != want || got.Evict != (want == store.Lost) {
			t.Errorf("with the last stall at %d, got %+v, want %s", lastStall, got, want)
		}
	}
}

func TestAnAbortedCallIsNotThePodsFault(t *testing.T) {
	t.Parallel()
	ctx, abort := context.WithCancel(t.Context())
	pod, stop := servePod(t, func(call context.Context) (*agentpb.CallResponse, error) {
		abort()
		<-call.Done()
		return nil, call.Err()
	})
	defer stop()
	if got := newRunner(t, stdio).call(ctx, attemptOn(pod)); got.Verdict != store.Returned || got.Evict {
		t.Errorf("got %+v", got)
	}
}

func TestAConnectionIsSharedAndClosedWhenItsPodGoes(t *testing.T) {
	t.Parallel()
	pod, stop := servePod(t, func(context.Context) (*agentpb.CallResponse, error) { return exited, nil })
	w := newRunner(t, stdio)
	first, release, err := w.conns.get(pod, agent.Dial)
	testkit.Check(t, err)
	release()
	w.call(t.Context(), attemptOn(pod))
	second, release, err := w.conns.get(pod, agent.Dial)
	testkit.Check(t, err)
	if release(); first != second {
		t.Error("a second connection was made")
	}

	stop()
	testkit.Eventually(t, "the connection is closed", func() bool { return first.GetState() == connectivity.Shutdown })
}

func TestABuiltinFailsLikeAProgram(t *testing.T) {
	t.Parallel()
	const list = `{apiVersion: config.kubernetes.io/v1, kind: ResourceList, items: [], functionConfig: {apiVersion: v1, kind: ConfigMap, data: {%s}}}`
	for name, tc := range map[string]struct {
		builtin, config string
		adjust          func(*store.Attempt)
		reason          string
	}{
		"success":    {"set-namespace", "namespace: a", func(*store.Attempt) {}, ""},
		"bad config": {"set-namespace", "", func(*store.Attempt) {}, fnfleetv1.ReasonFunctionFailed},
		"too slow":   {"set-namespace", "namespace: a", func(a *store.Attempt) { a.Timeout = 0 }, fnfleetv1.ReasonTimeout},
		"too large":  {"set-namespace", "namespace: a", func(a *store.Attempt) { a.MaxOutput = 10 }, fnfleetv1.ReasonOutputTooLarge},
		"unknown":    {"of-a-later-release", "", func(*store.Attempt) {}, fnfleetv1.ReasonInvalidCommand},
	} {
		a := attemptOn(store.Endpoint{})
		a.Input = fmt.Appendf(nil, list, tc.config)
		tc.adjust(a)
		p := &pool.Pool{Spec: pool.Spec{Protocol: v1alpha1.ProtocolKRM, Builtin: tc.builtin}}
		if got := newRunner(t, p).call(t.Context(), a); got.Reason != tc.reason || (got.Verdict == store.Succeeded) != (tc.reason == "") {
			t.Errorf("%s: got %s with reason %q, want %q", name, got.Verdict, got.Reason, tc.reason)
		}
	}
}

func TestResultsAreBoundedAndKeepTheErrors(t *testing.T) {
	t.Parallel()
	output := "apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nitems: []\nresults:\n" +
		strings.Repeat("- {severity: info, message: fine}\n", 2*krm.MaxResults) +
		"- {severity: error, message: " + strings.Repeat("é", 2*maxMessage) + "}\n"
	got := classify(pool.Spec{Protocol: v1alpha1.ProtocolKRM}, nil, &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_EXITED, Output: []byte(output)})
	if got.Verdict != store.Succeeded || len(got.Results) != krm.MaxResults+1 {
		t.Fatalf("%s with %d results", got.Verdict, len(got.Results))
	}
	if first := got.Results[0]; first.GetSeverity() != "error" || utf8.RuneCountInString(first.GetMessage()) != maxMessage {
		t.Errorf("the first result is %s, with %d bytes", first.GetSeverity(), len(first.GetMessage()))
	}
	if last := got.Results[krm.MaxResults].GetMessage(); last != "201 more results are in the output" {
		t.Errorf("the last result says %q", last)
	}
}

func TestACommandRunsAsTheWorkersChildOnAVirtualPod(t *testing.T) {
	t.Setenv("FNFLEET_TEST_PRIVATE", "private")
	run := func(command ...string) store.Outcome {
		p := &pool.Pool{Spec: pool.Spec{Protocol: v1alpha1.ProtocolStdio, Command: command, Env: []string{"OWN=own"}}}
		return newRunner(t, p).call(t.Context(), attemptOn(store.Endpoint{Name: "virtual"}))
	}
	if got := run("sh", "-c", "echo $OWN $FNFLEET_POD $FNFLEET_TEST_PRIVATE"); got.Verdict != store.Succeeded || string(got.Output) != "own virtual\n" {
		t.Errorf("got %+v, want its own environment and no other", got)
	}
	if got := run("no-such-program"); got.Verdict != store.Failed || got.Reason != fnfleetv1.ReasonInvalidCommand {
		t.Errorf("got %+v, want an invalid command", got)
	}
}

func TestTwoJobsUnderOneTokenAreTwoCallsToAnAgent(t *testing.T) {
	t.Parallel()
	first, second := attemptOn(store.Endpoint{}), attemptOn(store.Endpoint{})
	first.CallID, second.CallID = "token", "token"
	if id := callRequest(t.Context(), first).GetId(); id == callRequest(t.Context(), second).GetId() {
		t.Errorf("both are %s", id)
	}
}

func TestAnOrphanThatCannotBeUnsealedIsGivenUpOnceItsJobHasEnded(t *testing.T) {
	t.Parallel()
	for ended, want := range map[bool]store.Verdict{false: store.Detached, true: store.Returned} {
		if got := newRunner(t, stdio).cannotUnseal(t.Context(), &store.Attempt{Adopted: true, Ended: ended}, errors.New("no key")); got.Verdict != want {
			t.Errorf("ended %t: got %+v", ended, got)
		}
	}
}
