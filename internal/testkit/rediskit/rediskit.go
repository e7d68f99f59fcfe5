// Package rediskit runs Redis for a test as it is run in production: alone, under Sentinel or as a Cluster, with an
// append-only file and an ACL user. A test that needs just one plain server uses testkit.Redis instead.
package rediskit

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// Rules are all that a fleet's user may do. docs/redis.md has the same.
const Rules = "~fnfleet:* ~asynq:* &fnfleet:* &asynq:* +@all -@dangerous +info"

const (
	adminPassword = "admin-password"
	serverName    = "redis.test"
	masterName    = "jobs"
	// failAfter is how many milliseconds of silence make a master count as dead.
	failAfter = "1000"
)

// quiet keeps the client from logging each try to reach a server that is down.
var quiet = sync.OnceFunc(func() { redisconn.LogTo(slog.New(slog.DiscardHandler)) })

// Options describe a [Deployment].
type Options struct {
	// Program defaults to the redis-server on PATH.
	Program string
	Kind    redisconn.Kind
	// TLS demands client certificates too.
	TLS bool
	// Replicas is how many each master has. A cluster has three masters.
	Replicas int
	// Network, unless it is nil, carries every connection to a server but those of a cluster's bus. It rules out TLS.
	Network *Network
	// Rules are added to [Rules].
	Rules string
}

// Deployment is a Redis of one or more processes.
type Deployment struct {
	Options
	// URL is the fleet's, and CertsDir goes with it.
	URL, CertsDir      string
	Servers, Sentinels []*Node
	// Admin may do anything.
	Admin redis.UniversalClient

	tb testing.TB
}

// Start returns a deployment that takes writes, and whose replicas are in step.
func Start(tb testing.TB, o Options) *Deployment {
	tb.Helper()
	o.Program, o.Kind = cmp.Or(o.Program, "redis-server"), cmp.Or(o.Kind, redisconn.Single)
	d := &Deployment{Options: o, tb: tb}
	quiet()
	if o.TLS {
		d.issueCertificates()
	}
	entries, path, query := []*Node(nil), "", "?server_name="+serverName
	switch o.Kind {
	case redisconn.Single:
		entries = []*Node{d.startReplicated()}
	case redisconn.Sentinel:
		d.startSentinels(d.startReplicated())
		entries, path, query = d.Sentinels, "/"+masterName, query+"&sentinel_username=default&sentinel_password="+adminPassword
	case redisconn.Cluster:
		d.startCluster()
		entries = d.Servers
	}

	scheme := map[bool]string{false: "redis", true: "rediss"}[o.TLS]
	if o.Kind != redisconn.Single {
		scheme += "+" + string(o.Kind)
	}
	var addrs []string
	for _, n := range entries {
		addrs = append(addrs, n.Addr)
	}
	rest := "@" + strings.Join(addrs, ",") + path + query
	d.URL, d.Admin = scheme+"://fleet:fleet-password"+rest, d.connect(scheme+"://:"+adminPassword+rest+"&client_name="+observer)
	testkit.Eventually(tb, "Redis is whole", d.Whole)
	return d
}

// Config returns the settings with which a fleet connects.
func (d *Deployment) Config() *redisconn.Config { return d.config(d.URL) }

func (d *Deployment) config(url string) *redisconn.Config {
	cfg := testkit.Must(redisconn.Parse(url))
	cfg.CertsDir = d.CertsDir
	return cfg
}

