//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestAnImageThatNoWorkerHasSeenRuns(t *testing.T) {
	c := newCluster(t).start()
	for _, name := range []string{"first", "second"} {
		c.define(name, "printf "+name, "matches: [{image: example.com/fn/"+name+", versions: ^1}]")
		result, err := c.other.Run(c.ctx, "example.com/fn/"+name+":v1.2.0", nil)
		if err != nil || string(result.Output) != name {
			t.Errorf("%s: %v, %v", name, result, err)
		}
	}
}

func TestWakeUpsAloneStartJobs(t *testing.T) {
	c := newCluster(t).startSized(2, 3, 0, "FNFLEET_POLL_INTERVAL=0")
	c.define("echo", "cat", "pods: {max: 1, concurrency: 1}")
	ids := []string{c.submit("echo", ""), c.submit("echo", ""), c.submit("echo", "", client.WithDelay(300*time.Millisecond))}
	for _, id := range ids {
		if job := c.ends(id, succeeded, "").Job; job.GetStartedAt().AsTime().Before(job.GetNotBefore().AsTime()) {
			t.Errorf("a delayed job began early: %v", job)
		}
	}
	c.call("echo", "")
}

func TestThePollAloneStartsJobs(t *testing.T) {
	c := newCluster(t)
	lossy, dropped := c.loseNotifications()
	c.start(lossy, "FNFLEET_POLL_INTERVAL=100ms")
	c.define("gated", blockUntilReleased)
	watch := c.watch("")

	id := c.submit("gated", "cancelled")
	pid := c.runs(1)[0].pid
	testkit.Must(c.fleet.Cancel(c.ctx, id))
	c.awaitDeath(pid)
	c.release("all")
	watch(c.call("gated", "sync").Job.GetId(), succeeded)
	if dropped.Load() == 0 {
		t.Error("no notification was dropped")
	}
}

func TestCancellingIsFinal(t *testing.T) {
	c := newCluster(t).start()
	c.define("gated", "sleep 600 & echo $! >$DIR/child; "+blockUntilReleased, "pods: {max: 1, concurrency: 1}")
	runs := c.submit("gated", "running")
	pid := c.runs(1)[0].pid
	child := testkit.Lines(t, c.path("child"), 1)[0]
	ids := []string{c.submit("gated", "queued"), c.submit("gated", "delayed", client.WithDelay(2*time.Second)), runs}

	for _, id := range ids {
		if job := testkit.Must(c.other.Cancel(c.ctx, id)); job.GetState() != cancelled {
			t.Errorf("after a cancel, the job is %s", job.GetState())
		}
	}
	c.awaitDeath(pid)
	c.awaitDeath(child)

	// This job is due after the others would have been.
	c.release("all")
	c.ends(c.submit("gated", "last", client.WithDelay(2*time.Second)), succeeded, "")
	for _, id := range ids {
		c.ends(id, cancelled, fnfleetv1.ReasonCancelled)
	}
	if got := c.runs(2); len(got) != 2 || got[1].input != "last" {
		t.Errorf("a cancelled job ran: %v", got)
	}
}

func TestACallerThatLeavesCancelsItsJobUnlessItHasAKey(t *testing.T) {
	c := newCluster(t).start()
	c.define("gated", blockUntilReleased)
	ctx, leave := context.WithCancel(c.ctx)
	var calls sync.WaitGroup
	calls.Go(func() { _, _ = c.fleet.Run(ctx, "gated", []byte("plain")) })
	pid := c.runs(1)[0].pid
	calls.Go(func() { _, _ = c.fleet.Run(ctx, "gated", []byte("keyed"), client.WithIdempotencyKey("k")) })
	c.runs(2)
	leave()
	calls.Wait()

	c.awaitDeath(pid)
	c.release("all")
	result, err := c.other.Run(c.ctx, "gated", []byte("keyed"), client.WithIdempotencyKey("k"))
	if err != nil || string(result.Output) != "keyed" || len(c.runs(2)) != 2 || len(c.jobs(client.Filter{State: cancelled})) != 1 {
		t.Errorf("the repeat gave %v, %v after the runs %v", result, err, c.runs(2))
	}
}

