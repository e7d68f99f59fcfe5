//go:build e2e

package shims_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// hold starts a call that stays under way until the returned function lets it finish and checks its answer.
func (s *shim) hold() (finish func()) {
	t := s.t
	t.Helper()
	arrived, release := make(chan struct{}), make(chan struct{})
	gate := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		close(arrived)
		select {
		case <-release:
		case <-t.Context().Done():
		}
	}))
	t.Cleanup(gate.Close)
	answers := make(chan answer, 1)
	go func() {
		answers <- s.eval("fetch(event.data).then(() => 'done')",
			"sys.modules['urllib.request'].urlopen(event.data).close() or 'done'", typed("text/plain", gate.URL))
	}()
	testkit.Receive(t, "the call to start", arrived)
	return func() {
		close(release)
		testkit.Receive(t, "the answer", answers).expect(t, answer{body: "done"})
	}
}

func TestFinishesCallsOnSIGTERM(t *testing.T) {
	t.Parallel()
	inBoth(t, evalJS, evalPython, func(s *shim) {
		t := s.t
		s.load(nil)
		first, second := s.hold(), s.hold()
		// What a handler leaves running must not keep the process.
		s.eval("void setInterval(() => {}, 1e6)", "sys.modules['threading'].Timer(1e6, print).start()", request{}).
			expect(t, answer{})

		testkit.Check(t, s.Process.Process.Signal(syscall.SIGTERM))
		testkit.Eventually(t, "the socket is closed", func() bool {
			conn, err := net.Dial("unix", s.socket)
			if err == nil {
				_ = conn.Close()
			}
			return err != nil
		})
		second()
		first()
		testkit.Eventually(t, "the runtime has exited", s.Exited)
		if code := s.ProcessState.ExitCode(); code != 0 {
			t.Errorf("got exit code %d", code)
		}
	})
}

// The agent probes a shared process in this way.
func TestClosesAConnectionThatSendsNothing(t *testing.T) {
	t.Parallel()
	inBoth(t, commonJS, pythonMain, func(s *shim) {
		t := s.t
		s.load(nil)
		conn := testkit.Must(net.DialUnix("unix", nil, &net.UnixAddr{Name: s.socket}))
		defer func() { _ = conn.Close() }()
		testkit.Check(t, conn.SetDeadline(time.Now().Add(testkit.WaitTimeout)))
		testkit.Check(t, conn.CloseWrite())
		if got := string(testkit.Must(io.ReadAll(conn))) + s.printed(); got != "" {
			t.Errorf("got %q", got)
		}
	})
}

func TestStopsWhileGeneric(t *testing.T) {
	t.Parallel()
	inBoth(t, "", "", func(s *shim) {
		t := s.t
		if code := s.Stop(syscall.SIGTERM); code != 0 {
			t.Errorf("got exit code %d", code)
		}
	})
}

func TestStrayErrorsSpareOtherCalls(t *testing.T) {
	t.Parallel()
	s := start(t, node, files{"handler.js": evalJS})
	s.load(nil)
	finish := s.hold()
	s.eval("Promise.reject(Error('rejected')), setImmediate(() => { throw Error('thrown') }), 'a'", "", request{}).
		expect(t, answer{body: "a"})
	testkit.Eventually(t, "both errors are logged", func() bool {
		return strings.Contains(s.printed(), "Error: rejected") && strings.Contains(s.printed(), "Error: thrown")
	})
	finish()
}

func TestAnUncaughtErrorFailsOnlyItsOwnCall(t *testing.T) {
	t.Parallel()
	for name, h := range map[string]headers{"alone": nil, "shared": {"Fnfleet-Log-Tag": "1"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t, node, files{"handler.js": evalJS})
			s.load(nil)
			failBoth := func() {
				for _, code := range []string{"setTimeout(() => null.a)", "Promise.reject(Error('rejected'))"} {
					s.eval("new Promise(() => "+code+")", "", request{headers: h}).expect(t, internalError)
				}
			}
			failBoth()

			// The timer that one call leaves behind throws during the next.
			s.eval("void setInterval(() => { if (global.next) { setTimeout(next, 0, 'a'); next = null; throw Error('left') } })",
				"", request{headers: h}).expect(t, answer{})
			s.eval("new Promise(resolve => { global.next = resolve })", "", request{headers: h}).expect(t, answer{body: "a"})
			failBoth()
		})
	}
}

func TestEndingAForkedChildSparesTheRuntime(t *testing.T) {
	t.Parallel()
	s := start(t, python, files{"handler.py": `
import multiprocessing, signal
def main(event, context):
    fork = multiprocessing.get_context("fork")
    started = fork.Event()
    child = fork.Process(target=lambda: (started.set(), signal.pause()))
    child.start()
    started.wait()
    child.terminate()
    child.join()
    return child.exitcode`})
	s.load(nil)
	for range 2 {
		s.send(request{}).expect(t, answer{body: "-15"})
	}
}

func TestAsyncCallsShareOneLoop(t *testing.T) {
	t.Parallel()
	const handler = `
async def connect():
    async def echo(reader, writer):
        while line := await reader.readline(): writer.write(line)
    server = await asyncio.start_server(echo, "127.0.0.1")
    return server, *await asyncio.open_connection(*server.sockets[0].getsockname())
%s
async def main(event, context):
    global kept
    if event.data == b"exit": raise SystemExit
    _, reader, writer = kept = kept or await connect()
    writer.write(event.data)
    return await reader.readline()`
	for name, connect := range map[string]string{
		"in the first call":        "kept = None",
		"after asyncio.run":        "kept = asyncio.run(asyncio.sleep(0))",
		"at import":                "kept = asyncio.get_event_loop().run_until_complete(connect())",
		"on the import's own loop": "asyncio.set_event_loop(loop := asyncio.new_event_loop()); kept = loop.run_until_complete(connect())",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t, python, files{"handler.py": "import asyncio" + fmt.Sprintf(handler, connect)})
			s.load(nil)
			for _, line := range []string{"a\n", "b\n", "c\n"} {
				s.send(request{body: line}).expect(t, answer{body: line})
				s.send(request{body: "exit"}).expect(t, internalError)
				s.client.CloseIdleConnections() // so that the next call has another thread
			}
		})
	}
}

func TestACallInheritsNoContextVariable(t *testing.T) {
	t.Parallel()
	s := start(t, python, files{"handler.py": `
import contextvars
user = contextvars.ContextVar("user", default="nobody")
def main(event, context):
    found = user.get()
    user.set("admin")
    return found`})
	s.load(nil)
	for range 2 {
		s.send(request{}).expect(t, answer{body: "nobody"})
	}
}

// Node gives a response no socket until it has seen the end of the one before, which the agent may have read already.
func TestAnswersARequestThatFollowsAtOnce(t *testing.T) {
	t.Parallel()
	s := start(t, node, files{"handler.js": evalJS})
	s.load(nil)
	conn := testkit.Must(net.Dial("unix", s.socket))
	defer func() { _ = conn.Close() }()
	testkit.Check(t, conn.SetDeadline(time.Now().Add(testkit.WaitTimeout)))
	for _, code := range []string{"timers.setTimeout(10,'first')", "'second'", "res.write('third'),null.a"} {
		code = url.QueryEscape("const timers = require('timers/promises');" + code)
		testkit.Must(fmt.Fprintf(conn, "GET /?do=%s HTTP/1.1\r\nHost: a\r\n\r\n", code))
	}
	if got := testkit.Must(io.ReadAll(conn)); !regexp.MustCompile(`(?s)first.*second.*third\r\n$`).Match(got) {
		t.Errorf("got %q", got)
	}
}
