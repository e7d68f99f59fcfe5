//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestAStartOutlivesTheCallThatCausedIt(t *testing.T) {
	c := newCluster(t)
	// The start outlasts a reservation's lifetime, so it also shows that the reservation is renewed.
	c.start(c.wrapAgent("sleep 3; until [ -e $DIR/release-pod ]; do sleep 0.02; done"), "FNFLEET_LEASE_TTL=2s")
	c.define("echo", "cat")

	ctx, cancel := context.WithTimeout(c.ctx, time.Second)
	defer cancel()
	_, err := c.fleet.Run(ctx, "echo", nil)
	c.refused(err, codes.DeadlineExceeded)
	starting := c.pods("echo")
	if len(starting) != 1 || starting[0].GetState() != fnfleetv1.PodState_POD_STATE_STARTING {
		t.Fatalf("after the deadline the pods are %v, want one starting", starting)
	}
	c.ends(c.jobs(client.Filter{})[0].GetId(), cancelled, fnfleetv1.ReasonCancelled)

	c.release("pod")
	if pod := c.call("echo", "").Job.GetPod(); pod != starting[0].GetName() {
		t.Errorf("the next call ran on %s, want %s", pod, starting[0].GetName())
	}
}

func TestFiftyColdCallsMakeOnePod(t *testing.T) {
	c := newCluster(t)
	c.start(c.wrapAgent(""))
	c.define("echo", "cat", "pods: {max: 1}")

	var calls sync.WaitGroup
	for i := range 50 {
		calls.Go(func() {
			result, err := []*client.Client{c.fleet, c.other}[i%2].Run(c.ctx, "echo", fmt.Append(nil, i))
			if err != nil || string(result.Output) != fmt.Sprint(i) {
				t.Errorf("call %d: %v, %v", i, result, err)
			}
		})
	}
	calls.Wait()
	if starts := testkit.Lines(t, c.path("starts"), 1); len(starts) != 1 {
		t.Errorf("%d pods were created, want 1", len(starts))
	}
}

func TestNoCallWaitsWhileAPodIdles(t *testing.T) {
	c := newCluster(t).startSized(2, 2, 2)
	c.define("gated", blockUntilReleased, "pods: {min: 3, max: 3, concurrency: 1}")
	pods := c.awaitPods("gated", 3)

	for _, input := range []string{"a", "b", "c"} {
		c.submit("gated", input)
	}
	runs := c.runs(3)
	if used := slices.Sorted(slices.Values([]string{runs[0].pod, runs[1].pod, runs[2].pod})); !slices.Equal(used, pods) {
		t.Errorf("the calls ran on %v, want one on each of %v", used, pods)
	}

	// A fourth goes to whichever pod frees first.
	c.submit("gated", "d")
	c.release(runs[1].input)
	if got := c.runs(4)[3].pod; got != runs[1].pod {
		t.Errorf("the waiting call ran on %s, want %s", got, runs[1].pod)
	}
}

func TestPodsFollowTheLoadBetweenMinimumAndMaximum(t *testing.T) {
	c := newCluster(t)
	c.start(c.wrapAgent(""))
	c.define("gated", blockUntilReleased, "pods: {min: 2, max: 4, concurrency: 1, idleTimeout: 300ms}")
	c.awaitPods("gated", 2)

	var ids []string
	for i := range 10 {
		ids = append(ids, c.submit("gated", fmt.Sprint(i)))
	}
	c.awaitPods("gated", 4)
	c.release("all")
	for _, id := range ids {
		c.ends(id, succeeded, "")
	}
	c.awaitPods("gated", 2)
	if starts, left := len(testkit.Lines(t, c.path("starts"), 4)), len(c.backendPods()); starts != 4 || left != 2 {
		t.Errorf("%d pods were created and %d are left, want 4 and 2", starts, left)
	}
}

func TestLoweringTheMaximumSparesTheBusyPod(t *testing.T) {
	c := newCluster(t).start()
	c.define("gated", blockUntilReleased, "pods: {min: 3, max: 3}")
	c.awaitPods("gated", 3)
	id := c.submit("gated", "long")
	busy := c.runs(1)[0].pod

	c.define("gated", blockUntilReleased, "pods: {max: 1}")
	if left := c.awaitPods("gated", 1)[0]; left != busy {
		t.Errorf("pod %s is left, want the busy %s", left, busy)
	}
	c.release("long")
	if n := c.ends(id, succeeded, "").Job.GetAttempts(); n != 1 || len(c.runs(1)) != 1 {
		t.Errorf("the long call was disturbed: %d attempts", n)
	}
}

