// Package testkit holds what the tests of several packages share: waiting on a condition, child processes and a Redis
// server. Only tests import it, and larger fixtures are in its sub-packages.
package testkit

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"
)

// WaitTimeout is how long a test waits for something that should happen at once. Only a failing test
// waits it out.
const WaitTimeout = 30 * time.Second

// Eventually waits until condition holds.
func Eventually(tb testing.TB, what string, condition func() bool) {
	tb.Helper()
	Within(tb, WaitTimeout, 5*time.Millisecond, what, condition)
}

// Within is [Eventually] for what is slow to happen, or costly to check.
func Within(tb testing.TB, timeout, pause time.Duration, what string, condition func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(timeout); !condition(); time.Sleep(pause) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Receive waits for a value.
func Receive[T any](tb testing.TB, what string, from <-chan T) T {
	tb.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(WaitTimeout):
		tb.Fatalf("gave up waiting for %s", what)
		panic("unreachable")
	}
}

// Lines waits until a file has at least n lines, and returns them all.
func Lines(tb testing.TB, path string, n int) []string {
	tb.Helper()
	var lines []string
	Eventually(tb, path+" has enough lines", func() bool {
		content, _ := os.ReadFile(path)
		lines = strings.Split(string(content), "\n")
		lines = lines[:len(lines)-1]
		return len(lines) >= n
	})
	return lines
}

// Must returns value, and panics if there was an error. It is for steps that are not under test.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Check fails the test if there was an error.
func Check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// Log returns a logger whose output is shown if the test fails.
func Log(tb testing.TB) *slog.Logger {
	tb.Helper()
	return slog.New(slog.NewTextHandler(tb.Output(), nil))
}

// Process is a program that a test started.
type Process struct {
	*exec.Cmd
	done chan struct{}
}

// Start starts cmd, and kills it when the test ends.
func Start(tb testing.TB, cmd *exec.Cmd) *Process {
	tb.Helper()
	if err := cmd.Start(); err != nil {
		tb.Fatalf("this test needs %s: %v", cmd.Args[0], err)
	}
	p := &Process{Cmd: cmd, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		_ = cmd.Wait()
	}()
	tb.Cleanup(func() { p.Stop(syscall.SIGKILL) })
	return p
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Stop sends a signal, and returns the exit code once the process has ended.
func (p *Process) Stop(signal syscall.Signal) int {
	_ = p.Process.Signal(signal)
	<-p.done
	return p.ProcessState.ExitCode()
}

// Alive reports whether a process runs. One that has exited and awaits its parent does not.
func Alive(pid string) bool {
	id := Must(strconv.Atoi(strings.TrimSpace(pid)))
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", id))   // only Linux shows that a process is a zombie
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", id)) // its sockets stay open until the last has gone
	return syscall.Kill(id, 0) == nil && (!bytes.Contains(stat, []byte(") Z ")) || len(threads) > 1)
}

// Generated fails unless a page has the content that the code gives it. Under "make generate", it writes the page.
func Generated(tb testing.TB, path, content string) {
	tb.Helper()
	content = "<!-- Written by \"make generate\". Edit the code that it describes. -->\n\n" + content
	if os.Getenv("GENERATE") != "" {
		Check(tb, os.WriteFile(path, []byte(content), 0o644))
	}
	written, _ := os.ReadFile(path) // one that is missing is stale too
	if diff := cmp.Diff(string(written), content); diff != "" {
		tb.Errorf("%s is stale; run make generate (-file +code):\n%s", path, diff)
	}
}

// Markdown escapes plain text for a Markdown page, including a table's cell.
var Markdown = strings.NewReplacer("|", `\|`, "*", `\*`, "_", `\_`, "<", `\<`, "$", `\$`, "\n", " ").Replace

// Evaluate calls a function over Porch's protocol. It writes fields by number (input, image, tag) and reads them the same
// way (output, log), so that it shares no definition with the server.
func Evaluate(ctx context.Context, conn *grpc.ClientConn, fields ...string) (reply map[protowire.Number]string, err error) {
	var wire []byte
	for i, field := range fields {
		wire = protowire.AppendString(protowire.AppendTag(wire, protowire.Number(i+1), protowire.BytesType), field)
	}
	var req, resp emptypb.Empty
	req.ProtoReflect().SetUnknown(wire)
	err = conn.Invoke(ctx, "/evaluator.FunctionEvaluator/EvaluateFunction", &req, &resp)

	reply = map[protowire.Number]string{}
	for wire = resp.ProtoReflect().GetUnknown(); len(wire) > 0; {
		number, _, tagSize := protowire.ConsumeTag(wire)
		value, size := protowire.ConsumeString(wire[tagSize:])
		reply[number], wire = value, wire[tagSize+size:]
	}
	return reply, err
}