func (d *Deployment) connect(url string) (rdb redis.UniversalClient) {
	testkit.Eventually(d.tb, "Redis answers", func() bool {
		var err error
		rdb, err = d.config(url).Connect(d.tb.Context())
		return err == nil
	})
	d.tb.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// issueCertificates writes a server certificate, and a client certificate that the fleet and the servers share.
func (d *Deployment) issueCertificates() {
	d.CertsDir = d.tb.TempDir()
	for name, content := range testkit.Must(testkit.Must(certs.Derive("redis")).Issue(x509.ExtKeyUsageServerAuth, serverName)) {
		testkit.Check(d.tb, os.WriteFile(filepath.Join(d.CertsDir, "server-"+name), content, 0o600))
	}
	for name, content := range testkit.Must(testkit.Must(certs.Derive("redis")).Issue(x509.ExtKeyUsageClientAuth, "fleet")) {
		testkit.Check(d.tb, os.WriteFile(filepath.Join(d.CertsDir, name), content, 0o600))
	}
}

func (d *Deployment) startServer(lines ...string) *Node {
	n := d.newNode()
	n.start(append(lines,
		"appendonly yes", `save ""`, "masterauth "+adminPassword, "repl-diskless-sync-delay 0", "repl-backlog-size 64mb",
		"replica-announce-ip 127.0.0.1", "replica-announce-port "+port(n.Addr), "user fleet on >fleet-password "+Rules+" "+d.Rules))
	d.Servers = append(d.Servers, n)
	return n
}

func (d *Deployment) startReplicated() (master *Node) {
	master = d.startServer()
	for range d.Replicas {
		d.startServer("replicaof 127.0.0.1 " + port(master.Addr))
	}
	return master
}

func (d *Deployment) startSentinels(master *Node) {
	// A sentinel learns of replicas at once only if the master has them already.
	testkit.Eventually(d.tb, "the replicas are in step", func() bool { return master.replicas() == d.Replicas })
	for range 3 {
		n := d.newNode("--sentinel")
		n.start([]string{
			"sentinel announce-port " + port(n.Addr), fmt.Sprintf("sentinel monitor %s 127.0.0.1 %s 2", masterName, port(master.Addr)),
			"sentinel auth-pass " + masterName + " " + adminPassword, "sentinel down-after-milliseconds " + masterName + " " + failAfter,
			"sentinel failover-timeout " + masterName + " 2000", "sentinel parallel-syncs " + masterName + " 2",
		})
		d.Sentinels = append(d.Sentinels, n)
	}
}

func (d *Deployment) startCluster() {
	const masters, slots = 3, 16384
	ctx := d.tb.Context()
	var firstBus string
	for i := range masters * (1 + d.Replicas) {
		bus := port(testkit.FreeAddress(d.tb))
		n := d.startServer("cluster-enabled yes", "cluster-port "+bus, "cluster-node-timeout "+failAfter, "cluster-replica-validity-factor 0",
			"cluster-allow-replica-migration no", "cluster-announce-ip 127.0.0.1", "cluster-announce-bus-port "+bus)
		if d.Network != nil {
			testkit.Check(d.tb, n.Client.ConfigSet(ctx, "cluster-announce-port", port(n.Addr)).Err())
			testkit.Check(d.tb, n.Client.ConfigRewrite(ctx).Err())
		}
		if i < masters {
			testkit.Check(d.tb, n.Client.ClusterAddSlotsRange(ctx, i*slots/masters, (i+1)*slots/masters-1).Err())
		}
		if firstBus = cmp.Or(firstBus, bus); i > 0 {
			testkit.Check(d.tb, n.Client.Do(ctx, "CLUSTER", "MEET", "127.0.0.1", port(d.Servers[0].Addr), firstBus).Err())
		}
	}
	for i, n := range d.Servers[masters:] {
		id := testkit.Must(d.Servers[i%masters].Client.ClusterMyID(ctx).Result())
		testkit.Eventually(d.tb, "a replica knows its master", func() bool { return n.Client.ClusterReplicate(ctx, id).Err() == nil })
	}
}

// Masters returns the servers that report the role of master.
func (d *Deployment) Masters() []*Node {
	return slices.DeleteFunc(slices.Clone(d.Servers), func(n *Node) bool { return n.info().Item("Replication", "role") != "master" })
}

// Whole reports whether every master has all its replicas in sync, and the sentinels or the cluster know them all.
func (d *Deployment) Whole() bool {
	ctx, cancel := context.WithTimeout(d.tb.Context(), askTimeout)
	defer cancel()
	masters := d.Masters()
	if len(masters)*(1+d.Replicas) != len(d.Servers) || slices.ContainsFunc(masters, func(n *Node) bool { return n.replicas() != d.Replicas }) {
		return false
	}
	for _, n := range d.Sentinels {
		state := redis.NewMapStringStringCmd(ctx, "SENTINEL", "MASTER", masterName)
		_ = n.Client.Process(ctx, state) // without an answer, nothing below holds
		s := state.Val()
		knowsAll := d.Replicas == 0 || s["num-slaves"] == fmt.Sprint(d.Replicas) && s["num-other-sentinels"] == "2"
		if s["flags"] != "master" || s["port"] != port(masters[0].Addr) || !knowsAll {
			return false
		}
	}
	return d.Kind != redisconn.Cluster || !slices.ContainsFunc(d.Servers, func(n *Node) bool {
		nodes := n.Client.ClusterNodes(ctx).Val()
		return !strings.Contains(n.Client.ClusterInfo(ctx).Val(), "cluster_state:ok") ||
			strings.Contains(nodes, "fail") || strings.Count(nodes, "slave ") != len(d.Servers)-len(masters)
	})
}

func port(addr string) string {
	_, p, _ := net.SplitHostPort(addr)
	return p
}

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
		n.Addr = d.Network.startProxy(n.listen)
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

// replicas counts the node's replicas that are in sync.
func (n *Node) replicas() (online int) {
	for _, replica := range n.info().Val()["Replication"] {
		if strings.Contains(replica, "state=online") {
			online++
		}
	}
	return online
}
