//go:build e2e

package shims_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fnfleet/fnfleet/internal/code/runtimes/shims"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

type language struct {
	command   []string
	extension string
	main      string
	files     map[string][]byte
}

var (
	node = &language{[]string{"node"}, ".js", "runtime.cjs", shims.NodeJS}
	// -S leaves out the packages of this machine, which may include Bottle.
	python = &language{[]string{"python3", "-u", "-S"}, ".py", "runtime.py", shims.Python}
)

type (
	files   = map[string]string
	headers = map[string]string
)

// inBoth runs a test on each runtime, with the handler that is written for it.
func inBoth(t *testing.T, js, py string, test func(*shim)) {
	t.Helper()
	for lang, source := range map[*language]string{node: js, python: py} {
		t.Run(lang.command[0], func(t *testing.T) {
			t.Parallel()
			test(start(t, lang, files{"handler" + lang.extension: source}))
		})
	}
}

// shim is a running runtime, and the folder of the function that it is to load.
type shim struct {
	*testkit.Process
	t      *testing.T
	lang   *language
	dir    string
	output *os.File // the pipe that the runtime prints to
	log    []byte   // what has been read from it
	socket string
	client *http.Client
}

// start starts a generic runtime as the agent does, and waits until it is ready.
func start(t *testing.T, lang *language, source files) *shim {
	t.Helper()
	// A test's own folder can have a path that is too long for a socket.
	home := testkit.Must(os.MkdirTemp("", "shim")) //nolint:usetesting // see above
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	s := &shim{
		t:      t,
		lang:   lang,
		dir:    filepath.Join(home, "my fünction"),
		socket: filepath.Join(home, "socket"),
	}
	testkit.Check(t, os.Mkdir(s.dir, 0o755))
	for name, content := range source {
		path := filepath.Join(s.dir, name)
		testkit.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		testkit.Check(t, os.WriteFile(path, []byte(content), 0o644))
	}
	own := t.TempDir()
	for name, content := range lang.files {
		testkit.Check(t, os.WriteFile(filepath.Join(own, name), content, 0o644))
	}

	listener := testkit.Must(net.ListenUnix("unix", &net.UnixAddr{Name: s.socket}))
	listener.SetUnlinkOnClose(false)
	inherited := testkit.Must(listener.File())
	output, log, err := os.Pipe()
	testkit.Check(t, err)
	s.output = output
	t.Cleanup(func() { _ = output.Close() })
	cmd := exec.Command(lang.command[0], lang.command[1:]...)
	cmd.Args = append(cmd.Args, filepath.Join(own, lang.main))
	cmd.ExtraFiles, cmd.Stdout, cmd.Stderr = []*os.File{inherited}, log, log
	s.Process = testkit.Start(t, cmd)
	for _, each := range []io.Closer{listener, inherited, log} {
		testkit.Check(t, each.Close())
	}

	s.client = &http.Client{
		Timeout:       testkit.WaitTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("unix", s.socket)
		}},
	}
	t.Cleanup(func() {
		s.client.CloseIdleConnections()
		if t.Failed() {
			t.Logf("%.4000s", s.printed())
		}
	})
	s.send(request{method: http.MethodGet}).expect(t, answer{status: http.StatusNoContent})
	return s
}

// printed returns all that the runtime has put into its pipe so far, and waits for nothing more.
func (s *shim) printed() string {
	buffer := make([]byte, 64<<10)
	testkit.Check(s.t, testkit.Must(s.output.SyscallConn()).Read(func(fd uintptr) bool {
		for {
			n, _ := syscall.Read(int(fd), buffer)
			if n <= 0 {
				return true
			}
			s.log = append(s.log, buffer[:n]...)
		}
	}))
	return string(s.log)
}

func (s *shim) specialize(handler string, env map[string]string) answer {
	return s.send(request{body: string(testkit.Must(json.Marshal(map[string]any{
		"dir": s.dir, "handler": handler, "env": env, "function": "greet", "namespace": "shop", "runtime": "test",
	})))})
}

func (s *shim) load(env map[string]string) {
	s.t.Helper()
	s.specialize("", env).expect(s.t, answer{status: http.StatusNoContent})
}

// request is a POST to / unless it says otherwise.
type request struct {
	method, target, body string
	headers              headers
}

func typed(contentType, body string) request {
	return request{headers: headers{"Content-Type": contentType}, body: body}
}

// with returns a GET whose headers are given as names and values in turn.
func with(namesAndValues ...string) request {
	r := request{method: http.MethodGet, headers: headers{}}
	for pair := range slices.Chunk(namesAndValues, 2) {
		r.headers[pair[0]] = pair[1]
	}
	return r
}

type answer struct {
	status  int
	body    string
	headers headers
	err     error
}

func (s *shim) send(r request) answer {
	if r.method == "" {
		r.method = http.MethodPost
	}
	req := testkit.Must(http.NewRequest(r.method, "http://function"+r.target, strings.NewReader(r.body)))
	for name, value := range r.headers {
		req.Header.Set(name, value)
	}
	res, err := s.client.Do(req)
	if err != nil {
		return answer{err: err}
	}
	defer func() { _ = res.Body.Close() }()
	body, err := io.ReadAll(res.Body)
	got := answer{status: res.StatusCode, body: string(body), headers: headers{}, err: err}
	for name, values := range res.Header {
		got.headers[name] = strings.Join(values, "|")
	}
	return got
}

// expect compares the status, which is 200 if want has none, the body, and the headers that want has.
// It ignores the spacing of JSON.
func (got answer) expect(t *testing.T, want answer) {
	t.Helper()
	testkit.Check(t, got.err)
	if want.status == 0 {
		want.status = http.StatusOK
	}
	if got.status != want.status {
		t.Fatalf("got status %d, want %d: %.200s", got.status, want.status, got.body)
	}
	if diff := cmp.Diff(compact(want.body), compact(got.body)); diff != "" {
		t.Errorf("body (-want +got):\n%s", diff)
	}
	for name, value := range want.headers {
		if got.headers[name] != value {
			t.Errorf("got %s %q, want %q", name, got.headers[name], value)
		}
	}
}

// expectLine checks that the answer is one line, with the given status and beginning.
func (got answer) expectLine(t *testing.T, status int, prefix string) {
	t.Helper()
	testkit.Check(t, got.err)
	if got.status != status || !strings.HasPrefix(got.body, prefix) || strings.Contains(got.body, "\n") {
		t.Errorf("got %d %q, want %d and a line that starts with %q", got.status, got.body, status, prefix)
	}
}

func compact(body string) string {
	var out bytes.Buffer
	if json.Compact(&out, []byte(body)) != nil {
		return body
	}
	return out.String()
}
