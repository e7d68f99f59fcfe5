//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/rediskit"
)

var redisServers = flag.String("redis-servers", "redis-server", "the programs that the store and queue suites run on, with spaces between them")

var kinds = []redisconn.Kind{redisconn.Single, redisconn.Sentinel, redisconn.Cluster}

func TestStoreAndQueueOnEveryRedis(t *testing.T) {
	t.Parallel()
	suites := t.TempDir()
	// "make test" runs them under the race detector, and on the embedded Redis.
	build := exec.Command("go", "test", "-vet=off", "-c", "-o", suites, "../internal/job/store", "../internal/job/queue", "../internal/telemetry/stats", "../internal/telemetry/member")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("cannot build the suites: %v\n%s", err, output)
	}
	for program := range strings.FieldsSeq(*redisServers) {
		version := strings.Fields(string(testkit.Must(exec.Command(program, "--version").Output())))
		var running sync.WaitGroup // they mostly wait for Redis to start
		for _, kind := range kinds {
			running.Go(func() {
				t.Run(fmt.Sprint(version[0], "-", strings.TrimPrefix(version[2], "v="), "/", kind), func(t *testing.T) {
					d := rediskit.Start(t, rediskit.Options{Program: program, Kind: kind, TLS: true, Rules: "+flushall +keys"})
					for _, args := range [][]string{{"store.test", "-rapid.checks=10", "-test.skip=/^embedded$"}, {"queue.test"}, {"stats.test"}, {"member.test"}} {
						suite := exec.Command(filepath.Join(suites, args[0]), append(args[1:], "-test.parallel=1", "-test.timeout=5m")...)
						suite.Env = environment(t.TempDir(), "CI=true", "TEST_REDIS="+d.URL, "TEST_REDIS_TLS="+d.CertsDir)
						if output, err := suite.CombinedOutput(); err != nil {
							t.Errorf("%s: %v\n%s", args[0], err, output)
						}
					}
				})
			})
		}
		running.Wait()
	}
}

// on gives the cluster another Redis.
func (c *cluster) on(o rediskit.Options) *rediskit.Deployment {
	d := rediskit.Start(c.t, o)
	c.env = append(c.env, "FNFLEET_REDIS="+d.URL, "FNFLEET_REDIS_TLS="+d.CertsDir)
	return d
}

func TestAFailoverLosesNothingThatWasConfirmed(t *testing.T) {
	for kind, replicas := range map[redisconn.Kind]int{redisconn.Sentinel: 2, redisconn.Cluster: 1} {
		t.Run(string(kind), func(t *testing.T) {
			c := newCluster(t)
			d := c.on(rediskit.Options{Kind: kind, TLS: true, Replicas: replicas})
			c.startSized(1, 2, 1, "FNFLEET_REDIS_REPLICAS=1", "FNFLEET_TICK=1s")
			c.mentions(c.succeeds("", "status", "-o", "json"), `"workers": 2`)
			c.define("gated", blockUntilReleased, "maxAttempts: 3")
			id := c.submit("gated", "a", client.WithIdempotencyKey("a"))
			c.runs(1)

			var lost *rediskit.Node
			for _, master := range d.Masters() {
				if len(master.Client.Keys(c.ctx, "*:t:"+id[17:]).Val()) > 0 {
					lost = master
				}
			}
			lost.Stop(syscall.SIGKILL)
			testkit.Eventually(t, "another server has the job", func() bool {
				_, err := c.fleet.Get(c.ctx, id)
				return err == nil
			})
			lost.Restart()
			testkit.Eventually(t, "Redis is whole", d.Whole)
			c.release("all")
			c.ends(id, succeeded, "")
			if again := c.submit("gated", "a", client.WithIdempotencyKey("a")); again != id {
				t.Errorf("the key stood for %s, and now for %s", id, again)
			}
			c.call("gated", "b")
		})
	}
}