func TestAnIdempotencyKeyNamesOneJob(t *testing.T) {
	c := newCluster(t).start()
	c.define("fn", blockUntilReleased)
	c.release("all")
	key := client.WithIdempotencyKey("{order} 7: ü")

	ids := make([]string, 20)
	var submits sync.WaitGroup
	for i := range ids {
		submits.Go(func() {
			ids[i] = testkit.Must([]*client.Client{c.fleet, c.other}[i%2].Submit(c.ctx, "fn", []byte("a"), key)).GetId()
		})
	}
	submits.Wait()
	c.ends(ids[0], succeeded, "")

	c.define("fn", "echo another program")
	ids = append(ids, c.submit("fn", "a", key))
	testkit.Must(c.fleet.API().DeleteFunction(c.ctx, &fnfleetv1.DeleteFunctionRequest{Name: "fn"}))
	ids = append(ids, c.submit("fn", "a", key))
	if distinct := slices.Compact(ids); len(distinct) != 1 || len(c.runs(1)) != 1 {
		t.Errorf("the key made the jobs %v and %d runs", distinct, len(c.runs(1)))
	}
	_, err := c.fleet.Submit(c.ctx, "fn", []byte("b"), key)
	c.refused(err, codes.AlreadyExists, ids[0])
}

func TestTimeoutsAndDeadlinesEndJobs(t *testing.T) {
	c := newCluster(t).start()
	c.define("gated", "echo so far >&2; "+blockUntilReleased, "pods: {min: 1, max: 1, concurrency: 1}")
	c.awaitPods("gated", 1)

	job := c.ends(c.submit("gated", "slow", client.WithTimeout(time.Second)), failed, fnfleetv1.ReasonTimeout).Job
	if job.GetAttempts() != 1 || string(job.GetLog()) != "so far\n" {
		t.Errorf("a timeout was retried, or lost its log: %v", job)
	}
	runs := c.submit("gated", "runs", client.WithDeadline(2*time.Second))
	pid := c.runs(2)[1].pid
	waits := c.submit("gated", "waits", client.WithDeadline(time.Millisecond))
	c.mentions(c.ends(waits, failed, fnfleetv1.ReasonDeadlineExceeded).Job.GetError().GetMessage(), "waited")
	c.mentions(c.ends(runs, failed, fnfleetv1.ReasonDeadlineExceeded).Job.GetError().GetMessage(), "ran")
	c.awaitDeath(pid)
}

var collection = regexp.MustCompile(`msg="task ran" task=collect slot=(\d+) result=(\w+)`)

func TestCollectionGoesOnOnceATick(t *testing.T) {
	c := newCluster(t).start("FNFLEET_LOG_LEVEL=debug")
	c.define("echo", "cat", "pods: {idleTimeout: 0s}")
	collects := func() {
		t.Helper()
		c.call("echo", "")
		testkit.Eventually(t, "the idle pod is collected", func() bool { return len(c.backendPods()) == 0 })
	}
	logs := func() string { return c.schedulers[0].log() + c.schedulers[1].log() }

	// A pool whose key has the wrong type makes each collection fail, and must not keep it from the others.
	const broken = "0000000000000000"
	c.redis.Set(c.ctx, "fnfleet:{default."+broken+"}:state", "not a hash", 0)
	c.redis.Do(c.ctx, "ZADD", "fnfleet:{default}:due", 0, broken)
	testkit.Eventually(t, "a collection fails", func() bool { return strings.Contains(logs(), `msg="task failed" task=collect`) })
	collects()
	c.redis.Del(c.ctx, "fnfleet:{default."+broken+"}:state")

	for i, scheduler := range c.schedulers {
		testkit.Eventually(t, fmt.Sprint("scheduler ", i, " has collected"), func() bool { return collection.MatchString(scheduler.log()) })
	}
	c.schedulers[0].Stop(syscall.SIGKILL)
	collects()

	seen := map[string]bool{}
	for _, match := range collection.FindAllStringSubmatch(logs(), -1) {
		if seen[match[1]] {
			t.Errorf("tick %s was collected twice", match[1])
		}
		seen[match[1]] = true
	}
}

