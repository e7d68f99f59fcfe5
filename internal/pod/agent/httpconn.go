package agent

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"syscall"
	"time"
)

const (
	// maxHead bounds the status line and the headers of an answer.
	maxHead = 64 << 10
	// smallRequest fits into a socket's buffer, so that it can be written before the answer is read.
	smallRequest = 16 << 10
	// oneRead is the size of a request that a server reads whole or not at all.
	oneRead = 4 << 10
	// closeGrace is how long the connection of a killed process may stay open, as when a detached child holds it.
	closeGrace = time.Second
)

var (
	errTooLarge = errors.New("the answer is too large")
	// errSilent means that a connection ended before the first byte of an answer.
	errSilent = errors.New("it closed the connection without an answer")
	// errUnread means that the server cannot have seen the request.
	errUnread = errors.New("it did not take the request")
	// errPartlyRead is an [errSilent] of a server that ended with some of the request unread, so that no handler had it.
	errPartlyRead = fmt.Errorf("%w", errSilent)
)

// httpConn writes a request as it is, and reads the answer on the same goroutine. [http.Transport] was measured in its
// place: a small exchange on loopback took 92 µs, not 36, and the agent's program grew by 590 KB. It also sent a GET
// again that the server had run and dropped, which a job with one attempt forbids, and it needs a parsed request,
// which a target such as /100% does not give.
type httpConn struct {
	net.Conn
	limit  io.LimitedReader
	reader *bufio.Reader
}

// exchange sends a request, which comes in two parts, and reads the whole answer.
//
// A server may close an idle connection at any moment, and over TCP that looks the same as dropping a request that it
// has acted on. Such a request is sent once more. One that must arrive at most once gets a new connection instead.
func (h *httpServer) exchange(ctx context.Context, head, rest []byte, maxBody int64, atMostOnce bool) (*http.Response, []byte, error) {
	keepAlive := h.isOwnRuntime() || !atMostOnce
	var c *httpConn
	if keepAlive {
		c = h.takeIdle()
	}
	for reused := c != nil; ; reused = false {
		if !reused {
			var err error
			if c, err = h.dial(ctx); err != nil {
				return nil, nil, fmt.Errorf("%w: %w", errUnread, err)
			}
		}
		conn := c
		unwatch := context.AfterFunc(ctx, func() { h.abandon(conn, context.Cause(ctx)) })
		answer, body, reusable, err := c.exchange(head, rest, maxBody)
		inTime := unwatch()
		if inTime && reusable && keepAlive {
			h.putIdle(c)
		} else {
			_ = c.Close()
		}
		if !inTime && err == nil && !h.isShared() {
			return nil, nil, ctx.Err() // the process may have been killed, and must get no further call
		}
		// The fleet's own runtimes never close an idle connection, so silence from one means that it had the request.
		mayResend := errors.Is(err, errUnread) || errors.Is(err, errSilent) && !h.isOwnRuntime()
		if !reused || !mayResend || ctx.Err() != nil {
			return answer, body, err
		}
	}
}

// abandon ends the wait for an answer. A process that serves only this call is killed at a timeout, with the connection
// left open: how the connection then ends shows whether the process had read the request.
func (h *httpServer) abandon(c *httpConn, cause error) {
	if _, timedOut := errors.AsType[*timeoutError](cause); timedOut && !h.isShared() {
		h.signal(syscall.SIGKILL)
		_ = c.SetDeadline(time.Now().Add(closeGrace))
	} else {
		_ = c.Close()
	}
}

func (c *httpConn) exchange(head, rest []byte, maxBody int64) (answer *http.Response, body []byte, reusable bool, err error) {
	// The start goes first by itself, to learn whether the server is still there.
	start := min(len(rest), smallRequest)
	if n, err := (&net.Buffers{head, rest[:start]}).WriteTo(c.Conn); err != nil && n == 0 {
		return nil, nil, false, errUnread
	}
	// A server may answer before it has read all, and the answer says more than a failed write.
	written := make(chan error, 1)
	if start == len(rest) {
		written <- nil
	} else {
		go func() {
			_, err := c.Write(rest[start:])
			written <- err
		}()
	}

	c.limit.N = maxHead
	if _, err := c.reader.Peek(1); err != nil {
		// A Unix socket is reset only if it is closed with data unread. A write that is under way may learn that first.
		_, local := c.Conn.(*net.UnixConn)
		switch reset := errors.Is(err, syscall.ECONNRESET); {
		case local && reset && len(head)+len(rest) <= oneRead:
			return nil, nil, false, errUnread
		case local && (reset || errors.Is(err, io.EOF) && <-written != nil):
			return nil, nil, false, errPartlyRead
		}
		return nil, nil, false, errSilent
	}
	method, _, _ := bytes.Cut(head, []byte(" "))
	for answer == nil || answer.StatusCode < http.StatusOK {
		if answer, err = http.ReadResponse(c.reader, &http.Request{Method: string(method)}); err != nil {
			if c.limit.N <= 0 {
				err = fmt.Errorf("its headers are over %d bytes", maxHead)
			}
			return nil, nil, false, err
		}
	}
	c.limit.N = math.MaxInt64
	var buffer bytes.Buffer
	buffer.Grow(int(min(max(answer.ContentLength, 0), maxBody)) + bytes.MinRead)
	if _, err := buffer.ReadFrom(io.LimitReader(answer.Body, maxBody+1)); err != nil {
		return nil, nil, false, err
	}
	if int64(buffer.Len()) > maxBody {
		return nil, nil, false, errTooLarge
	}
	select {
	case err := <-written:
		reusable = err == nil && !answer.Close && c.reader.Buffered() == 0
	default:
	}
	return answer, buffer.Bytes(), reusable, nil
}

func (h *httpServer) dial(ctx context.Context) (*httpConn, error) {
	network := "tcp"
	if h.isOwnRuntime() {
		network = "unix"
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, h.Address)
	if err != nil {
		return nil, err
	}
	c := &httpConn{Conn: conn, limit: io.LimitedReader{R: conn}}
	c.reader = bufio.NewReader(&c.limit)
	return c, nil
}

func (h *httpServer) takeIdle() (c *httpConn) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if last := len(h.idle) - 1; last >= 0 {
		c, h.idle = h.idle[last], h.idle[:last]
	}
	return c
}

func (h *httpServer) putIdle(c *httpConn) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.idle = append(h.idle, c)
}

func (h *httpServer) closeIdle() {
	for c := h.takeIdle(); c != nil; c = h.takeIdle() {
		_ = c.Close()
	}
}
