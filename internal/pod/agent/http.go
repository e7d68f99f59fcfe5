package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
)

const (
	// The fleet's own runtimes are told a call's timeout in seconds, the payload limit in bytes and, if they serve
	// several calls, the tag for what this one prints.
	timeoutHeader = "Fnfleet-Timeout"
	limitHeader   = "Fnfleet-Payload-Limit"
	tagHeader     = "Fnfleet-Log-Tag"
	// Every server is told which job a request is. Package httpcall keeps callers from sending any of these headers.
	jobHeader     = "Fnfleet-Job-Id"
	attemptHeader = "Fnfleet-Attempt"

	// exitLag is how long after it dropped a connection a server may turn out to have exited.
	exitLag = 100 * time.Millisecond
	// probeTimeout is how long a server that left a call unanswered has to show that it is not blocked.
	probeTimeout = 250 * time.Millisecond
)

// httpServer calls a [Server] that speaks HTTP. A call's input is a whole HTTP/1.1 request, to which it adds only headers.
type httpServer struct {
	*Server
	spec *agentpb.HTTPServer
	// code is the path at which the server expects its code, or "" if it has its code already.
	code string
	// headers are added to each request, as lines. They are set before the first.
	headers []byte

	mu   sync.Mutex
	idle []*httpConn
}

// isOwnRuntime reports whether the server is one of the fleet's own runtimes. h may be nil.
func (h *httpServer) isOwnRuntime() bool {
	return h != nil && h.spec.GetLoader() == agentpb.Loader_LOADER_OWN
}

// isShared reports whether the server takes several calls at once. h may be nil.
func (h *httpServer) isShared() bool { return h != nil && !h.spec.GetProcessPerCall() }

// callShared makes a call to the pod's one server. It fails only if the server has exited or ctx has ended.
func (h *httpServer) callShared(ctx context.Context, c *call) (*agentpb.CallResponse, error) {
	resp, err := h.request(ctx, c)
	crowded := c.neighbours.Load() > 0
	switch timeout, _ := errors.AsType[*timeoutError](err); {
	case err == nil, errors.Is(err, errTooLarge):
	case ctx.Err() != nil:
		return nil, failure(status.FromContextError(ctx.Err()), &agentpb.CallResponse{Log: resp.GetLog()})
	case timeout != nil:
		// Another call can have caused the timeout only if the server was computing, or is blocked.
		resp.Crowded = crowded && (timeout.busy || h.isBlocked(ctx))
	case h.Err() != nil:
		return nil, failure(status.New(codes.Unavailable, h.Err().Error()), &agentpb.CallResponse{Log: resp.GetLog()})
	default:
		// The server may have workers of its own, of which one has died.
		resp.Crowded = crowded && (errors.Is(err, errSilent) || errors.Is(err, errUnread))
	}
	return resp, nil
}

// request makes one request, and always returns a response, with the log. If there is no answer, the error says why.
func (h *httpServer) request(ctx context.Context, c *call) (*agentpb.CallResponse, error) {
	timeout, capture := c.GetTimeout().AsDuration(), h.output.beginCall(&c.log)
	line, rest, _ := bytes.Cut(c.GetInput(), []byte("\r\n"))
	head := fmt.Appendf(nil, "%s\r\n%s", line, h.headers)
	if c.GetJobId() != "" {
		head = fmt.Appendf(head, "%s: %s\r\n%s: %d\r\n", jobHeader, c.GetJobId(), attemptHeader, c.GetAttempt())
	}
	if h.isOwnRuntime() {
		head = fmt.Appendf(head, "%s: %g\r\n%s: %d\r\n", timeoutHeader, timeout.Seconds(), limitHeader, c.GetMaxOutput())
	}
	if capture.tag != "" {
		head = fmt.Appendf(head, "%s: %s\r\n", tagHeader, capture.tag)
	}
	bounded, cancel := h.withTimeout(ctx, c)
	defer cancel()

	answer, body, err := h.exchange(bounded, head, rest, c.GetMaxOutput(), c.GetAtMostOnce()) //nolint:bodyclose // it has been read
	resp, runsOn := new(agentpb.CallResponse), time.Duration(0)
	switch {
	case err == nil:
		resp = responseOf(answer, body)
	case bounded.Err() != nil && !h.isShared() && (errors.Is(err, errUnread) || errors.Is(err, errPartlyRead)):
		// What an earlier call left running has kept the process from taking this one.
		resp.Ending, err = agentpb.Ending_ENDING_TIMED_OUT, errUnread
	case bounded.Err() != nil:
		resp.Ending, err, runsOn = agentpb.Ending_ENDING_TIMED_OUT, context.Cause(bounded), timeout
	case errors.Is(err, errTooLarge):
		resp.Ending = agentpb.Ending_ENDING_OUTPUT_TOO_LARGE
	default:
		resp.Ending, resp.StartError = agentpb.Ending_ENDING_BROKEN, fmt.Sprintf("%+.200q", err)
		h.hasJustExited() // a process that is going down may drop its connections before it says why
	}
	resp.Log = h.output.endCall(capture, runsOn)
	return resp, err
}