func TestNothingIsSaidThatNoReplicaHas(t *testing.T) {
	c := newCluster(t)
	network := rediskit.NewNetwork(t)
	d := c.on(rediskit.Options{Replicas: 1, Network: network})
	c.startSized(1, 1, 0, "FNFLEET_REDIS="+d.URL+"&client_name=role", "FNFLEET_REDIS_REPLICAS=1")
	c.define("gated", blockUntilReleased)
	id := c.submit("gated", "a")

	heal := network.Cut(func(link rediskit.Link) bool { return link.Client == "" })
	_, err := c.fleet.Submit(c.ctx, "gated", []byte("b"), client.WithIdempotencyKey("b"))
	c.refused(err, codes.Unavailable, "0 of 1", "--redis-replicas")
	c.release("all")
	testkit.Eventually(t, "the job has ended", func() bool { return len(c.jobs(client.Filter{State: succeeded})) > 0 })
	if _, err = c.fleet.Get(c.ctx, id); fnfleetv1.RefusalOf(err) != fnfleetv1.ReasonNotReplicated {
		t.Errorf("an outcome that no replica has gives %v", err)
	}

	heal()
	c.ends(id, succeeded, "")
	c.ends(c.submit("gated", "b", client.WithIdempotencyKey("b")), succeeded, "")
}

func TestNoJobIsAcceptedWhileRedisMayEvict(t *testing.T) {
	// The fleet has no CONFIG, as on a managed server.
	c := newCluster(t, "--rename-command", "CONFIG", "SECRETCONFIG", "--maxmemory", "1gb").startSized(1, 1, 1)
	c.define("cat", "cat")
	c.define("fails", "exit 1")
	done, failure := c.submit("cat", "before"), c.ends(c.submit("fails", ""), failed, "FunctionFailed").Job.GetId()
	becomes := func(refusal, setting, value string) {
		testkit.Check(t, c.redis.Do(c.ctx, "SECRETCONFIG", "SET", setting, value).Err())
		testkit.Eventually(t, "the dispatcher notices "+value, func() bool {
			_, err := c.fleet.Submit(c.ctx, "cat", nil)
			return fnfleetv1.RefusalOf(err) == refusal
		})
	}

	becomes(fnfleetv1.ReasonRedisMayEvict, "maxmemory-policy", "volatile-lru")
	c.expect("POST /v1/run?function=cat", "", http.StatusServiceUnavailable, "volatile-lru", "noeviction")
	c.fails(3, "retry "+failure, "noeviction")
	for _, command := range []string{"status", "doctor"} {
		got := c.cli("", command)
		if c.mentions(got.stdout, "volatile-lru", "noeviction"); got.code != 3 {
			t.Errorf("%s exited with %d", command, got.code)
		}
	}
	c.equal("the output of an earlier job", string(c.ends(done, succeeded, "").Output), "before")

	becomes("", "maxmemory", "0") // with no limit, no policy evicts
	becomes(fnfleetv1.ReasonRedisMayEvict, "maxmemory", "1gb")
	becomes("", "maxmemory-policy", "noeviction")
	c.succeeds("", "status")

	// A fleet that may not ask cannot rule it out.
	testkit.Check(t, c.redis.Do(c.ctx, "ACL", "SETUSER", "default", "-info").Err())
	becomes(fnfleetv1.ReasonRedisMayEvict, "maxmemory-policy", "allkeys-lru")
	c.expect("POST /v1/jobs?function=cat", "", http.StatusServiceUnavailable, "+info")
}

func TestRedisPasswordFromAFile(t *testing.T) {
	c := newCluster(t)
	testkit.Check(t, c.redis.ConfigSet(c.ctx, "requirepass", "p@ss/word#1").Err())
	c.fails(3, "worker", "--redis-password-file")
	c.fails(3, "worker --redis-password-file "+c.write("wrong", "other"), "--redis-password-file")
	c.fails(2, "worker --redis-password-file "+c.write("empty", "\n"), "empty")
	if got := c.cli("", "worker", "--redis-password-file", "hunter2"); got.code != 2 || strings.Contains(got.stderr, "hunter2") {
		t.Errorf("a password in place of its file should be refused, and not quoted: %+v", got)
	}
	c.startSized(1, 1, 0, "FNFLEET_REDIS_PASSWORD_FILE="+c.write("password", "\ufeffp@ss/word#1\r\n"))
	c.define("cat", "cat")
	c.equal("the output", string(c.call("cat", "in").Output), "in")
}

