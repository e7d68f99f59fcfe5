package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/internal/agent/agentpb"
)

const (
	// The fleet's own runtimes are told a call's timeout in seconds, and answer with the stack of a handler that threw.
	timeoutHeader = "Fnfleet-Timeout"
	logHeader     = "Fnfleet-Log"

	// maxHead bounds the status line and the headers of an answer.
	maxHead = 64 << 10
	// smallRequest fits into a socket's buffer, so that it can be written before the answer is read.
	smallRequest = 16 << 10
	// exitNotice is how long after it dropped a connection a server may turn out to have exited.
	exitNotice = 100 * time.Millisecond
)

var (
	errTooLarge = errors.New("the answer is too large")
	// errSilent means that a connection ended before the first byte of an answer.
	errSilent = errors.New("it closed the connection without an answer")
)

// httpServer calls a [Server] that speaks HTTP. A request arrives as it is to be sent, so unlike an [http.Transport]
// this neither parses nor rewrites it, and a call stays on one goroutine.
type httpServer struct {
	*Server
	spec *agentpb.HTTPServer
	// code is from [codePath].
	code string
	// headers are added to each request, as lines. They are set before the first.
	headers []byte

	mu   sync.Mutex
	idle []*httpConn
}

// isOwn reports whether the server is one of the fleet's own runtimes. h may be nil.
func (h *httpServer) isOwn() bool { return h != nil && h.spec.GetLoader() == agentpb.Loader_LOADER_OWN }

// call makes one request. It fails only if the server has exited or ctx has ended.
func (h *httpServer) call(ctx context.Context, req *agentpb.CallRequest) (*agentpb.CallResponse, error) {
	timeout := req.GetTimeout().AsDuration()
	line, rest, _ := bytes.Cut(req.GetInput(), []byte("\r\n"))
	head := fmt.Appendf(nil, "%s\r\n%s", line, h.headers)
	if h.isOwn() {
		head = fmt.Appendf(head, "%s: %g\r\n", timeoutHeader, timeout.Seconds())
	}
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	answer, body, err := h.exchange(bounded, head, rest, req.GetMaxOutput()) //nolint:bodyclose // it has been read
	switch {
	case err == nil:
		return h.responseOf(answer, body), nil
	case ctx.Err() != nil:
		return nil, status.FromContextError(ctx.Err()).Err()
	case bounded.Err() != nil:
		return &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_TIMED_OUT}, nil
	case errors.Is(err, errTooLarge):
		return &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_OUTPUT_TOO_LARGE}, nil
	case h.hasJustExited():
		return nil, status.Error(codes.Unavailable, h.Err().Error())
	}
	return &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_BROKEN, StartError: fmt.Sprintf("%+.200q", err)}, nil
}

func (h *httpServer) hasJustExited() bool {
	select {
	case <-h.exited:
		return true
	case <-time.After(exitNotice):
		return false
	}
}

func (h *httpServer) responseOf(answer *http.Response, body []byte) *agentpb.CallResponse {
	resp := &agentpb.CallResponse{Status: int32(answer.StatusCode), Output: body} //nolint:gosec // three digits
	if h.isOwn() {
		log, _ := url.PathUnescape(answer.Header.Get(logHeader))
		resp.Log = []byte(log)
		answer.Header.Del(logHeader)
	}
	for name, values := range answer.Header {
		for _, value := range values {
			resp.Headers = append(resp.Headers, []byte(name), []byte(value))
		}
	}
	return resp
}

// drain lets the calls in progress end, which endCalls waits for, and then the server, all within its grace period.
func (h *httpServer) drain(endCalls func()) {
	over, ended := time.After(h.spec.GetGrace().AsDuration()), make(chan struct{})
	go func() {
		defer close(ended)
		endCalls()
	}()
	select {
	case <-ended:
	case <-over:
		return
	}
	h.closeIdle()
	if h.Err() == nil {
		h.signal(syscall.SIGTERM)
	}
	select {
	case <-h.exited:
	case <-over:
	}
}
