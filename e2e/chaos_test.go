//go:build e2e

package e2e

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/e2e/history"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/rediskit"
)

var (
	chaosSeed     = flag.Uint64("chaos.seed", 1, "decides the jobs and the faults")
	chaosJobs     = flag.Int("chaos.jobs", 1500, "how many jobs to submit")
	chaosFaults   = flag.Int("chaos.faults", len(faultKinds), "how many faults to cause; each kind comes once before any comes again")
	chaosTarget   = flag.String("chaos.target", "", "cause only faults of dispatcher, worker, scheduler, pod or redis")
	chaosRedis    = flag.String("chaos.redis", "sentinel", "single, sentinel or cluster")
	chaosReplicas = flag.Int("chaos.replicas", 1, "--redis-replicas, where Redis has replicas; with 0, a failover can lose jobs")
)

var chaosCaps = map[string]history.Caps{"quick": {Pods: 3, Slots: 4}, "recycled": {Pods: 2, Slots: 2}, "slow": {Pods: 2, Slots: 8}}

// chaos is a fleet at default settings, with its callers and the faults that are injected into it.
type chaos struct {
	*cluster
	redis   *rediskit.Deployment
	network *rediskit.Network
	// roles holds each role's processes, and callers a client of each dispatcher. Only one fault at a time changes a role.
	roles   map[string][]*roleSlot
	callers []fnfleetv1.JobsClient
	calls   []history.Call
	began   time.Time
	// receiver gets the callbacks of some jobs.
	receiver *receiver

	noting      sync.Mutex
	disruptions []history.Disruption
}

func newChaos(t *testing.T, kind redisconn.Kind, jobs, faults int) *chaos {
	t.Helper()
	x := &chaos{cluster: newCluster(t), network: rediskit.NewNetwork(t), roles: map[string][]*roleSlot{}}
	var cancel context.CancelFunc
	x.ctx, cancel = context.WithTimeout(t.Context(), 3*time.Minute+time.Duration(faults)*10*time.Second+time.Duration(jobs)*10*time.Millisecond)
	t.Cleanup(cancel)

	// A replica that is not waited for could be promoted while another still confirms the old master's writes.
	replicas := map[redisconn.Kind]int{redisconn.Sentinel: 1, redisconn.Cluster: 1}[kind]
	x.redis = x.on(rediskit.Options{Kind: kind, Replicas: replicas, Network: x.network})
	x.env = append(x.env, defaultTick, "FNFLEET_REDIS_WAIT=1m", fmt.Sprint("FNFLEET_REDIS_REPLICAS=", min(replicas, *chaosReplicas)), x.wrapAgent(""), allowLoopback)
	for role, n := range map[string]int{"dispatcher": 2, "worker": 3, "scheduler": 2} {
		for i := range n {
			x.roles[role] = append(x.roles[role], x.join(role, i))
		}
	}
	for _, m := range x.roles["dispatcher"] {
		x.callers = append(x.callers, dialPatiently(t, m.grpc))
	}
	for name, caps := range chaosCaps {
		manifest := header(name) + fmt.Sprintf("  protocol: stdio\n  command: [%s, %s]\n  pods: {max: %d, concurrency: %d, maxCalls: %d}\n",
			bin("chaosfunction"), x.path("runs"), caps.Pods, caps.Slots, map[string]int{"recycled": 100}[name])
		testkit.Must(x.callers[0].ApplyFunction(x.ctx, &fnfleetv1.ApplyFunctionRequest{Manifest: manifest}))
	}
	x.receiver = x.newChaosReceiver()
	x.began = time.Now()
	return x
}

func TestChaos(t *testing.T) {
	if !slices.Contains(kinds, redisconn.Kind(*chaosRedis)) {
		t.Fatalf("-chaos.redis is %q; use one of %v", *chaosRedis, kinds)
	}
	if len(faultsOf(*chaosTarget)) == 0 {
		t.Fatalf("-chaos.target is %q; use dispatcher, worker, scheduler, pod or redis", *chaosTarget)
	}
	runChaos(t, redisconn.Kind(*chaosRedis), *chaosJobs, faultsOf(*chaosTarget), *chaosFaults)
}

// Where faults overlap, one of Redis could excuse what one of a worker has caused. Here nothing excuses a second run.
func TestChaosOfWorkersAlone(t *testing.T) {
	runChaos(t, redisconn.Single, 400, faultsOf("worker"), len(faultsOf("worker")))
}

func runChaos(t *testing.T, kind redisconn.Kind, jobs int, of []fault, count int) {
	t.Helper()
	x := newChaos(t, kind, jobs, count)
	faults := planFaults(rand.New(rand.NewPCG(*chaosSeed, 0)), of, count)
	checkSchedules := x.startSchedules()
	load, checkPipelines := x.startLoad(*chaosSeed, jobs), x.startPipelines()

	// Each fault affects a share of the jobs, and overlaps with those of other targets.
	var (
		striking sync.WaitGroup
		busy     = map[string]chan struct{}{}
		counts   = map[string]int{}
	)
	for i, f := range faults {
		if busy[f.target] != nil {
			<-busy[f.target]
		}
		if t.Failed() || !load.admit((i+1)*jobs/len(faults)) {
			break
		}
		t.Logf("%6.1fs: %s %s for %s", time.Since(x.began).Seconds(), f.verb, f.target, f.lasts)
		done := make(chan struct{})
		busy[f.target] = done
		counts[f.verb+" "+f.target]++
		striking.Go(func() {
			defer close(done)
			x.inject(f)
		})
	}
	striking.Wait()
	load.finish()
	took := time.Since(x.began)

	ofSchedules := checkSchedules()
	ofPipelines := checkPipelines()
	report := x.checkOutcome()
	report.Faults = append(report.Faults, ofPipelines...)
	report.Faults = append(report.Faults, ofSchedules...)
	t.Logf("seed %d on %s Redis: %d jobs and %d faults in %s: %v", *chaosSeed, kind, len(x.calls), len(faults), took.Round(time.Second), counts)
	t.Logf("jobs ended %v; %d ran more than once; %d lost every attempt; %d faults of the fleet",
		report.Ended, report.Repeated, report.Exhausted, len(report.Faults))
	for _, fault := range report.Faults[:min(len(report.Faults), 20)] {
		t.Error(fault)
	}
}

