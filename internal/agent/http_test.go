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

	"github.com/fnfleet/fnfleet/internal/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/bundle"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// rawServer answers by the request's path, in bytes of its own choosing.
const rawServer = `
const fs = require("fs"), ok = body => "HTTP/1.1 200 OK\r\nContent-Length: " + body.length + "\r\n\r\n" + body;
let connections = 0;
process.on("SIGTERM", () => { fs.writeFileSync("terminated", ""); process.exit() });
require("net").createServer(socket => {
  const id = String(++connections);
  socket.on("error", () => {}).on("data", data => {
    switch (String(data).split(" ")[1]) {
      case "/connection": return socket.write(ok(id));
      case "/last": return socket.end(ok(id));
      case "/hinted": return socket.write("HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n");
      case "/early": socket.pause(); return socket.write("HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno");
      case "/cut": return socket.end(ok("whole").slice(0, -1));
      case "/endless-head": return socket.write("HTTP/1.1 200 OK\r\nA: " + "b".repeat(1 << 17));
      case "/specialize": fs.appendFileSync("loads", "load\n"); return socket.write(ok(""));
      case "/v2/specialize":
        console.error("Traceback:\n  File " + process.env.FNFLEET_CODE + ", line 3\n" + "  File importlib, line 1\n".repeat(50) + "ImportError: no flask");
        return socket.write(ok("<!doctype html><title>Oops</title>").replace("200", "500"));
      case "/gated": fs.writeFileSync("pids", process.pid + "\n");
        const timer = setInterval(() => fs.existsSync("open") && (clearInterval(timer), socket.write(ok("late"))), 5);
    }
  });
}).listen(process.env.PORT, "127.0.0.1")`

func serving(t *testing.T, loader agentpb.Loader) *pod {
	t.Helper()
	t.Chdir(t.TempDir())
	p := newPod(t)
	load := p.function("node", "-e", rawServer)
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
	answers := p.begin(t.Context(), post("/gated", ""))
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

func TestALongStackLeavesRoomForItsCause(t *testing.T) {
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
	missing := p.function("node", "--stack-trace-limit=50", "-e", `(function deep(n) { n ? deep(n - 1) : require("./absent") })(40)`)
	missing.Server = &agentpb.Server{Http: &agentpb.HTTPServer{}}
	if _, err := newPod(t).Load(t.Context(), missing); !strings.Contains(status.Convert(err).Message(), "Cannot find module './absent'") {
		t.Errorf("got %v", err)
	}
}
