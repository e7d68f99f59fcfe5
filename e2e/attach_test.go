//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// These tests show that a call belongs to its pod, and not to the worker that made it.

// defaultTick undoes the short tick of other tests.
const defaultTick = "FNFLEET_TICK=1s"

// logsAndBlocks is [blockUntilReleased] with a line of log.
const logsAndBlocks = "echo working >&2; " + blockUntilReleased

func (c *cluster) signal(n *node, signal syscall.Signal) {
	c.t.Helper()
	testkit.Check(c.t, n.Cmd.Process.Signal(signal))
}

// holder returns the worker that has a running job's call.
func (c *cluster) holder(id string) string {
	c.t.Helper()
	job := c.job(id)
	if job.GetState() != running {
		c.t.Fatalf("the job does not run: %v", job)
	}
	return job.GetHistory()[len(job.GetHistory())-1].GetWorker()
}

// passes applies a fault to the worker that has some jobs, by their inputs, and waits until another has them all.
func (c *cluster) passes(ids map[string]string, fault func()) {
	c.t.Helper()
	before := map[string]string{}
	for name, id := range ids {
		before[name] = c.holder(id)
	}
	fault()
	for name, id := range ids {
		testkit.Eventually(c.t, "another worker has "+name, func() bool { return c.holder(id) != before[name] })
	}
}

// ranOnce requires that jobs succeed with their inputs as their outputs, each in one attempt and one run.
func (c *cluster) ranOnce(ids map[string]string) {
	c.t.Helper()
	for name, id := range ids {
		if got := c.ends(id, succeeded, ""); string(got.Output) != name || got.Job.GetAttempts() != 1 || len(got.Job.GetHistory()) != 1 {
			c.t.Errorf("%s answered %q in %v", name, got.Output, got.Job)
		}
	}
	if runs := c.runs(len(ids)); len(runs) != len(ids) {
		c.t.Errorf("the runs were %v, want one of each job", runs)
	}
}

func TestACallOutlivesItsWorkers(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1, defaultTick, "FNFLEET_DRAIN_TIMEOUT=1s")
	const long = "timeout: 10m"
	c.defineScripted("handler", "nodejs", long)
	c.define("command", blockUntilReleased, long)
	c.define("once", blockUntilReleased, long, "maxAttempts: 1")
	ids := map[string]string{"handler": c.act("handler", "handler"), "command": c.submit("command", "command"), "once": c.submit("once", "once")}
	c.runs(len(ids))

	holder, other := c.workers[0], c.add("worker")
	for range 3 {
		c.passes(ids, func() { c.signal(holder, syscall.SIGSTOP) })
		c.signal(holder, syscall.SIGCONT)
		holder, other = other, holder
	}
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		c.passes(ids, func() { holder.Stop(signal) })
		holder, other = other, c.add("worker")
	}

	// The calls end while their worker is frozen, so it wakes to outcomes that are no longer its own.
	c.signal(holder, syscall.SIGSTOP)
	c.release("all")
	c.ranOnce(ids)
	ended := c.job(ids["once"]).GetFinishedAt().AsTime()
	c.signal(holder, syscall.SIGCONT)
	if code := holder.Stop(syscall.SIGTERM); code != 0 || !c.job(ids["once"]).GetFinishedAt().AsTime().Equal(ended) {
		t.Errorf("the thawed worker exited with %d, and left %v", code, c.job(ids["once"]))
	}
	c.ranOnce(ids)
	c.loggedItself(c.job(ids["handler"]), "handler")
}

func TestALoneWorkerAttachesAgainAfterALongFreeze(t *testing.T) {
	c := newCluster(t)
	c.startSized(1, 1, 1, defaultTick, c.wrapAgent(""))
	c.define("gated", blockUntilReleased, "timeout: 10m", "maxAttempts: 1", "pods: {max: 1}")
	ids := map[string]string{"early": c.submit("gated", "early"), "late": c.submit("gated", "late")}
	c.runs(len(ids))

	c.signal(c.workers[0], syscall.SIGSTOP)
	descriptors := "/proc/" + testkit.Lines(t, c.path("starts"), 1)[0] + "/fd/*"
	testkit.Eventually(t, "the agent has hung up, and only listens", func() bool {
		return len(slices.DeleteFunc(testkit.Must(filepath.Glob(descriptors)), func(path string) bool {
			target, _ := os.Readlink(path)
			return !strings.HasPrefix(target, "socket:")
		})) == 1
	})
	c.release("early")
	c.awaitDeath(c.runOf("early", len(ids)).pid)
	c.signal(c.workers[0], syscall.SIGCONT)
	c.ends(ids["early"], succeeded, "")
	c.release("late")
	c.ranOnce(ids)
}