func TestChaosCatchesPlantedFaults(t *testing.T) {
	x := newChaos(t, redisconn.Single, 40, 0)
	x.startLoad(1, 40).finish()
	record := func(call history.Call) string {
		return x.redis.Admin.Keys(x.ctx, "asynq:*:t:"+call.IDs[0][strings.LastIndex(call.IDs[0], "-")+1:]).Val()[0]
	}
	x.redis.Admin.HIncrBy(x.ctx, record(x.calls[0]), "finished", 1)
	x.redis.Admin.Del(x.ctx, record(x.calls[1]))
	x.redis.Admin.Set(x.ctx, "fnfleet:stray", "", 0)
	twice := history.Run{Number: 2, Pod: "a", Start: 1}.Line() + history.Run{Number: 2, Pod: "a", Start: 2}.Line()
	x.write("runs", string(testkit.Must(os.ReadFile(x.path("runs"))))+twice)

	faults := strings.Join(x.checkOutcome().Faults, "\n")
	x.mentions(faults, "two outcomes: job 0 ", "lost: job 1 ", "ran again: job 2 ", "left over: fnfleet:stray")
}

// checkOutcome asks for every job once more, and checks the history and what the fleet leaves behind.
func (x *chaos) checkOutcome() history.Report {
	x.readAllJobs()
	runs := testkit.Must(history.ParseRuns(string(testkit.Must(os.ReadFile(x.path("runs"))))))
	report := history.Check(x.calls, runs, x.disruptions, chaosCaps)
	report.Faults = append(report.Faults, x.checkCallbacks()...)
	for _, members := range x.roles {
		for _, m := range members {
			if m.Exited() {
				report.Faults = append(report.Faults, "exited: "+m.name)
			}
		}
	}
	for _, left := range x.leftovers() {
		report.Faults = append(report.Faults, "left over: "+left)
	}
	return report
}

// lasting matches what an empty fleet has: the mark that it seals, the catalog's version, the two keys that name its
// format and keep older releases out, and the schedulers' tasks with asynq's lists of those.
var lasting = regexp.MustCompile(
	`^fnfleet:default:sealed$|^fnfleet:\{default\}:(catalog:version|pools|visits)$|^asynq:(\{default\.tasks\}:|(queues|servers|workers)$)`)

// leftovers deletes the functions and has every result and idempotency key expire. Once no pod and no pool is left, or that
// has taken too long, it returns the pods, and the keys that would never go.
func (x *chaos) leftovers() (left []string) {
	for name := range chaosCaps {
		testkit.Must(x.callers[0].DeleteFunction(x.ctx, &fnfleetv1.DeleteFunctionRequest{Name: name}))
	}
	const age = `if redis.call('EXISTS', KEYS[1]) == 1 then redis.call('HSET', KEYS[1], 'expires', 1, 'bound', 1) end
		return redis.call('ZADD', KEYS[2], 'XX', 1, ARGV[1])`
	rdb, pools := x.redis.Admin, "fnfleet:{default}:index"
	for _, id := range rdb.HKeys(x.ctx, pools).Val() {
		prefix := "asynq:{default." + id + "}:"
		for _, ended := range []string{prefix + "completed", prefix + "archived"} {
			for tasks := range slices.Chunk(rdb.ZRange(x.ctx, ended, 0, -1).Val(), 1000) {
				testkit.Must(rdb.Pipelined(x.ctx, func(pipe redis.Pipeliner) error {
					for _, task := range tasks {
						pipe.Eval(x.ctx, age, []string{prefix + "t:" + task, ended}, task)
					}
					return nil
				}))
			}
		}
	}
	giveUpAt := time.Now().Add(2 * testkit.WaitTimeout)
	testkit.Within(x.t, time.Hour, 100*time.Millisecond, "the fleet is empty", func() bool {
		for _, id := range rdb.HKeys(x.ctx, pools).Val() { // an inactive pool is not visited until its results were to expire
			rdb.ZAddArgs(x.ctx, "fnfleet:{default}:due", redis.ZAddArgs{XX: true, LT: true, Members: []redis.Z{{Member: id, Score: 1}}})
		}
		return len(x.backendPods()) == 0 && rdb.Exists(x.ctx, pools).Val() == 0 || time.Now().After(giveUpAt)
	})

	for _, pod := range x.backendPods() {
		left = append(left, "pod "+pod.Name)
	}
	for _, master := range x.redis.Masters() {
		for keys := range slices.Chunk(testkit.Must(master.Client.Keys(context.Background(), "*").Result()), 1000) {
			pipe := master.Client.Pipeline()
			for _, key := range keys {
				pipe.PTTL(x.ctx, key)
			}
			for i, ttl := range testkit.Must(pipe.Exec(x.ctx)) {
				if ttl.(*redis.DurationCmd).Val() == -1 && !lasting.MatchString(keys[i]) {
					left = append(left, keys[i])
				}
			}
		}
	}
	return left
}