func TestAJobThatMeetsTheCollectionOfTheLastPodSucceeds(t *testing.T) {
	c := newCluster(t)
	// This agent lingers when it is told to stop, which holds the moment of collection open.
	c.start("FNFLEET_AGENT=" + c.write("agent", "#!/bin/sh\ntrap '' TERM\n"+bin("fnfleet-agent")+" \"$@\"\nsleep 1\n"))
	c.define("echo", "cat", "maxAttempts: 1", "pods: {max: 1, idleTimeout: 0s}")

	last := c.call("echo", "").Job.GetPod()
	for range 3 {
		testkit.Eventually(t, "the pod is being collected", func() bool {
			pods := c.pods("echo")
			return len(pods) == 0 || pods[0].GetState() == fnfleetv1.PodState_POD_STATE_DRAINING
		})
		next := c.call("echo", "").Job.GetPod()
		if next == last {
			t.Fatal("the job ran on a pod that was being collected")
		}
		last = next
	}
}

func TestAPodIsReplacedAfterItsMostCalls(t *testing.T) {
	// With no scheduler, the workers must do it all.
	c := newCluster(t).startSized(2, 3, 0)
	c.define("echo", "cat", "pods: {max: 1, maxCalls: 10}")
	calls := map[string]int{}
	for range 35 {
		calls[c.call("echo", "").Job.GetPod()]++
	}
	if len(calls) != 4 || len(c.backendPods()) != 1 {
		t.Errorf("calls by pod are %v, and %d pods are left; want 4 pods in turn", calls, len(c.backendPods()))
	}
}

func TestPodsBurstAtTheMaximum(t *testing.T) {
	c := newCluster(t).start()
	c.define("gated", blockUntilReleased, "pods: {max: 2, concurrency: 1, burst: 3}")
	for i := range 7 {
		c.submit("gated", fmt.Sprint(i))
	}
	c.runs(6)
	if pods, waiting := len(c.pods("gated")), len(c.jobs(client.Filter{State: queued})); pods != 2 || waiting != 1 {
		t.Errorf("there are %d pods and %d waiting jobs, want 2 and 1", pods, waiting)
	}
}

func TestASlowPoolHoldsUpNoOther(t *testing.T) {
	c := newCluster(t).start("FNFLEET_CONCURRENCY=1")
	c.define("gated", blockUntilReleased, "pods: {max: 1, concurrency: 10}")
	c.define("echo", "cat")
	for i := range 20 {
		c.submit("gated", fmt.Sprint(i))
	}
	c.runs(3)
	c.call("echo", "")
	if n := len(c.jobs(client.Filter{State: running})); n != 3 {
		t.Errorf("%d jobs run, want one on each worker", n)
	}
}

func TestASupersededPoolFinishesItsJobsAndRetires(t *testing.T) {
	c := newCluster(t).start("FNFLEET_RESULT_TTL=3s")
	c.define("fn", blockUntilReleased, "pods: {min: 1, max: 1, concurrency: 1}")
	old := []string{c.submit("fn", "a"), c.submit("fn", "b")}
	c.runs(1)

	c.define("fn", "echo new", "pods: {max: 3}")
	if got := string(c.call("fn", "").Output); got != "new\n" {
		t.Errorf("a new job printed %q", got)
	}
	testkit.Must(c.fleet.API().DeleteFunction(c.ctx, &fnfleetv1.DeleteFunctionRequest{Name: "fn"}))
	c.release("all")
	for i, id := range old {
		if got := string(c.ends(id, succeeded, "").Output); got != "ab"[i:i+1] {
			t.Errorf("an accepted job printed %q", got)
		}
	}

	testkit.Eventually(t, "nothing of the pools is left", func() bool {
		lasting := slices.DeleteFunc(c.redis.Keys(c.ctx, "*{default.[0-9a-f]*").Val(), func(key string) bool { return c.redis.TTL(c.ctx, key).Val() > 0 })
		return len(lasting) == 0 && len(c.backendPods()) == 0 && c.redis.Exists(c.ctx, "fnfleet:{default}:index").Val() == 0
	})
	_, err := c.fleet.Get(c.ctx, old[0])
	c.refused(err, codes.NotFound, "expired", "--result-ttl")
}

