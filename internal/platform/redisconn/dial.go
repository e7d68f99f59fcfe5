package redisconn

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/platform/certs"
)

// dialer makes a client's connections, and closes those to a server that is known to be gone. A command or a
// subscription on one would otherwise wait out its timeout, while another server is ready for it.
type dialer struct {
	cfg *Config

	mu    sync.Mutex
	conns []dialed
}

type dialed struct {
	net.Conn
	address string
}

func (d *dialer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	tcp := net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 5 * time.Second, Count: 3}}
	conn, err := tcp.DialContext(ctx, network, address)
	if errors.Is(err, syscall.ECONNREFUSED) {
		d.closeAll(address)
	}
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	d.conns = append(slices.DeleteFunc(d.conns, dialed.isClosed), dialed{conn, address})
	d.mu.Unlock()
	if d.cfg.TLSConfig == nil {
		return conn, nil
	}

	config, err := d.cfg.TLS(address)
	secured := tls.Client(conn, config)
	if err == nil {
		err = secured.HandshakeContext(ctx)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secured, nil
}

// TLS returns the configuration of a connection. It reads the certificates anew, as they may have been renewed.
func (c *Config) TLS(address string) (config *tls.Config, err error) {
	files := certs.Files{}
	if c.CertsDir != "" {
		if files, err = certs.ReadDir(c.CertsDir); err != nil {
			return nil, err
		}
	}
	if config, err = files.Client(); err != nil {
		return nil, err
	}
	host, _, _ := net.SplitHostPort(address)
	config.ServerName, config.InsecureSkipVerify = cmp.Or(c.ServerName, host), c.TLSConfig.InsecureSkipVerify
	return config, nil
}

func (c dialed) isClosed() bool {
	raw, err := c.Conn.(syscall.Conn).SyscallConn()
	return err != nil || raw.Control(func(uintptr) {}) != nil
}

// closeAll closes the connections that were dialled as address, or resolved to it.
func (d *dialer) closeAll(address string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, c := range d.conns {
		if c.address == address || c.RemoteAddr().String() == address {
			_ = c.Close()
		}
	}
}

// noHook is a [redis.Hook] that changes nothing.
type noHook struct{}

func (noHook) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (noHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }
func (noHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

// masterHook closes the connections to the old master once the sentinels name another.
type masterHook struct {
	noHook
	*dialer
	master atomic.Value
}

func (h *masterHook) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := next(ctx, network, address)
		if err == nil {
			now := conn.RemoteAddr().String()
			if last, _ := h.master.Swap(now).(string); last != now {
				h.closeAll(last)
			}
		}
		return conn, err
	}
}

// shardsHook bounds CLUSTER SHARDS, so that a silent node cannot hold up the reload of a cluster's slots. It also closes
// the connections to nodes that the answer lists as failed.
type shardsHook struct {
	noHook
	*dialer
}

func (h shardsHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		shards, ok := cmd.(*redis.ClusterShardsCmd)
		if !ok {
			return next(ctx, cmd)
		}
		ctx, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		err := next(ctx, cmd)
		for _, shard := range shards.Val() {
			for _, node := range shard.Nodes {
				if node.Health == "fail" || node.Health == "failed" {
					h.closeAll(net.JoinHostPort(node.Endpoint, strconv.FormatInt(node.Port, 10)))
					h.closeAll(net.JoinHostPort(node.Endpoint, strconv.FormatInt(node.TLSPort, 10)))
				}
			}
		}
		return err
	}
}