func TestACallWithNoWorkerIsStillEnded(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1, defaultTick)
	c.define("unwanted", logsAndBlocks, "timeout: 10m")
	c.define("slow", logsAndBlocks, "timeout: 3s")
	unwanted := c.submit("unwanted", "unwanted")
	c.runs(1)
	slow := c.submit("slow", "slow")
	runs := c.runs(2)
	c.workers[0].Stop(syscall.SIGKILL)

	testkit.Must(c.fleet.Cancel(c.ctx, unwanted))
	c.awaitDeath(runs[1].pid) // its agent keeps the timeout
	c.add("worker")
	c.awaitDeath(runs[0].pid)
	c.ends(unwanted, cancelled, fnfleetv1.ReasonCancelled)
	c.ends(slow, failed, fnfleetv1.ReasonTimeout)
	for _, id := range []string{unwanted, slow} {
		testkit.Eventually(t, id+" has its log", func() bool { return string(c.job(id).GetLog()) == "working\n" })
	}
	if runs := c.runs(2); len(runs) != 2 {
		t.Errorf("the runs were %v, want one of each job", runs)
	}
}

func TestAPodThatDiesWithNoWorkerSpendsAnAttempt(t *testing.T) {
	c := newCluster(t)
	c.startSized(1, 1, 1, defaultTick, c.wrapAgent(""))
	c.define("gated", blockUntilReleased)
	c.define("once", blockUntilReleased, "maxAttempts: 1")
	again, once := c.submit("gated", "again"), c.submit("once", "once")
	first := c.runOf("again", 2)
	c.workers[0].Stop(syscall.SIGKILL)
	c.killAgent(0)
	c.killAgent(1)

	c.release("all")
	c.add("worker")
	c.ends(once, failed, fnfleetv1.ReasonPodLost)
	if job := c.ends(again, succeeded, "").Job; job.GetAttempts() != 2 || job.GetPod() == first.pod {
		t.Errorf("want a second attempt on another pod than %s, got %v", first.pod, job)
	}
}

func TestTearingDownAFleetSpendsNoAttempt(t *testing.T) {
	c := newCluster(t).startSized(1, 0, 0, "FNFLEET_DRAIN_TIMEOUT=100ms", "FNFLEET_TEAR_DOWN=true")
	c.define("gated", blockUntilReleased)
	c.define("gated", "exit 1")
	id := c.submit("gated", "a")
	c.succeeds("", "rollback", "gated") // so the job's pool runs another spec than its own
	for i, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		worker, scheduler := c.add("worker"), c.add("scheduler")
		pid := c.runs(i + 1)[i].pid
		worker.Stop(signal)
		testkit.Eventually(t, "Redis has dropped the worker", func() bool { return len(c.redis.PubSubChannels(c.ctx, "*:ready").Val()) == 0 })
		scheduler.Stop(syscall.SIGTERM)
		c.awaitDeath(pid)
		if job := c.job(id); job.GetState() != queued || job.GetAttempts() != 0 {
			t.Fatalf("after the signal %d to its worker, the job was not handed back: %v", signal, job)
		}
	}

	c.release("a")
	c.add("worker")
	c.ends(id, succeeded, "")
}

func TestAWorkerThatIsSilentForAMomentKeepsAFleetFromBeingTornDown(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1, "FNFLEET_TEAR_DOWN=true")
	c.define("where", "echo $FNFLEET_POD")
	pod := string(c.call("where", "").Output)
	c.signal(c.workers[0], syscall.SIGSTOP)
	testkit.Check(t, c.redis.ClientKillByFilter(c.ctx, "TYPE", "pubsub").Err())
	c.signal(c.schedulers[0], syscall.SIGTERM)
	testkit.Eventually(t, "the scheduler waits", func() bool { return strings.Contains(c.schedulers[0].log(), "a worker is silent") })
	c.signal(c.workers[0], syscall.SIGCONT)
	testkit.Eventually(t, "the scheduler has exited", c.schedulers[0].Exited)
	c.equal("the pod", string(c.call("where", "").Output), pod)
}

// A built-in runs in its worker, so no other can take it over. Its last attempt waits for the worker.
func TestABuiltInSurvivesThreeStallsOfItsWorker(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1, defaultTick)
	const busy = `apiVersion: config.kubernetes.io/v1
kind: ResourceList
items: []
functionConfig: {apiVersion: fn.kpt.dev/v1alpha1, kind: StarlarkRun, metadata: {name: busy}, source: "for i in range(10000000): pass"}
`
	id := c.submit("starlark", busy)
	hasLapsed := func() bool {
		record := c.redis.Keys(c.ctx, "asynq:*:t:"+id[strings.LastIndex(id, "-")+1:]).Val()[0]
		return c.job(id).GetState() != running || c.redis.HExists(c.ctx, record, "stalledUntil").Val()
	}
	for attempt := range int32(3) {
		testkit.Eventually(t, "the next attempt runs", func() bool {
			job := c.job(id)
			return job.GetState() == running && job.GetAttempts() == attempt+1
		})
		c.signal(c.workers[0], syscall.SIGSTOP)
		testkit.Eventually(t, "the lease has lapsed", hasLapsed)
		c.signal(c.workers[0], syscall.SIGCONT)
	}
	c.ends(id, succeeded, "")
}
