//go:build e2e

package images

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// podScenarios are about the life of pods. They hold on every backend.
var podScenarios = []scenario[fleet]{
	{"a busy pod survives and the backlog adds pods", sparesBusyPods},
	{"a pod is deleted and another image's has its address", avoidsAnotherFunctionsPod},
	{"a function runs out of memory", namesMemory},
	{"the environment changes in a call", changesEnvironment},
	{"a pod serves at most ten calls", replacesWornPods},
	{"a built-in still stands in for its image", prefersStandIns},
}

// lastScenarios disturb the whole fleet.
var lastScenarios = []scenario[fleet]{
	{"a rolling restart under load", restartsUnderLoad},
	{"Redis loses everything", adoptsPods},
}

func sparesBusyPods(f fleet) {
	// The function takes all of its pod's CPU, for longer than a lease, a keepalive or a probe's usual period.
	f.defineShell("busy", "resources: {limits: {cpu: 100m}}", "pods: {max: 2, concurrency: 1}")
	g := f.newBarrier()
	long := f.submit("busy", "timeout 16 sh -c 'while :; do :; done' & "+g.command+"; wait; echo done")
	g.awaitCall(f.t)
	other := f.call("busy", "echo $FNFLEET_POD")
	g.open()
	if job := f.wantResult(long, "done"); job.GetAttempts() != 1 || job.GetPod() == other || !slices.Contains(f.awaitPods("busy", 2), job.GetPod()) {
		f.t.Errorf("got %v, want one attempt on a pod that still runs and is not %s", job, other)
	}
}

func avoidsAnotherFunctionsPod(f fleet) {
	f.defineShell("victim", "pods: {max: 1}")
	f.push(f.t, "stranger:v1", shell("stranger"))
	f.define("stranger", "stranger:v1")
	f.want("stranger", "echo $SAYS", "stranger")
	stop := f.load("victim", "echo $SAYS", "first")

	// No test can choose which address a new pod gets, so the registry is told that this has happened.
	victim := f.registered("victim")[0]
	key := f.redis(f.t, "keys", "*:pod:"+victim.GetName())
	f.redis(f.t, "hset", key, "address", f.registered("stranger")[0].GetAddress())
	f.kill(f.t, victim.GetName())
	await(f.t, "another pod answers", func() bool { return f.call("victim", "echo $FNFLEET_POD") != victim.GetName() })
	stop()
	f.awaitPods("victim", 1)
	f.want("stranger", "echo $SAYS", "stranger")
}

func namesMemory(f fleet) {
	f.defineShell("greedy", "resources: {limits: {memory: 48Mi}}", "pods: {max: 1, idleTimeout: 3s}")
	for _, script := range []string{"exec tail /dev/zero", "tail /dev/zero || exit 7"} {
		f.fails("greedy", script, fnfleetv1.ReasonOutOfMemory, "memory", "spec.resources.limits.memory")
	}
	f.fails("greedy", "kill -9 $$", fnfleetv1.ReasonFunctionFailed, "SIGKILL")
	// The agent is the largest process when these many small ones run out, so the whole pod dies.
	f.fails("greedy", "for i in $(seq 900); do sleep 600 & done; wait", fnfleetv1.ReasonOutOfMemory, "memory")
	f.awaitPods("greedy", 0)
}

func changesEnvironment(f fleet) {
	f.defineShell("changing", "env: [{name: COLOUR, value: red}]")
	g := f.newBarrier()
	running := f.submit("changing", g.command+"; echo $COLOUR")
	g.awaitCall(f.t)

	f.define("changing", "changing:v1", "env: [{name: COLOUR, value: green}]")
	f.awaitAnswer("changing", "echo $COLOUR", "green")
	g.open()
	if job := f.wantResult(running, "red"); job.GetAttempts() != 1 || slices.Contains(f.awaitPods("changing", 1), job.GetPod()) {
		f.t.Errorf("got %v, want one attempt on a pod that has gone since", job)
	}
}

