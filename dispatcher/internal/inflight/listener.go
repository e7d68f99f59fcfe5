package inflight

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// Listener closes each connection over the limit at once. Left in the kernel's backlog, its caller would hang.
type Listener struct {
	net.Listener
	limiter *Limiter
	open    atomic.Int64
	warning rate.Sometimes
}

// Listen applies the limit on connections to a listener.
func (lim *Limiter) Listen(listener net.Listener) *Listener {
	return &Listener{Listener: listener, limiter: lim, warning: rate.Sometimes{Interval: time.Minute}}
}

// Accept implements [net.Listener].
func (l *Listener) Accept() (net.Conn, error) {
	lim := l.limiter
	for {
		accepted, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if l.open.Load() < int64(lim.MaxConnections) {
			return l.track(accepted), nil
		}
		lim.refusals.WithLabelValues("max-connections").Inc()
		l.warning.Do(func() {
			lim.log.Warn("new connections are being closed; add a dispatcher, or raise --max-connections",
				"listener", l.Addr(), "limit", lim.MaxConnections)
		})
		_ = accepted.Close()
	}
}

// DropHandshakes closes the connections whose gRPC handshake is not over. A server that stops would wait for them.
func (l *Listener) DropHandshakes() {
	for _, value := range l.limiter.conns.Range {
		if c := value.(*conn); c.listener == l && !c.established.Load() {
			_ = c.Close()
		}
	}
}

type conn struct {
	net.Conn
	listener    *Listener
	remote      net.Addr
	established atomic.Bool
	// life ends when the connection is closed.
	life   context.Context
	forget func()
}

func (l *Listener) track(accepted net.Conn) *conn {
	life, end := context.WithCancel(context.Background())
	c := &conn{Conn: accepted, listener: l, remote: accepted.RemoteAddr(), life: life}
	if _, tcp := c.remote.(*net.TCPAddr); !tcp {
		c.remote = &struct{ net.Addr }{c.remote} // a pointer of its own, as connections in memory share an address
	}
	c.forget = sync.OnceFunc(func() {
		end()
		l.open.Add(-1)
		l.limiter.connections.Dec()
		l.limiter.conns.Delete(c.remote)
	})
	l.open.Add(1)
	l.limiter.connections.Inc()
	l.limiter.conns.Store(c.remote, c)
	return c
}

func (c *conn) RemoteAddr() net.Addr { return c.remote }

// SetDeadline notes that the handshake is over, which gRPC shows only by clearing the deadline.
func (c *conn) SetDeadline(t time.Time) error {
	c.established.Store(t.IsZero())
	return c.Conn.SetDeadline(t)
}

// CloseWrite lets an HTTP server's last answer arrive ahead of the reset.
func (c *conn) CloseWrite() error {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return errors.ErrUnsupported
}

func (c *conn) Close() error {
	c.forget()
	return c.Conn.Close()
}
