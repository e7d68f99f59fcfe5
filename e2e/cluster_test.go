//go:build e2e

package e2e

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/api/client"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/pod/backend/process"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// node is one process of a fleet.
type node struct {
	*testkit.Process
	logPath    string
	grpc, http string
	// crossplane holds the addresses of --crossplane-listen.
	crossplane []string
}

func (n *node) log() string { return string(testkit.Must(os.ReadFile(n.logPath))) }

var readyLine = regexp.MustCompile(`msg=ready role=\w+(?: grpc=(\S+))? http=(\S+)(?: crossplane=(\S+))?\n`)

// launch starts a role. Its log is shown if the test fails, and a data race in it fails the test.
func launch(tb testing.TB, env []string, args ...string) *node {
	tb.Helper()
	cmd := exec.Command(bin("fnfleet"), args...)
	cmd.Env = append([]string{"FNFLEET_LISTEN=127.0.0.1:0", "FNFLEET_HTTP=127.0.0.1:0"}, env...)
	return launchCommand(tb, cmd)
}

func launchCommand(tb testing.TB, cmd *exec.Cmd) *node {
	tb.Helper()
	args := cmd.Args[1:]
	log := testkit.Must(os.Create(filepath.Join(tb.TempDir(), args[0]+".log")))
	defer func() { _ = log.Close() }()
	n := &node{logPath: log.Name()}
	tb.Cleanup(func() {
		if strings.Contains(n.log(), "DATA RACE") || strings.Contains(n.log(), "panic:") {
			tb.Errorf("%s crashed or raced", args[0])
		}
		if tb.Failed() {
			tb.Logf("log of %s:\n%s", args[0], n.log())
		}
	})

	cmd.Stdout, cmd.Stderr = log, log
	n.Process = testkit.Start(tb, cmd)
	return n
}

func (n *node) awaitReady(tb testing.TB) *node {
	tb.Helper()
	testkit.Eventually(tb, n.Args[1]+" is ready", func() bool {
		if n.Exited() {
			tb.Fatalf("%s exited", n.Args[1])
		}
		match := readyLine.FindStringSubmatch(n.log())
		if match != nil {
			n.grpc, n.http, n.crossplane = match[1], "http://"+match[2], strings.Split(match[3], ",")
		}
		return match != nil
	})
	return n
}

// cluster is a fleet of separate processes on a real Redis.
type cluster struct {
	t   testing.TB
	ctx context.Context
	// dir is the test's folder, which its functions know as $DIR.
	dir      string
	env      []string
	redisURL string
	redis    *redis.Client
	backend  *process.Backend

	dispatchers, workers, schedulers []*node
	// fleet and other are clients of the first and the last dispatcher.
	fleet, other *client.Client
}

// newCluster starts Redis, and no role yet.
func newCluster(tb testing.TB, redisArgs ...string) *cluster {
	tb.Helper()
	if t, ok := tb.(*testing.T); ok {
		t.Parallel()
	} else {
		benchmarked = true
	}
	c := &cluster{t: tb, dir: tb.TempDir(), redisURL: testkit.RealRedis(tb, redisArgs...)}
	c.redis = testkit.Connect(tb, c.redisURL)
	c.backend = testkit.Must(process.New(process.Config{Dir: filepath.Join(c.dir, "pods", "default")}))
	fleets := filepath.Join(c.dir, "pods", "*") // a test may give its functions another folder later
	tb.Cleanup(func() {
		for _, fleet := range testkit.Must(filepath.Glob(fleets)) {
			pods := testkit.Must(process.New(process.Config{Dir: fleet}))
			for _, pod := range testkit.Must(pods.List(context.Background())) {
				testkit.Check(tb, pods.Delete(context.Background(), pod.Name))
			}
		}
	})
	c.env = environment(c.dir, "FNFLEET_SEAL_KEYS="+c.write("keys", string(seal.Generate())),
		"FNFLEET_REDIS="+c.redisURL, "FNFLEET_STATE_DIR="+filepath.Join(c.dir, "pods"), "FNFLEET_ALLOW_COMMANDS=true", "FNFLEET_TICK=100ms")
	c.ctx = testContext(tb)
	return c
}

// part is [testing.T.Run] on the same fleet. Parts run in turn: parallel ones would queue behind every
// other test, and their fleets would all be ticking meanwhile.
func (c *cluster) part(name string, run func(*cluster)) {
	c.t.(*testing.T).Run(name, func(t *testing.T) {
		view := *c
		view.t, view.ctx = t, testContext(t)
		run(&view)
	})
}

// testContext returns a context with which a call that hangs fails its test, not the whole suite.
func testContext(tb testing.TB) context.Context {
	tb.Helper()
	ctx, cancel := context.WithTimeout(tb.Context(), 4*testkit.WaitTimeout)
	tb.Cleanup(cancel)
	return ctx
}

// start gives the cluster its usual size. Each setting is a flag's variable.
func (c *cluster) start(settings ...string) *cluster { return c.startSized(2, 3, 2, settings...) }

func (c *cluster) startSized(dispatchers, workers, schedulers int, settings ...string) *cluster {
	c.t.Helper()
	c.env = append(c.env, settings...)
	var all []*node
	several := func(role string, n int) []*node {
		for range n {
			all = append(all, launch(c.t, c.env, role))
		}
		return all[len(all)-n : len(all) : len(all)]
	}
	c.dispatchers, c.workers, c.schedulers = several("dispatcher", dispatchers), several("worker", workers), several("scheduler", schedulers)
	for _, n := range all {
		n.awaitReady(c.t)
	}
	c.fleet, c.other = dial(c.t, c.dispatchers[0]), dial(c.t, c.dispatchers[dispatchers-1])
	return c
}

func (c *cluster) add(role string, settings ...string) *node {
	c.t.Helper()
	return launch(c.t, slices.Concat(c.env, settings), role).awaitReady(c.t)
}

func dial(tb testing.TB, dispatcher *node) *client.Client {
	tb.Helper()
	fleet := testkit.Must(client.New(dispatcher.grpc))
	tb.Cleanup(func() { _ = fleet.Close() })
	return fleet
}

func (c *cluster) backendPods() []backend.Pod {
	return testkit.Must(c.backend.List(context.Background()))
}

func (c *cluster) path(name string) string { return filepath.Join(c.dir, name) }

func (c *cluster) write(name, content string) string {
	c.t.Helper()
	// A child that another test forked meanwhile would hold the file open for writing, and the kernel would refuse to run it.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	testkit.Check(c.t, os.WriteFile(c.path(name), []byte(content), 0o755))
	return c.path(name)
}

// wrapAgent returns the setting that runs script in each pod before its agent. Every start adds the
// agent's process id to the file "starts".
func (c *cluster) wrapAgent(script string) string {
	return "FNFLEET_AGENT=" + c.write("agent", "#!/bin/sh\nDIR="+c.dir+"\necho $$ >>$DIR/starts\n"+script+"\nexec "+bin("fnfleet-agent")+" \"$@\"\n")
}
