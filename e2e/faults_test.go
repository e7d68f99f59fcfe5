//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// callBlocked calls the function "gated" in the background. It returns where the result arrives, or nil if the call fails.
func (c *cluster) callBlocked(input string) <-chan *client.Result {
	done := make(chan *client.Result, 1)
	go func() {
		result, err := c.fleet.Run(c.ctx, "gated", []byte(input))
		if err != nil && c.ctx.Err() == nil {
			c.t.Errorf("call %s: %v", input, err)
		}
		done <- result
	}()
	return done
}

func (c *cluster) killAgent(start int) {
	c.t.Helper()
	pid := testkit.Lines(c.t, c.path("starts"), start+1)[start]
	testkit.Check(c.t, syscall.Kill(testkit.Must(strconv.Atoi(pid)), syscall.SIGKILL))
	c.awaitDeath(pid)
}

func TestAKilledWorkersCallerGetsItsAnswer(t *testing.T) {
	c := newCluster(t).startSized(2, 1, 2)
	c.define("gated", blockUntilReleased, "pods: {max: 1, concurrency: 1}")
	done := c.callBlocked("a")
	c.runs(1)

	c.workers[0].Stop(syscall.SIGKILL)
	c.add("worker")
	c.release("a")
	if result := testkit.Receive(t, "the call", done); result != nil {
		c.ranOnce(map[string]string{"a": result.Job.GetId()})
	}
	c.noTaskIsUnfinished()
}

func (c *cluster) noTaskIsUnfinished() {
	c.t.Helper()
	for _, kind := range []string{"pending", "active", "lease"} {
		if left := c.redis.Keys(c.ctx, "asynq:{default.[0-9a-f]*}:"+kind).Val(); len(left) > 0 {
			c.t.Errorf("tasks are left in %v", left)
		}
	}
}

func TestAWorkerKilledAsItWaitsAtTheQueueStrandsNoJob(t *testing.T) {
	c := newCluster(t).startSized(2, 1, 2, "FNFLEET_POLL_INTERVAL=0")
	c.define("echo", "cat", "maxAttempts: 1")
	c.call("echo", "")
	c.add("worker")
	testkit.Check(t, c.workers[0].Cmd.Process.Signal(syscall.SIGKILL))
	testkit.Eventually(t, "Redis has dropped the dead worker", func() bool {
		return c.workers[0].Exited() && c.redis.InfoMap(c.ctx, "clients").Item("Clients", "blocked_clients") == "0"
	})
	c.call("echo", "")
}

func TestADeadPodIsEvictedBeforeTheRetry(t *testing.T) {
	c := newCluster(t)
	c.startSized(2, 3, 0, c.wrapAgent(""))
	c.define("gated", blockUntilReleased, "maxAttempts: 2", "pods: {max: 1}")

	id := c.submit("gated", "a")
	first := c.runs(1)[0]
	c.killAgent(0)
	if second := c.runs(2)[1]; second.pod == first.pod {
		t.Error("the retry went to the dead pod")
	}
	c.awaitDeath(first.pid)
	c.killAgent(1)
	c.mentions(c.ends(id, failed, fnfleetv1.ReasonPodLost).Job.GetError().GetMessage(), "attempt 2 of 2")

	// A pod that died while it was idle ran nothing, and costs no attempt.
	c.release("all")
	c.call("gated", "b")
	c.killAgent(2)
	if n := c.call("gated", "c").Job.GetAttempts(); n != 1 {
		t.Errorf("the call took %d attempts", n)
	}
}

func TestAWorkerDrainsOnSIGTERM(t *testing.T) {
	c := newCluster(t).startSized(2, 1, 2, "FNFLEET_DRAIN_TIMEOUT=3s")
	c.define("gated", blockUntilReleased, "maxAttempts: 1", "pods: {max: 1, concurrency: 3}")
	short, long := c.submit("gated", "short"), c.submit("gated", "long")
	c.runs(2)

	worker := c.workers[0]
	testkit.Check(t, worker.Cmd.Process.Signal(syscall.SIGTERM))
	testkit.Eventually(t, "the worker says that it drains", func() bool {
		return c.request(worker, "GET /readyz", "").status == http.StatusServiceUnavailable
	})
	c.release("short")
	c.ends(short, succeeded, "")
	late := c.submit("gated", "late")
	testkit.Eventually(t, "the worker exits", worker.Exited)
	if code := worker.ProcessState.ExitCode(); code != 0 || len(c.runs(2)) != 2 {
		t.Errorf("exit code %d after the runs %v; want 0, and no new run", code, c.runs(2))
	}
	if job := c.job(long); job.GetState() != running || !testkit.Alive(c.runOf("long", 2).pid) {
		t.Errorf("the long job was not left to run: %v", job)
	}

	c.release("all")
	c.add("worker")
	c.ranOnce(map[string]string{"short": short, "long": long, "late": late})
}

