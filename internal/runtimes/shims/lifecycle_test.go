//go:build e2e

package shims_test

import (
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"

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