func TestStartUpSaysWhatIsWrongWithRedis(t *testing.T) {
	c := newCluster(t, "--maxmemory-policy", "allkeys-lru")
	c.mentions(c.add("dispatcher", "FNFLEET_REDIS_REPLICAS=1").log(), "allkeys-lru", "noeviction", "appendonly", "0 replicas")
	lacking := func(rules ...string) string {
		name := fmt.Sprint("user", len(c.redis.ACLList(c.ctx).Val()))
		all := slices.DeleteFunc(strings.Fields(rediskit.Rules), func(rule string) bool { return slices.Contains(rules, rule) })
		testkit.Check(t, c.redis.ACLSetUser(c.ctx, name, append(all, "on", ">secret")...).Err())
		return strings.Replace(c.redisURL, "//", "//"+name+":secret@", 1)
	}
	c.mentions(c.add("worker", "FNFLEET_REDIS="+lacking("+info")).log(), "cannot check", "+info")
	c.fails(3, "worker --redis "+lacking("~asynq:*"), rediskit.Rules)
	c.mentions(c.cli("", "worker", "--http=", "--redis", lacking("&fnfleet:*")).stderr, rediskit.Rules)
	c.mentions(c.cli("", "worker", "--http=", "--redis-wait=1h", "--redis", lacking("&fnfleet:*")).stderr, rediskit.Rules)
	c.mentions(c.add("worker", "FNFLEET_REDIS="+testkit.RealRedis(t, "--replicaof", "127.0.0.1", strings.TrimPrefix(c.redisURL, "redis://127.0.0.1:"))).log(), "is a replica")

	d := c.on(rediskit.Options{Kind: redisconn.Sentinel, TLS: true})
	if log := c.add("scheduler").log(); strings.Contains(log, "WARN") {
		t.Errorf("a sound Redis gives a warning:\n%s", log)
	}
	c.mentions(string(testkit.Must(os.ReadFile("../docs/redis.md"))), rediskit.Rules)
	worker := func(url string) string { return "worker --redis-tls " + d.CertsDir + " --redis " + url }
	server := "://fleet:fleet-password@" + d.Servers[0].Addr
	c.fails(3, "worker --redis redis"+server, "rediss")
	c.fails(3, "worker --redis rediss"+server+"?server_name=redis.test", "--redis-tls")
	c.fails(3, worker("rediss"+server), "server_name")
	c.fails(2, worker("redis"+server), "plaintext")
	c.fails(3, worker(strings.Replace(d.URL, "/jobs", "/other", 1)), "no master of that name")
	c.fails(3, worker(strings.Split(d.URL, "&")[0]), "sentinel_password")
	c.fails(3, worker(strings.Replace(d.URL, "fleet-password", "wrong", 1)), "WRONGPASS", "PASSWORD@")
	c.fails(3, worker("rediss://:admin-password@"+d.Sentinels[0].Addr+"?server_name=redis.test"), "redis+sentinel://")
	c.fails(3, "worker --redis "+testkit.RealRedis(t, "--cluster-enabled", "yes", "--cluster-port", strings.TrimPrefix(testkit.FreeAddress(t), "127.0.0.1:")), "redis+cluster://")
}

