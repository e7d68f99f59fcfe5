package rediskit

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// askTimeout bounds a question to a node, which may be frozen.
const askTimeout = time.Second

// Node is a server or a sentinel.
type Node struct {
	*testkit.Process
	// Addr is where others reach it. Client goes around any [Network].
	Addr   string
	Client *redis.Client

	d           *Deployment
	dir, listen string
	args        []string
}

func (d *Deployment) newNode(args ...string) *Node {
	n := &Node{d: d, dir: d.tb.TempDir(), listen: testkit.FreeAddress(d.tb), args: args}
	opts := &redis.Options{Addr: n.listen, Password: adminPassword, Protocol: 2, MaxRetries: -1, DialerRetries: 1, ContextTimeoutEnabled: true, PoolSize: 1000}
	if d.TLS {
		opts.TLSConfig = testkit.Must(d.config("rediss://" + n.listen + "?server_name=" + serverName).TLS(n.listen))
	}
	if n.Addr, n.Client = n.listen, redis.NewClient(opts); d.Network != nil {
		n.Addr = d.Network.front(n.listen)
	}
	d.tb.Cleanup(func() {
		_ = n.Client.Close()
		if log, _ := os.ReadFile(filepath.Join(n.dir, "log")); d.tb.Failed() {
			d.tb.Logf("the end of the log of Redis at %s:\n%s", n.Addr, log[max(0, len(log)-1500):])
		}
	})
	return n
}

func (n *Node) start(lines []string) {
	lines = append(lines, "bind 127.0.0.1", "dir "+n.dir, "logfile log", "requirepass "+adminPassword)
	if dir := n.d.CertsDir; n.d.TLS {
		lines = append(lines, "port 0", "tls-port "+port(n.listen), "tls-replication yes", "tls-cluster yes", "tls-ca-cert-file "+dir+"/ca.crt",
			"tls-cert-file "+dir+"/server-tls.crt", "tls-key-file "+dir+"/server-tls.key",
			"tls-client-cert-file "+dir+"/tls.crt", "tls-client-key-file "+dir+"/tls.key")
	} else {
		lines = append(lines, "port "+port(n.listen))
	}
	testkit.Check(n.d.tb, os.WriteFile(filepath.Join(n.dir, "conf"), []byte(strings.Join(lines, "\n")+"\n"), 0o600))
	n.Restart()
}

// Restart starts a node that has stopped, and returns once it has loaded its files.
func (n *Node) Restart() {
	n.Process = testkit.Start(n.d.tb, exec.Command(n.d.Program, append([]string{filepath.Join(n.dir, "conf")}, n.args...)...))
	testkit.Eventually(n.d.tb, "Redis at "+n.Addr+" answers", func() bool {
		if n.Exited() {
			n.d.tb.Fatalf("Redis at %s has exited", n.Addr)
		}
		info := n.info()
		return info.Err() == nil && info.Item("Persistence", "loading") != "1"
	})
}

func (n *Node) info() *redis.InfoCmd {
	ctx, cancel := context.WithTimeout(n.d.tb.Context(), askTimeout)
	defer cancel()
	return n.Client.InfoMap(ctx)
}

// replicas counts those that are in step.
func (n *Node) replicas() (online int) {
	for _, replica := range n.info().Val()["Replication"] {
		if strings.Contains(replica, "state=online") {
			online++
		}
	}
	return online
}