func (h *httpServer) hasJustExited() bool {
	select {
	case <-h.exited:
		return true
	case <-time.After(exitLag):
		return false
	}
}

// isBlocked reports whether the server ignores a new connection. The probe sends no request, so no handler runs: a server
// that is responsive reads the end of the stream, and closes the connection.
func (h *httpServer) isBlocked(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	c, err := h.dial(ctx)
	if err != nil {
		return true
	}
	defer func() { _ = c.Close() }()
	_ = c.SetDeadline(time.Now().Add(probeTimeout))
	_ = c.Conn.(interface{ CloseWrite() error }).CloseWrite() // TCP and Unix connections have it
	_, err = io.Copy(io.Discard, c.Conn)
	return errors.Is(err, os.ErrDeadlineExceeded)
}

func responseOf(answer *http.Response, body []byte) *agentpb.CallResponse {
	resp := &agentpb.CallResponse{Status: int32(answer.StatusCode), Output: body} //nolint:gosec // three digits
	for name, values := range answer.Header {
		for _, value := range values {
			resp.Headers = append(resp.Headers, []byte(name), []byte(value))
		}
	}
	return resp
}

// terminate asks a server that has no call to exit, and waits for that until ctx ends.
func (h *httpServer) terminate(ctx context.Context) {
	h.closeIdle()
	if h.Err() == nil {
		h.signal(syscall.SIGTERM)
	}
	select {
	case <-h.exited:
	case <-ctx.Done():
	}
}

// leastExtension is the least by which a timeout is extended. Each extension is shorter than the last, so this ends them.
const leastExtension = 10 * time.Millisecond

// timeoutError is why a call to an HTTP server was given up.
type timeoutError struct {
	// busy means that the server used a processor, or waited for one, for most of the call.
	busy bool
}

func (*timeoutError) Error() string { return "the call timed out" }

// withTimeout returns a context that ends with a [*timeoutError] when a call has had its time.
//
// Calls that have a process each compete for the pod's processors, and sixteen that compute would otherwise all time out
// where each alone would not. So the time that such a process waits for a processor does not count, up to one
// timeout for each neighbour. A call with no neighbour gets its timeout exactly.
func (h *httpServer) withTimeout(ctx context.Context, c *call) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	began, timeout, pid := time.Now(), c.GetTimeout().AsDuration(), h.cmd.Process.Pid
	// Most calls end long before this, and so cost no look at their process.
	watch := time.AfterFunc(timeout/20, func() {
		before := threadTimesOf(pid)
		for end := began.Add(timeout); ; {
			select {
			case <-time.After(time.Until(end)):
			case <-ctx.Done():
				return
			}
			longestWait, total := threadTimesOf(pid).since(before)
			if !h.isShared() {
				end = began.Add(timeout + min(longestWait, timeout*time.Duration(c.neighbours.Load())))
			}
			if time.Until(end) < leastExtension {
				cancel(&timeoutError{busy: total >= timeout/2})
				return
			}
		}
	})
	return ctx, func() {
		watch.Stop()
		cancel(nil)
	}
}

// threadTimes has, for each thread of a process and of its descendants, how long it has run and how long it has waited
// for a processor. It is empty where the system does not tell, as on macOS.
type threadTimes map[string]struct{ ran, waited time.Duration }

func threadTimesOf(pid int) threadTimes {
	times := threadTimes{}
	read := func(thread, name string) string {
		content, _ := os.ReadFile(filepath.Join(thread, name)) //nolint:gosec // a file of /proc, which is gone if the thread is
		return string(content)
	}
	for pids := []string{strconv.Itoa(pid)}; len(pids) > 0; pids = pids[1:] {
		paths, _ := filepath.Glob("/proc/" + pids[0] + "/task/*") // the pattern is valid
		for _, path := range paths {
			thread := times[path]
			if _, err := fmt.Sscan(read(path, "schedstat"), &thread.ran, &thread.waited); err == nil {
				times[path] = thread
			}
			pids = append(pids, strings.Fields(read(path, "children"))...)
		}
	}
	return times
}

// since returns the longest that one thread has waited since before, and how long all have run or waited.
func (now threadTimes) since(before threadTimes) (longestWait, total time.Duration) {
	for path, thread := range now {
		waited := thread.waited - before[path].waited
		longestWait, total = max(longestWait, waited), total+waited+thread.ran-before[path].ran
	}
	return longestWait, total
}