func TestAFullRedisRefusesJobsAndEmpties(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1, "FNFLEET_RESULT_TTL=5s", "FNFLEET_CONFIG=../examples/functions.yaml")
	c.define("gated", blockUntilReleased, "pods: {max: 1, concurrency: 1}")
	first, second := c.submit("gated", "a", client.WithIdempotencyKey("a")), c.submit("gated", "b")
	c.runs(1)

	testkit.Check(t, c.redis.ConfigSet(c.ctx, "maxmemory", "1").Err())
	_, err := c.fleet.Submit(c.ctx, "gated", []byte("c"))
	c.refused(err, codes.ResourceExhausted, "Redis is full", "maxmemory")
	c.expect("POST /v1/run?function=shout", "c", 429, fnfleetv1.ReasonRedisFull)
	c.mentions(c.succeeds("", "status"), "Redis is full")
	testkit.Eventually(t, "the log says so", func() bool { return strings.Contains(c.dispatchers[0].log(), "Redis is full") })
	if again := c.submit("gated", "a", client.WithIdempotencyKey("a")); again != first {
		t.Errorf("a repeat gives job %s, want %s", again, first)
	}

	c.define("gated", blockUntilReleased, "pods: {max: 1, concurrency: 1}", "keep: {succeeded: 4s}") // which the refusal advises
	_, err = c.fleet.API().ApplyFunction(c.ctx, &fnfleetv1.ApplyFunctionRequest{Manifest: c.manifest("new", "cat")})
	c.refused(err, codes.ResourceExhausted, "Redis is full")

	// Even a role that starts now, and a pod, do their work.
	c.workers[0].Stop(syscall.SIGKILL)
	c.add("worker")
	c.other = dial(t, c.add("dispatcher"))
	testkit.Check(t, c.backend.Delete(c.ctx, c.runs(1)[0].pod))
	c.release("all")
	c.ends(first, succeeded, "")
	c.ends(second, succeeded, "")
	testkit.Eventually(t, "the results are collected", func() bool {
		return len(c.redis.Keys(c.ctx, "*:out:*").Val())+len(c.redis.Keys(c.ctx, "*:t:"+second[17:]).Val()) == 0
	})
	if n := len(c.runs(2)); n > 4 {
		t.Errorf("there were %d runs", n)
	}
	testkit.Check(t, c.redis.ConfigSet(c.ctx, "maxmemory", "0").Err())
	testkit.Eventually(t, "the log says that it is over", func() bool { return strings.Contains(c.dispatchers[0].log(), "Redis is well again") })
}

func TestAnOutageOfRedisCostsNoAttempt(t *testing.T) {
	c := newCluster(t)
	d := c.on(rediskit.Options{})
	c.startSized(1, 1, 1)
	c.define("gated", blockUntilReleased, "maxAttempts: 1")
	done := c.callBlocked("a")
	c.runs(1)

	d.Servers[0].Stop(syscall.SIGKILL)
	for range 5 { // polls a second apart, and so longer than a lease
		seen := strings.Count(c.workers[0].log(), "cannot look for work")
		testkit.Eventually(t, "the worker polls in vain", func() bool { return strings.Count(c.workers[0].log(), "cannot look for work") > seen })
	}
	d.Servers[0].Restart()
	testkit.Eventually(t, "recovery has looked", func() bool {
		looked, _ := d.Admin.HGet(c.ctx, d.Admin.Keys(c.ctx, "*}:state").Val()[0], "looked").Float64()
		return looked > float64(d.Admin.Time(c.ctx).Val().UnixMicro())-1e6
	})
	c.release("a")
	if job := testkit.Receive(t, "the call", done).Job; job.GetAttempts() != 1 || len(c.runs(1)) != 1 {
		t.Errorf("got %v after the runs %v", job, c.runs(1))
	}
}

func TestRolesWaitForARedisThatFailsAsTheyStart(t *testing.T) {
	c := newCluster(t)
	config := "FNFLEET_CONFIG=" + c.write("echo.yaml", header("echo")+"  protocol: stdio\n  command: [cat]\n")
	start := func(role string, settings ...string) *node {
		flaky := c.failFirstTries("$9\r\nsubscribe", "catalog:version")
		return launch(t, slices.Concat(c.env, settings, []string{flaky}), role)
	}
	const wait = "FNFLEET_REDIS_WAIT=1m"
	roles, impatient := []*node{start("dispatcher", wait, config), start("worker", wait), start("scheduler", wait)}, start("worker")
	for _, n := range roles {
		if !strings.Contains(n.awaitReady(t).log(), "waiting for Redis") {
			t.Errorf("the %s does not say that it waited", n.Args[1])
		}
	}
	// The proxy would fail every try to record the function's first revision, as each has its own time. So another dispatcher does that.
	c.fleet = dial(t, c.add("dispatcher"))
	c.equal("the output", string(c.call("echo", "hello").Output), "hello")
	fleet := dial(t, roles[0])
	testkit.Eventually(t, "the dispatcher that waited runs a job", func() bool {
		_, err := fleet.Run(c.ctx, "echo", nil)
		return err == nil
	})
	testkit.Eventually(t, "a role with no --redis-wait exits", impatient.Exited)
}