func TestADispatcherDrainsOnSIGTERM(t *testing.T) {
	c := newCluster(t).start()
	c.define("gated", blockUntilReleased)
	async := c.submit("gated", "async")
	done := c.callBlocked("sync")
	c.runs(2)

	dispatcher := c.dispatchers[0]
	testkit.Check(t, dispatcher.Cmd.Process.Signal(syscall.SIGTERM))
	testkit.Eventually(t, "it takes no more calls", func() bool {
		_, err := c.fleet.Get(c.ctx, async)
		return err != nil
	})
	c.release("all")
	testkit.Receive(t, "the call", done)
	testkit.Eventually(t, "it exits", dispatcher.Exited)
	c.ends(async, succeeded, "")
}

func TestJobsSurviveCutConnections(t *testing.T) {
	c := newCluster(t).start()
	c.define("echo", "cat")
	var batch fnfleetv1.BatchSubmitRequest
	for i := range 200 {
		batch.Specs = append(batch.Specs, client.Spec("echo", fmt.Append(nil, i)))
	}
	for i, item := range testkit.Must(c.fleet.API().BatchSubmit(c.ctx, &batch)).GetItems() {
		if i%20 == 0 {
			c.redis.ScriptFlush(c.ctx)
			c.redis.ClientKillByFilter(c.ctx, "TYPE", "normal")
			c.redis.ClientKillByFilter(c.ctx, "TYPE", "pubsub")
		}
		if got := string(c.ends(item.GetJob().GetId(), succeeded, "").Output); got != fmt.Sprint(i) {
			t.Errorf("job %d printed %q", i, got)
		}
	}
}

func TestEveryJobEndsWhenRedisRefusesTheirOutcomes(t *testing.T) {
	c := newCluster(t).startSized(1, 2, 1)
	c.define("gated", blockUntilReleased, "pods: {max: 2, concurrency: 4}")
	var ids []string
	for i := range 8 {
		ids = append(ids, c.submit("gated", fmt.Sprint(i)))
	}
	c.runs(8)

	testkit.Check(t, c.redis.ConfigSet(c.ctx, "min-replicas-to-write", "1").Err())
	c.release("all")
	testkit.Eventually(t, "every outcome has been refused", func() bool {
		return strings.Count(c.workers[0].log()+c.workers[1].log(), "cannot store an outcome yet") == 8
	})
	testkit.Check(t, c.redis.ConfigSet(c.ctx, "min-replicas-to-write", "0").Err())
	for i, id := range ids {
		if got := string(c.ends(id, succeeded, "").Output); got != fmt.Sprint(i) {
			t.Errorf("job %d printed %q", i, got)
		}
	}
	if c.noTaskIsUnfinished(); len(c.runs(8)) != 8 {
		t.Errorf("the runs were %v", c.runs(8))
	}
}

// A server hangs up at the third ping that comes too soon, so the healthy call lasts for more than three.
func TestASilentPodIsEvictedAndAQuietOneIsNot(t *testing.T) {
	c := newCluster(t)
	c.startSized(1, 1, 1, c.wrapAgent(""))
	c.define("quiet", blockUntilReleased, "maxAttempts: 1", "timeout: 10m")
	c.define("silent", blockUntilReleased, "pods: {max: 1}", "timeout: 10m", "maxAttempts: 4")
	quiet := c.submit("quiet", "a")
	c.runs(1)
	silent := c.submit("silent", "b")

	for i := 1; i <= 3; i++ {
		run := c.runs(i + 1)[i]
		testkit.Check(t, syscall.Kill(testkit.Must(strconv.Atoi(testkit.Lines(t, c.path("starts"), i+1)[i])), syscall.SIGSTOP))
		if next := c.runs(i + 2)[i+1]; next.pod == run.pod {
			t.Fatalf("the job went to the silent pod %s again", run.pod)
		}
		c.awaitDeath(run.pid)
	}
	c.release("all")
	c.ends(silent, succeeded, "")
	c.ends(quiet, succeeded, "")
}
