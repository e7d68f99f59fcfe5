//go:build e2e

package e2e

import (
	"bytes"
	"net"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// proxyAction is what a proxy does with the bytes of one read. These tests' messages are small, so each is one read.
type proxyAction int

const (
	pass proxyAction = iota
	drop
	hangUp
)

// loseNotifications returns the setting that sends roles to Redis through a proxy, which drops every
// pub/sub message and counts them.
func (c *cluster) loseNotifications() (setting string, dropped *atomic.Int64) {
	dropped = new(atomic.Int64)
	return c.proxy(func(piece []byte) proxyAction {
		if !bytes.Contains(piece, []byte("*3\r\n$7\r\nmessage\r\n")) {
			return pass
		}
		dropped.Add(1)
		return drop
	}), dropped
}

// failFirstTries is the same for a proxy that hangs up on each command the first time that it is sent.
func (c *cluster) failFirstTries(commands ...string) (setting string) {
	var seen sync.Map
	return c.proxy(func(piece []byte) proxyAction {
		for _, command := range commands {
			if !bytes.Contains(piece, []byte(command)) {
				continue
			}
			if _, again := seen.LoadOrStore(string(piece), true); !again {
				return hangUp
			}
		}
		return pass
	}) + "?max_retries=-1"
}

func (c *cluster) proxy(decide func(piece []byte) proxyAction) (setting string) {
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	c.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			role, err := listener.Accept()
			if err != nil {
				return
			}
			if server, err := net.Dial("tcp", strings.TrimPrefix(c.redisURL, "redis://")); err != nil {
				_ = role.Close()
			} else {
				go relay(server, role, decide)
				go relay(role, server, decide)
			}
		}
	}()
	return "FNFLEET_REDIS=redis://" + listener.Addr().String()
}

func relay(to, from net.Conn, decide func([]byte) proxyAction) {
	defer func() { _, _ = to.Close(), from.Close() }()
	for buffer := make([]byte, 1<<20); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		switch decide(buffer[:n]) {
		case pass:
			_, _ = to.Write(buffer[:n]) // the other direction's read fails too
		case drop:
		case hangUp:
			return
		}
	}
}
