//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// nodeScripted is a function act(name) that prints, notes its run in the file "runs", and does what its name begins with.
// Unless that ends it, it waits to be released, as [blockUntilReleased] does.
const nodeScripted = `
const fs = require("fs"), dir = process.env.DIR;
const released = name => fs.existsSync(dir + "/release-" + name);
async function act(name) {
  console.log("out " + name);
  console.error("err " + name);
  fs.appendFileSync(dir + "/runs", [name, process.env.FNFLEET_POD, process.pid].join(" ") + "\n");
  const [verb] = name.split("-"), began = Date.now(), used = process.cpuUsage();
  if (verb === "busy") while (Date.now() - began < 700);
  if (verb === "compute") for (let now; now = process.cpuUsage(used), now.user + now.system < 300e3;);
  if (["quick", "busy", "compute"].includes(verb)) return name;
  while (!released(name) && !released("all")) await new Promise(wake => setTimeout(wake, 10));
  if (verb === "exit") process.exit(3);
  if (verb === "spin") for (;;);
  return name;
}
`

const pythonScripted = `
import os, sys, time
def main(event, context):
    name, folder = event["extensions"]["request"].path[1:], os.environ["DIR"]
    print("out", name)
    print("err", name, file=sys.stderr)
    with open(folder + "/runs", "a") as runs:
        runs.write(f"{name} {os.environ['FNFLEET_POD']} {os.getpid()}\n")
    while not (name.startswith("quick") or os.path.exists(f"{folder}/release-{name}") or os.path.exists(folder + "/release-all")):
        time.sleep(0.01)
    if name.startswith("exit"):
        os._exit(3)
    return name
`

// defineScripted defines a function whose calls do what their paths say, with a folder of its own. kind is a runtime, or
// "server" for an HTTP server that the fleet knows nothing of.
func (c *cluster) defineScripted(name, kind string, fields ...string) {
	c.t.Helper()
	c.dir = c.t.TempDir()
	env := fmt.Sprintf("env: [{name: DIR, value: %q}]", c.dir)
	switch kind {
	case "nodejs":
		c.apply(sourceManifest(name, kind, inline(files{"handler.js": nodeScripted + `exports.main = event => act(event.extensions.request.path.slice(1))`}), append(fields, env)...))
	case "python":
		c.apply(sourceManifest(name, kind, inline(files{"handler.py": pythonScripted}), append(fields, env)...))
	default:
		server := nodeScripted + `require("http").createServer(async (req, res) => res.end(await act(req.url.slice(1)))).listen(process.env.PORT, "127.0.0.1")`
		c.define(name, "exec node "+c.write("server.cjs", server), append(fields, "protocol: http")...)
	}
}

func (c *cluster) act(function, name string, opts ...client.JobOption) string {
	c.t.Helper()
	return c.submit(function, "", append(opts, client.WithRequest(http.MethodGet, "/"+name, nil))...)
}

// actMany submits n jobs named VERB-NUMBER, and returns their ids by name.
func (c *cluster) actMany(function, verb string, n int, opts ...client.JobOption) map[string]string {
	ids := map[string]string{}
	for i := range n {
		name := fmt.Sprint(verb, "-", i)
		ids[name] = c.act(function, name, opts...)
	}
	return ids
}

func (c *cluster) loggedItself(job *fnfleetv1.Job, name string) {
	c.t.Helper()
	if want := fmt.Sprintf("out %s\nerr %[1]s\n", name); string(job.GetLog()) != want {
		c.t.Errorf("the log is %q, want %q", job.GetLog(), want)
	}
}

// allSucceed requires that each job answers with its name, has its own log and no other's, and took at most so many attempts.
func (c *cluster) allSucceed(ids map[string]string, attempts int32) {
	c.t.Helper()
	for name, id := range ids {
		result := c.ends(id, succeeded, "")
		if c.loggedItself(result.Job, name); string(result.Output) != name || result.Job.GetAttempts() > attempts {
			c.t.Errorf("%s answered %q in %v", name, result.Output, result.Job)
		}
	}
}

func (c *cluster) runOf(name string, among int) run {
	runs := c.runs(among)
	return runs[slices.IndexFunc(runs, func(r run) bool { return r.input == name })]
}