func replacesWornPods(f fleet) {
	f.defineShell("leaky", "pods: {max: 2, maxCalls: 10}")
	var jobs []*fnfleetv1.Job
	for i := range 35 {
		jobs = append(jobs, f.submit("leaky", fmt.Sprint("echo ", i)))
	}
	calls := map[string]int{}
	for i, job := range jobs {
		calls[f.wantResult(job, strconv.Itoa(i)).GetPod()]++
	}
	if len(calls) < 4 || slices.Max(slices.Collect(maps.Values(calls))) > 10 {
		f.t.Errorf("the pods served %v, want at most 10 calls each", calls)
	}
}

func prefersStandIns(f fleet) {
	const list = `{apiVersion: config.kubernetes.io/v1, kind: ResourceList, items: [], functionConfig: {apiVersion: v1, kind: ConfigMap, data: {namespace: a}}}`
	if job := testkit.Must(f.client.Run(f.ctx, "set-namespace:v0.4.1", []byte(list))).Job; job.GetFunction() != "set-namespace" || job.GetImage() != "" {
		f.t.Errorf("got %v, want the built-in", job)
	}
}

// stream submits jobs until stop is called, which returns those that were accepted. A dispatcher that
// restarts may refuse one.
func (f fleet) stream(function string) (stop func() (accepted map[string]*fnfleetv1.Job, refused int)) {
	var (
		accepted   = map[string]*fnfleetv1.Job{}
		refused    int
		done       = make(chan struct{})
		submitting sync.WaitGroup
	)
	submitting.Go(func() {
		for i, pace := 0, time.Tick(50*time.Millisecond); f.ctx.Err() == nil; i++ {
			// Some outlast a worker's notice to stop.
			job, err := f.client.Submit(f.ctx, function, fmt.Appendf(nil, "sleep %d; echo %d", max(0, i%50-47), i))
			if err == nil {
				accepted[strconv.Itoa(i)] = job
			} else if refused++; status.Code(err) != codes.Unavailable && f.ctx.Err() == nil {
				f.t.Errorf("job %d: %v", i, err)
			}
			select {
			case <-pace:
			case <-done:
				return
			}
		}
	})
	return func() (map[string]*fnfleetv1.Job, int) {
		close(done)
		submitting.Wait()
		return accepted, refused
	}
}

func restartsUnderLoad(f fleet) {
	f.defineShell("steady", "pods: {min: 2, max: 2, concurrency: 4}")
	f.awaitPods("steady", 2)
	before := f.remainingPods()

	stop := f.stream("steady")
	f.restartRoles(f.t)
	accepted, refused := stop()
	awaitDispatcher(f.t, f.client)
	retried := 0
	for answer, job := range accepted {
		retried += int(f.wantResult(job, answer).GetAttempts()) - 1
	}
	f.t.Logf("%d jobs accepted, %d refused, %d attempts lost; %d pods", len(accepted), refused, retried, len(before))
	if len(accepted) == 0 || retried > 0 {
		f.t.Errorf("%d jobs were accepted, and lost %d attempts", len(accepted), retried)
	}
	if diff := cmp.Diff(before, f.pods(f.t)); diff != "" {
		f.t.Errorf("pods (-before +after):\n%s", diff)
	}
}

// remainingPods waits until the pods of earlier tests' functions have gone, and returns the rest.
func (f fleet) remainingPods() (pods map[string]string) {
	await(f.t, "every pod has a function", func() bool {
		wanted := 0
		for _, function := range testkit.Must(f.client.API().ListFunctions(f.ctx, &fnfleetv1.ListFunctionsRequest{})).GetFunctions() {
			if function.GetImage() != "" {
				wanted += int(function.GetReadyPods())
			}
		}
		pods = f.pods(f.t)
		return len(pods) == wanted
	})
	return pods
}

func adoptsPods(f fleet) {
	f.push(f.t, "adopted:v1", shell("adopted"))
	pod := f.call("adopted:v1", "echo $FNFLEET_POD")
	f.redis(f.t, "flushall")
	if got := f.awaitPods(f.prefix+"/adopted:v1", 1); got[0] != pod {
		f.t.Errorf("the pod is %s, want %s", got[0], pod)
	}
	f.want("adopted:v1", "echo $FNFLEET_POD", pod)
}