func TestAFullQueueRefusesAndDropsNothing(t *testing.T) {
	c := newCluster(t).start()
	c.define("gated", blockUntilReleased, "maxQueued: 5", "pods: {max: 1, concurrency: 1}")
	c.define("echo", "cat")
	ids := []string{c.submit("gated", "first")}
	c.runs(1)

	var batch fnfleetv1.BatchSubmitRequest
	for i := range 6 {
		batch.Specs = append(batch.Specs, client.Spec("gated", fmt.Append(nil, i)))
	}
	items := testkit.Must(c.fleet.API().BatchSubmit(c.ctx, &batch)).GetItems()
	for _, item := range items[:5] {
		ids = append(ids, item.GetJob().GetId())
	}
	if code := codes.Code(items[5].GetRefusal().GetCode()); code != codes.ResourceExhausted {
		t.Errorf("the job over the limit got %s", code)
	}
	_, err := c.other.Run(c.ctx, "gated", nil)
	c.refused(err, codes.ResourceExhausted, "gated", "5 jobs", "maxQueued")
	c.call("echo", "")

	c.release("all")
	for _, id := range ids {
		c.ends(id, succeeded, "")
	}
	if got := fmt.Sprint(inputsOf(c.runs(6))); got != "[first 0 1 2 3 4]" {
		t.Errorf("the jobs ran as %s, want each once and in order", got)
	}
}

func inputsOf(runs []run) []string {
	var inputs []string
	for _, r := range runs {
		inputs = append(inputs, r.input)
	}
	return inputs
}

const failingKRM = `cat >/dev/null; echo ran >>$DIR/ran; echo "replicas must be positive" >&2
echo '{"apiVersion":"config.kubernetes.io/v1","kind":"ResourceList","items":[],
"results":[{"severity":"error","message":"bad replicas","file":{"path":"app.yaml"}}]}'; exit 1`

func TestAFunctionsFailureIsFinalAndExplained(t *testing.T) {
	c := newCluster(t).start()
	c.define("validate", failingKRM, "protocol: krm")

	result := c.ends(c.submit("validate", ""), failed, fnfleetv1.ReasonFunctionFailed)
	job := result.Job
	if job.GetExitCode() != 1 || string(job.GetLog()) != "replicas must be positive\n" || len(job.GetResults()) != 1 ||
		job.GetResults()[0].GetMessage() != "bad replicas" || !bytes.Contains(result.Output, []byte("ResourceList")) {
		t.Errorf("the caller misses something: %v, output %q", job, result.Output)
	}
	if runs := len(testkit.Lines(t, c.path("ran"), 1)); runs != 1 || job.GetAttempts() != 1 {
		t.Errorf("it was retried: %d runs, %d attempts", runs, job.GetAttempts())
	}
}

func TestAMisbehavingFunctionFailsAlone(t *testing.T) {
	c := newCluster(t).start()
	c.define("krm", `case $(cat) in
		garbage) head -c 999 /dev/urandom;; silent) ;; flood) yes;; crash) kill -SEGV $$;;
		noisy) head -c 50000000 /dev/zero >&2; exit 3;;
		*) echo '{"apiVersion":"config.kubernetes.io/v1","kind":"ResourceList","items":[]}';; esac`, "protocol: krm", "pods: {max: 1}")
	pod := c.call("krm", "").Job.GetPod()

	for _, tc := range []struct{ input, reason, word string }{
		{"garbage", fnfleetv1.ReasonInvalidOutput, "not a ResourceList"},
		{"silent", fnfleetv1.ReasonInvalidOutput, "not a ResourceList"},
		{"flood", fnfleetv1.ReasonOutputTooLarge, "--max-payload"},
		{"crash", fnfleetv1.ReasonFunctionFailed, "SIGSEGV"},
		{"noisy", fnfleetv1.ReasonFunctionFailed, "code 3"},
	} {
		job := c.ends(c.submit("krm", tc.input), failed, tc.reason).Job
		c.mentions(job.GetError().GetMessage(), tc.word)
		if len(job.GetLog()) > 65<<10 {
			t.Errorf("%s: the log has %d bytes", tc.input, len(job.GetLog()))
		}
	}
	if after := c.call("krm", "").Job.GetPod(); after != pod {
		t.Errorf("the pod was replaced by %s", after)
	}
}