func TestAFailedStartIsReported(t *testing.T) {
	c := newCluster(t)
	c.start(c.wrapAgent("[ -e $DIR/release-pod ] || { echo no room on this host >&2; exit 1; }"))
	c.define("echo", "cat")

	asyncJob := c.submit("echo", "kept")
	resp := testkit.Must(c.fleet.API().Run(c.ctx, &fnfleetv1.RunRequest{Spec: client.Spec("echo", nil)}))
	for job, state := range map[*fnfleetv1.Job]fnfleetv1.JobState{resp.GetJob(): failed, c.job(asyncJob): queued} {
		if job.GetState() != state || job.GetError().GetReason() != fnfleetv1.ReasonPodStartFailed {
			t.Errorf("want a %s job that shows the failed start, got %v", state, job)
		}
		c.mentions(job.GetError().GetMessage(), "no room on this host")
	}
	c.mentions(c.cli("", "status").stdout, "echo", "no room on this host")

	c.release("pod")
	if n := c.ends(asyncJob, succeeded, "").Job.GetAttempts(); n != 1 {
		t.Errorf("failed starts cost the job attempts: it has %d", n)
	}

	c.apply(header("missing") + "  command: [no-such-program]")
	c.mentions(c.ends(c.submit("missing", ""), failed, fnfleetv1.ReasonInvalidCommand).Job.GetError().GetMessage(), "no-such-program", "spec.command")
	testkit.Eventually(t, "the failed pods are gone", func() bool { return len(c.backendPods()) == len(c.pods("echo")) })
}

func TestTheFleetHasAPodLimit(t *testing.T) {
	c := newCluster(t).start("FNFLEET_MAX_PODS=1")
	c.define("first", "cat")
	c.define("second", "cat")
	c.call("first", "")
	_, err := c.fleet.Run(c.ctx, "second", nil)
	c.mentions(fmt.Sprint(err), "limit of 1 pods", "--max-pods")
}

func TestPodsAreAdoptedAfterRedisIsEmptied(t *testing.T) {
	c := newCluster(t)
	c.start("FNFLEET_CONFIG="+c.write("functions.yaml", c.manifest("kept", "cat")), "FNFLEET_TICK=500ms")
	c.define("forgotten", "cat")
	kept := c.call("kept", "").Job.GetPod()
	c.call("forgotten", "")

	// Another fleet shares the Redis and the host.
	notChildren := []string{"FNFLEET_FLEET=stranger", "FNFLEET_CONFIG=" + c.write("other.yaml", c.manifest("theirs", "cat"))}
	untrusted := dial(t, c.add("dispatcher", notChildren...))
	c.add("worker", notChildren...)
	theirs := testkit.Must(untrusted.Run(c.ctx, "theirs", nil)).Job.GetPod()

	for _, n := range slices.Concat(c.workers, c.schedulers) {
		n.Stop(syscall.SIGKILL)
	}
	for _, key := range c.redis.Keys(c.ctx, "*{default*").Val() {
		c.redis.Del(c.ctx, key)
	}
	c.add("worker")
	c.add("scheduler")

	if adopted := c.awaitPods("kept", 1)[0]; adopted != kept || c.call("kept", "").Job.GetPod() != kept {
		t.Errorf("the function has pod %s, want %s from before", adopted, kept)
	}
	testkit.Eventually(t, "the pod of no function is deleted", func() bool { return len(c.backendPods()) == 1 })
	if pod := testkit.Must(untrusted.Run(c.ctx, "theirs", nil)).Job.GetPod(); pod != theirs {
		t.Errorf("the other fleet lost its pod %s", theirs)
	}
}

func TestAVanishedPodIsReplacedUnasked(t *testing.T) {
	c := newCluster(t).start()
	c.define("echo", "cat", "pods: {min: 1, max: 1}")
	first := c.awaitPods("echo", 1)[0]
	testkit.Check(t, c.backend.Delete(c.ctx, first))
	testkit.Eventually(t, "another pod takes its place", func() bool { return c.awaitPods("echo", 1)[0] != first })
}