func TestACallHasAProcessToItself(t *testing.T) {
	c := newCluster(t).startSized(1, 2, 1, "FNFLEET_GENERIC_PODS=0")

	for _, runtime := range []string{"nodejs", "python"} {
		c.part(runtime+": one of eleven exits", func(c *cluster) {
			pods := c.path("pods/default")
			c.defineScripted(runtime, runtime)
			faulty, others := c.act(runtime, "exit"), c.actMany(runtime, "wait", 10)
			pod := c.runOf("exit", 11).pod
			c.release("exit")
			job := c.ends(faulty, failed, fnfleetv1.ReasonFunctionFailed).Job
			if c.loggedItself(job, "exit"); job.GetExitCode() != 3 || job.GetAttempts() != 1 {
				c.t.Errorf("the job that exited is %v", job)
			}
			c.release("all")
			c.allSucceed(others, 1)
			c.expect("GET /fn/"+runtime+"/exit", "", http.StatusBadGateway, "exited with code 3")
			if now := c.awaitPods(runtime, 1); now[0] != pod || len(c.runs(12)) != 12 {
				c.t.Errorf("pod %s became %v, after the runs %v", pod, now, c.runs(12))
			}
			c.mentions(string(testkit.Must(os.ReadFile(filepath.Join(pods, pod, "server.log")))), "out wait-0", "err exit")
		})
	}

	c.part("a process is kept for the next call", func(c *cluster) {
		c.defineScripted("reused", "nodejs")
		c.answers("reused/quick-1", "quick-1")
		c.allSucceed(c.actMany("reused", "quick", 1), 1)
		if runs := c.runs(2); runs[0].pid != runs[1].pid {
			c.t.Errorf("the runs were %v", runs)
		}
	})

	c.part("calls that compute do not spend each other's time", func(c *cluster) {
		c.defineScripted("computes", "nodejs")
		c.allSucceed(c.actMany("computes", "busy", 16, client.WithTimeout(3*time.Second)), 1)
		c.allSucceed(c.actMany("computes", "compute", 16, client.WithTimeout(1500*time.Millisecond)), 1)
	})

	c.part("a cancellation and a timeout end only their own calls", func(c *cluster) {
		c.defineScripted("stopped", "nodejs")
		long, left := c.actMany("stopped", "wait", 1), c.act("stopped", "left")
		pid := c.runOf("left", 2).pid
		testkit.Must(c.fleet.Cancel(c.ctx, left))
		c.loggedItself(c.job(left), "left")
		c.awaitDeath(pid)

		c.release("spin")
		c.loggedItself(c.ends(c.act("stopped", "spin", client.WithTimeout(500*time.Millisecond)), failed, fnfleetv1.ReasonTimeout).Job, "spin")
		c.awaitDeath(c.runOf("spin", 3).pid)
		c.release("all")
		c.allSucceed(long, 1)
		if pods := c.awaitPods("stopped", 1); pods[0] != c.runs(3)[0].pod {
			c.t.Errorf("the pod was replaced by %v", pods)
		}
	})

	c.part("a handler that loads only once in a pod gets more pods", func(c *cluster) {
		c.dir = c.t.TempDir()
		handler := nodeScripted + `fs.mkdirSync(dir + "/lock-" + process.env.FNFLEET_POD); exports.main = event => act(event.extensions.request.path.slice(1))`
		c.apply(sourceManifest("locked", "nodejs", inline(files{"handler.js": handler}), fmt.Sprintf("env: [{name: DIR, value: %q}]", c.dir)))
		jobs := c.actMany("locked", "wait", 2)
		c.runs(2)
		c.release("all")
		c.allSucceed(jobs, 1)
	})
}