func TestPayloadsUpToTheLimitArriveIntact(t *testing.T) {
	c := newCluster(t).start()
	c.define("echo", "cat")
	const limit = 16 << 20
	payload := make([]byte, limit+1)
	_, _ = rand.Read(payload)

	for _, size := range []int{0, 8_000_000, limit} {
		if got := c.call("echo", string(payload[:size])).Output; !bytes.Equal(got, payload[:size]) {
			t.Errorf("%d bytes came back as %d others", size, len(got))
		}
	}
	_, err := c.fleet.Submit(c.ctx, "echo", payload)
	c.refused(err, codes.ResourceExhausted, fmt.Sprint(limit+1), fmt.Sprint(limit), "--max-payload")
	if n := len(c.jobs(client.Filter{})); n != 3 {
		t.Errorf("%d jobs were recorded, want 3", n)
	}

	c.define("grow", "cat; printf x")
	_, err = c.fleet.Run(c.ctx, "grow", payload[:limit])
	c.mentions(fmt.Sprint(err), "printed more than the limit")
	c.ends(c.jobs(client.Filter{Function: "grow"})[0].GetId(), failed, fnfleetv1.ReasonOutputTooLarge)
	testkit.Eventually(t, "Redis holds none of the payloads", func() bool {
		return len(c.redis.Keys(c.ctx, "fnfleet:*:in:*").Val())+len(c.redis.Keys(c.ctx, "fnfleet:*:out:*").Val()) == 0
	})
}

func TestBadRequestsQueueNothing(t *testing.T) {
	c := newCluster(t).start()
	c.define("echo", "cat")
	for _, name := range []string{"", "Not An Image", "example.com/fn:", "example.com//fn", "fn@sha256:12", "a{b}c", strings.Repeat("x", 600)} {
		_, err := c.fleet.Submit(c.ctx, name, nil)
		c.refused(err, codes.InvalidArgument)
	}
	_, err := c.fleet.Submit(c.ctx, "example.com/unknown:v1", nil)
	c.refused(err, codes.NotFound, "example.com/unknown:v1")
	_, err = c.fleet.Submit(c.ctx, "echo", nil, client.WithDelay(time.Hour), client.WithDeadline(time.Minute))
	c.refused(err, codes.InvalidArgument, "delay", "deadline")
	_, err = c.fleet.Submit(c.ctx, "echo", nil, client.WithTimeout(-time.Second))
	c.refused(err, codes.InvalidArgument, "timeout")

	for _, id := range []string{"", "made-up", "0123456789abcdef-0123456789abcdef0123", "}:pool"} {
		_, err := c.fleet.Get(c.ctx, id)
		c.refused(err, codes.NotFound)
		_, err = c.fleet.Wait(c.ctx, id)
		c.refused(err, codes.NotFound)
		_, err = c.fleet.Cancel(c.ctx, id)
		c.refused(err, codes.NotFound)
	}
	if keys := c.redis.Keys(c.ctx, "*{default.[0-9a-f]*").Val(); len(keys) > 0 {
		t.Errorf("something was queued: %v", keys)
	}
}

// watch starts a watch, and returns a function that reads it until a job is in a state.
func (c *cluster) watch(function string) func(id string, state fnfleetv1.JobState) {
	stream := testkit.Must(c.other.API().Watch(c.ctx, &fnfleetv1.WatchRequest{Function: function}))
	testkit.Must(stream.Header())
	return func(id string, state fnfleetv1.JobState) {
		c.t.Helper()
		for {
			event, err := stream.Recv()
			testkit.Check(c.t, err)
			job := event.GetJob()
			if function != "" && job.GetFunction() != function {
				c.t.Errorf("a watch of %s got a job of %s", function, job.GetFunction())
			}
			if job.GetId() == id && job.GetState() == state {
				return
			}
		}
	}
}

func TestWatchFollowsAJob(t *testing.T) {
	c := newCluster(t).start("FNFLEET_POLL_INTERVAL=0")
	c.define("gated", blockUntilReleased, "pods: {max: 1, concurrency: 1}")
	c.define("echo", "cat")
	watch := c.watch("gated")

	c.call("echo", "")
	watch(c.submit("gated", "a"), running)
	id := c.submit("gated", "b")
	watch(id, queued)
	c.release("a")
	watch(id, running)
	c.release("b")
	watch(id, succeeded)
}
