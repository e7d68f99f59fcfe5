//go:build e2e

package e2e

import (
	"bytes"
	"io"
	"net"
	"strings"
	"sync/atomic"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// loseNotifications returns the setting that sends roles to Redis through a proxy, which drops every
// pub/sub message and counts them.
func (c *cluster) loseNotifications() (setting string, dropped *atomic.Int64) {
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	c.t.Cleanup(func() { _ = listener.Close() })
	dropped = new(atomic.Int64)
	go func() {
		for {
			role, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(role, strings.TrimPrefix(c.redisURL, "redis://"), dropped)
		}
	}()
	return "FNFLEET_REDIS=redis://" + listener.Addr().String(), dropped
}

func relay(role net.Conn, address string, dropped *atomic.Int64) {
	defer func() { _ = role.Close() }()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, role)
		_ = server.Close()
	}()
	// The messages of these tests are small, so each arrives in one piece.
	for buffer := make([]byte, 1<<20); ; {
		n, err := server.Read(buffer)
		if err != nil {
			return
		}
		if bytes.Contains(buffer[:n], []byte("*3\r\n$7\r\nmessage\r\n")) {
			dropped.Add(1)
		} else if _, err := role.Write(buffer[:n]); err != nil {
			return
		}
	}
}
