package agent

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
)

type httpConn struct {
	net.Conn
	limit  io.LimitedReader
	reader *bufio.Reader
}

// exchange sends a request, which comes in two parts, and reads the whole answer.
func (h *httpServer) exchange(ctx context.Context, head, rest []byte, maxBody int64) (*http.Response, []byte, error) {
	for c := h.takeIdle(); ; c = nil {
		reused := c != nil
		if !reused {
			var err error
			if c, err = h.dial(ctx); err != nil {
				return nil, nil, err
			}
		}
		unwatch := context.AfterFunc(ctx, func() { _ = c.Close() })
		answer, body, reusable, err := c.exchange(head, rest, maxBody)
		if unwatch() && reusable {
			h.putIdle(c)
		} else {
			_ = c.Close()
		}
		// A server may close an idle connection at any moment.
		if !reused || !errors.Is(err, errSilent) || ctx.Err() != nil {
			return answer, body, err
		}
	}
}

func (c *httpConn) exchange(head, rest []byte, maxBody int64) (answer *http.Response, body []byte, reusable bool, err error) {
	// A server may answer before it has read all, and the answer says more than a failed write.
	written := make(chan error, 1)
	write := func() {
		_, err := (&net.Buffers{head, rest}).WriteTo(c.Conn)
		written <- err
	}
	if len(head)+len(rest) <= smallRequest {
		write()
	} else {
		go write()
	}

	c.limit.N = maxHead
	if _, err := c.reader.Peek(1); err != nil {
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
	c.limit.N = 1<<63 - 1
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
	if h.isOwn() {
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
