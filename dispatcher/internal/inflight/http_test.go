package inflight

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// serveHTTP reads a body unless the path is /ignore, waits for ?wait, and answers with ?size bytes.
func serveHTTP(t *testing.T, lim *Limiter) (address string) {
	t.Helper()
	refuse := func(w http.ResponseWriter, err error) { http.Error(w, err.Error(), http.StatusTeapot) }
	server := &http.Server{Handler: lim.Pace(lim.Admit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/ignore" {
			return
		}
		if _, err := ReadAll(r.Context(), r.Body, r.ContentLength, 32*mib); err != nil {
			refuse(w, err)
			return
		}
		wait, _ := time.ParseDuration(r.URL.Query().Get("wait"))
		select {
		case <-time.After(wait):
			size, _ := strconv.Atoi(r.URL.Query().Get("size"))
			_, _ = w.Write(make([]byte, size))
		case <-r.Context().Done():
			refuse(w, r.Context().Err())
		}
	}), refuse))}
	listener := lim.listenLocally()
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return listener.Addr().String()
}

// post declares a body of one size, and sends one of another, before it reads anything.
func post(t *testing.T, address, path string, declared, sent int) net.Conn {
	t.Helper()
	conn := connect(t, address)
	_, err := fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n%s", path, declared, make([]byte, sent))
	testkit.Check(t, err)
	return conn
}

func answers(t *testing.T, conn net.Conn, code int, words string) {
	t.Helper()
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	testkit.Check(t, err)
	defer func() { _ = resp.Body.Close() }()
	if body, err := io.ReadAll(resp.Body); err != nil || resp.StatusCode != code || !strings.Contains(string(body), words) {
		t.Errorf("got %d %.200q and %v, want %d with %q", resp.StatusCode, body, err, code, words)
	}
}

func TestHTTPRefusals(t *testing.T) {
	lim := newLimiter(t, never, func(cfg *Config) { cfg.MaxCalls = 2 })
	address := serveHTTP(t, lim)
	stalled := post(t, address, "/", 3*mib, 1)
	lim.await(t, 1, 3*mib)
	answers(t, post(t, address, "/", medium, medium), http.StatusOK, "")
	lim.await(t, 1, 3*mib)
	answers(t, post(t, address, "/", 8*mib, 8*mib), http.StatusTeapot, "--max-inflight-bytes")
	lim.await(t, 1, 3*mib)

	waiting := post(t, address, "/?wait=1h", 1, 1)
	lim.await(t, 2, 3*mib)
	answers(t, post(t, address, "/", 8*mib, 8*mib), http.StatusTeapot, "--max-calls")
	_, _ = stalled.Close(), waiting.Close()
	lim.await(t, 0, 0)
}

func TestHTTPCallersThatStall(t *testing.T) {
	lim := newLimiter(t, brief)
	address := serveHTTP(t, lim)
	trickle, ignored, unread := post(t, address, "/", 3*mib, 1), post(t, address, "/ignore", 100, 1), post(t, address, "/?size=67108864", 0, 0)
	go func() {
		for range time.Tick(brief / 10) {
			if _, err := trickle.Write([]byte("x")); err != nil {
				return
			}
		}
	}()
	// A call may take longer than a transfer.
	for _, conn := range []net.Conn{post(t, address, "/?wait=1s&size=5", 0, 0), post(t, address, "/?wait=1s&size=5", mib, mib)} {
		answers(t, conn, http.StatusOK, "\x00")
	}
	answers(t, trickle, http.StatusTeapot, "--stall-timeout")
	lim.await(t, 0, 0)
	for _, conn := range []net.Conn{ignored, unread} {
		if n, err := io.Copy(io.Discard, conn); err != nil || n >= 64*mib {
			t.Errorf("got %d bytes and %v, want the connection's end", n, err)
		}
	}
}

func TestPaceExtendsForEachStep(t *testing.T) {
	extensions := 0
	body := &pacedBody{ReadCloser: io.NopCloser(strings.NewReader(strings.Repeat("x", 3*step+1))), pace: pace{extend: func() { extensions++ }}}
	if n := len(testkit.Must(io.ReadAll(body))); n != 3*step+1 || extensions != 4 {
		t.Errorf("got %d bytes and %d extensions", n, extensions)
	}
}
