package agent_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func serving(t *testing.T, loader agentpb.Loader, env ...string) *pod {
	t.Helper()
	t.Chdir(t.TempDir())
	p := newPod(t)
	load := p.function(self("raw-server")...)
	load.Env = env
	load.Server = &agentpb.Server{Http: &agentpb.HTTPServer{Loader: loader, Grace: durationpb.New(time.Hour)}}
	p.load(load)
	return p
}

func post(path, body string) *agentpb.CallRequest {
	return request(fmt.Sprintf("POST %s HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n%s", path, len(body), body))
}

func TestAConnectionIsKeptUntilTheServerClosesIt(t *testing.T) {
	p := serving(t, agentpb.Loader_LOADER_UNSPECIFIED)
	on := func(path string) string { return string(p.call(post(path, "")).GetOutput()) }
	if first, last, next := on("/connection"), on("/last"), on("/connection"); first != last || next == last || next == "" {
		t.Errorf("the calls went on the connections %q, %q and %q", first, last, next)
	}
}

func TestARequestThatMustNotBeRepeatedIsSentOnce(t *testing.T) {
	p := serving(t, agentpb.Loader_LOADER_UNSPECIFIED)
	once := func(path string) *agentpb.CallResponse {
		req := post(path, "")
		req.AtMostOnce = true
		return p.call(req)
	}
	if last, next := once("/last"), once("/connection"); last.GetStatus() != 200 || next.GetStatus() != 200 {
		t.Errorf("around a connection that the server closed: %v, %v", last, next)
	}
	p.call(post("/connection", "")) // which leaves a connection to reuse
	if resp, runs := once("/dropped"), testkit.Lines(t, p.path("dropped"), 1); resp.GetEnding() != agentpb.Ending_ENDING_BROKEN || len(runs) != 1 {
		t.Errorf("got %v, after the runs %v", resp, runs)
	}
}

func TestAStoppedCallReturnsItsLog(t *testing.T) {
	p := serving(t, agentpb.Loader_LOADER_UNSPECIFIED)
	req := post("/blocking", "")
	req.Id = "the call"
	_, err := p.Stop(t.Context(), &agentpb.StopRequest{Id: req.GetId()})
	wantCode(t, err, codes.NotFound)

	answers := p.begin(t.Context(), req)
	p.pids(1)
	testkit.Must(p.Stop(t.Context(), &agentpb.StopRequest{Id: req.GetId()}))
	err = testkit.Receive(t, "the answer", answers).err
	if wantCode(t, err, codes.Canceled); string(agent.Details(err).GetLog()) != "blocked\n" || agent.Details(err).GetOwnProcess() {
		t.Errorf("the details are %v", agent.Details(err))
	}
}

func TestAFissionEnvironmentHasNoBodyLimitUnlessItsFunctionSetsOne(t *testing.T) {
	for want, env := range map[string][]string{"2gb": nil, "5kb": {"BODY_PARSER_LIMIT=5kb"}} {
		p := serving(t, agentpb.Loader_LOADER_FISSION_V1, env...)
		p.write("code", "the code", 0o600)
		testkit.Must(p.Specialize(t.Context(), &agentpb.SpecializeRequest{
			Pool: "pool", Bundle: testkit.Must(bundle.Pack(p.path("code"), nil)), Timeout: durationpb.New(time.Hour),
		}))
		if got := string(p.call(post("/limit", "")).GetOutput()); got != want {
			t.Errorf("the limit is %q, want %q", got, want)
		}
	}
}

func TestOddAnswers(t *testing.T) {
	p := serving(t, agentpb.Loader_LOADER_UNSPECIFIED)
	if resp := p.call(post("/hinted", "")); resp.GetStatus() != 200 || string(resp.GetOutput()) != "hi" {
		t.Errorf("an answer after hints: %v", resp)
	}
	if resp := p.call(post("/early", strings.Repeat("x", maxOutput))); resp.GetStatus() != 413 {
		t.Errorf("an answer to a request that was not read: %v", resp)
	}
	for path, want := range map[string]string{"/cut": "unexpected EOF", "/endless-head": "headers are over"} {
		if resp := p.call(post(path, "")); resp.GetEnding() != agentpb.Ending_ENDING_BROKEN || !strings.Contains(resp.GetStartError(), want) {
			t.Errorf("%s: %v", path, resp)
		}
	}
}