func TestASharedServerFailsOnlyTheJobThatAlsoFailsAlone(t *testing.T) {
	c := newCluster(t).startSized(1, 2, 1, "FNFLEET_GENERIC_PODS=0")

	for name, kind := range map[string]string{"shared": "nodejs", "foreign": "server"} {
		c.part(name+": a crash", func(c *cluster) {
			c.defineScripted(name, kind, "sharedProcess: true")
			faulty, others := c.act(name, "exit"), c.actMany(name, "wait", 4)
			if runs := c.runs(5); slices.ContainsFunc(runs, func(r run) bool { return r.pid != runs[0].pid }) {
				c.t.Fatalf("the calls did not share a process: %v", runs)
			}
			c.release("exit")
			c.runs(6)
			c.release("all")
			c.loggedItself(c.ends(faulty, failed, fnfleetv1.ReasonPodLost).Job, "exit")
			c.allSucceed(others, 2)
		})

		c.part(name+": a call that blocks the server", func(c *cluster) {
			name := name + "-blocked"
			c.defineScripted(name, kind, "sharedProcess: true", "timeout: 2s")
			c.answers(name+"/quick", "quick")
			faulty, others := c.act(name, "spin"), c.actMany(name, "wait", 2)
			c.runs(4)
			c.release("spin")
			c.runs(5)
			c.release("all")
			c.loggedItself(c.ends(faulty, failed, fnfleetv1.ReasonTimeout).Job, "spin")
			c.allSucceed(others, 2)
		})
	}

	c.part("calls that wait in vain in an idle server are not run again", func(c *cluster) {
		c.defineScripted("idle", "server")
		c.answers("idle/quick", "quick")
		for _, id := range c.actMany("idle", "wait", 2, client.WithTimeout(2*time.Second)) {
			if job := c.ends(id, failed, fnfleetv1.ReasonTimeout).Job; job.GetAttempts() != 1 {
				c.t.Errorf("got %v", job)
			}
		}
	})

	c.part("with one attempt, no job runs twice or fails for another", func(c *cluster) {
		c.defineScripted("once", "server", "maxAttempts: 1")
		c.answers("once/quick", "quick")
		faulty, others := c.act("once", "exit"), c.actMany("once", "wait", 2)
		c.runs(4)
		c.release("exit")
		c.ends(faulty, failed, fnfleetv1.ReasonPodLost)
		c.release("all")
		if c.allSucceed(others, 1); len(c.runs(4)) != 4 {
			c.t.Errorf("the runs were %v", c.runs(4))
		}
	})

	for _, runtime := range []string{"nodejs", "python"} {
		c.part(runtime+": each call has its own log, also when it is cancelled", func(c *cluster) {
			c.defineScripted(runtime, runtime, "sharedProcess: true")
			left, others := c.act(runtime, "left"), c.actMany(runtime, "wait", 3)
			c.runs(4)
			testkit.Must(c.fleet.Cancel(c.ctx, left))
			testkit.Eventually(c.t, "the cancelled job has its log", func() bool { return len(c.job(left).GetLog()) > 0 })
			c.loggedItself(c.job(left), "left")
			c.release("all")
			c.allSucceed(others, 1)
		})
	}
}

func TestACrashOfAGRPCServerFailsOnlyItsOwnJob(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1)
	c.compose("frail", "", "maxAttempts: 2", "pods: {max: 1}")
	held, await := c.blockingInput("frail")
	others := []string{c.submit("frail", encoded(held)), c.submit("frail", encoded(held))}
	await(2)
	faulty := c.submit("frail", encoded(input{"exit": 7}))
	testkit.Eventually(t, "the server has crashed", func() bool {
		return len(c.job(others[0]).GetHistory())+len(c.job(others[1]).GetHistory()) > 2
	})
	c.write("frail", "")
	c.ends(faulty, failed, fnfleetv1.ReasonPodLost)
	for _, id := range others {
		c.ends(id, succeeded, "")
	}
}

func TestAProgramKeepsItsLogWhenItsJobIsEnded(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1)
	c.define("talks", "echo so far >&2; "+blockUntilReleased)
	left := c.submit("talks", "left")
	c.runs(1)
	testkit.Must(c.fleet.Cancel(c.ctx, left))
	late := c.submit("talks", "late", client.WithDeadline(2*time.Second))
	for _, job := range []*fnfleetv1.Job{c.ends(late, failed, fnfleetv1.ReasonDeadlineExceeded).Job, c.job(left)} {
		if string(job.GetLog()) != "so far\n" {
			t.Errorf("the log is missing from %v", job)
		}
	}
}
