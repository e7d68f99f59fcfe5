package agent

import (
	"context"
	"io"
	"net"
	"syscall"
	"time"
)

const (
	// tlsHandshake is the first byte that a TLS client sends. HTTP/2's is 'P'.
	tlsHandshake = 0x16
	// silenceLimit is how long a new connection may send nothing.
	silenceLimit = 10 * time.Second
)

// relay is a listener that gives up only plaintext connections. Those in TLS are for the function's own server,
// which so needs no port of the pod's, and whose calls the agent cannot read.
type relay struct {
	net.Listener
	ctx    context.Context
	server func() *Server
	plain  chan net.Conn
	failed chan error
}

func newRelay(ctx context.Context, listener net.Listener, server func() *Server) *relay {
	r := &relay{Listener: listener, ctx: ctx, server: server, plain: make(chan net.Conn), failed: make(chan error)}
	go func() {
		for ctx.Err() == nil {
			if conn, err := listener.Accept(); err == nil {
				go r.sort(conn)
			} else {
				select {
				case r.failed <- err: // gRPC knows which errors pass
				case <-ctx.Done():
				}
			}
		}
	}()
	return r
}

func (r *relay) Accept() (net.Conn, error) {
	select {
	case conn := <-r.plain:
		return conn, nil
	case err := <-r.failed:
		return nil, err
	case <-r.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (r *relay) sort(conn net.Conn) {
	unwatch := context.AfterFunc(r.ctx, func() { _ = conn.Close() })
	defer unwatch()
	switch first, ok := peek(conn); {
	case ok && first != tlsHandshake:
		select {
		case r.plain <- conn:
			return
		case <-r.ctx.Done():
		}
	case ok && r.server() != nil:
		if function, err := new(net.Dialer).DialContext(r.ctx, "tcp", r.server().Address); err == nil {
			go pipe(function, conn)
			pipe(conn, function)
		}
	}
	_ = conn.Close()
}

func pipe(to, from net.Conn) {
	_, _ = io.Copy(to, from) // either end's error reaches the other as a closed connection
	_ = to.Close()
}

// peek leaves the byte in the socket, so that gRPC gets the connection itself.
func peek(conn net.Conn) (first byte, ok bool) {
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return 0, false
	}
	_ = conn.SetReadDeadline(time.Now().Add(silenceLimit))
	defer func() { _ = conn.SetReadDeadline(time.Time{}) }()
	var buffer [1]byte
	_ = raw.Read(func(fd uintptr) bool {
		n, _, err := syscall.Recvfrom(int(fd), buffer[:], syscall.MSG_PEEK)
		ok = n == 1
		return err != syscall.EAGAIN
	})
	return buffer[0], ok
}