func TestACallEndsBeforeItsServerIsStopped(t *testing.T) {
	p := serving(t, agentpb.Loader_LOADER_UNSPECIFIED)
	answers := p.begin(t.Context(), post("/blocking", ""))
	pids := p.pids(1)
	p.stopServing()
	testkit.Eventually(t, "new calls are turned away", func() bool {
		_, err := p.Load(t.Context(), p.function())
		return err != nil
	})
	p.write("open", "", 0o600)
	if got := testkit.Receive(t, "the answer", answers); got.err != nil || string(got.GetOutput()) != "late" {
		t.Errorf("got %v, %v", got.CallResponse, got.err)
	}
	wantEnded(t, pids...)
	testkit.Must(os.Stat(p.path("terminated")))
}

func TestARuntimeTakesCodeOnce(t *testing.T) {
	p := serving(t, agentpb.Loader_LOADER_FISSION_V1)
	_, err := p.Call(t.Context(), post("/connection", ""))
	wantCode(t, err, codes.FailedPrecondition)

	p.write("code", "the code", 0o600)
	specialize := func(pool, generic string) error {
		_, err := p.Specialize(t.Context(), &agentpb.SpecializeRequest{
			Pool: pool, GenericPool: generic, Bundle: testkit.Must(bundle.Pack(p.path("code"), nil)), Timeout: durationpb.New(time.Hour),
		})
		return err
	}
	wantCode(t, specialize("first", "another shape"), codes.AlreadyExists)
	testkit.Check(t, specialize("first", "pool"))
	testkit.Check(t, specialize("first", "pool"))
	wantCode(t, specialize("second", "pool"), codes.AlreadyExists)
	wantCode(t, specialize("second", "first"), codes.AlreadyExists)
	_, err = p.Load(t.Context(), p.function())
	wantCode(t, err, codes.AlreadyExists)

	if loads, code := testkit.Lines(t, p.path("loads"), 1), testkit.Must(os.ReadFile("userfunc/user")); len(loads) != 1 || string(code) != "the code" {
		t.Errorf("it loaded %d times, from %q", len(loads), code)
	}
	if resp := p.call(post("/connection", "")); resp.GetStatus() != 200 {
		t.Errorf("got %v", resp)
	}
}

func TestALongStackDoesNotHideItsCause(t *testing.T) {
	p := serving(t, agentpb.Loader_LOADER_FISSION_V2)
	p.write("code", "the code", 0o600)
	_, err := p.Specialize(t.Context(), &agentpb.SpecializeRequest{
		Pool: "pool", Bundle: testkit.Must(bundle.Pack(p.path("code"), nil)), Timeout: durationpb.New(time.Hour),
	})
	wantCode(t, err, codes.InvalidArgument)
	want := `answered 500 "Internal Server Error", and printed "Traceback: File ` + testkit.Must(os.Getwd()) + `/userfunc/deployarchive, line 3 ImportError: no flask"`
	if got := status.Convert(err).Message(); !strings.Contains(got, want) {
		t.Errorf("got %s, want %s", got, want)
	}

	// Node prints its frames after the cause.
	missing := p.function("sh", "-c", `echo "Error: Cannot find module './absent'"; for n in $(seq 50); do echo "    at deep ([eval]:1:$n)"; done; exit 1`)
	missing.Server = &agentpb.Server{Http: &agentpb.HTTPServer{}}
	if _, err := newPod(t).Load(t.Context(), missing); !strings.Contains(status.Convert(err).Message(), "Cannot find module './absent'") {
		t.Errorf("got %v", err)
	}
}
