//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/rediskit"
)

// reportTimes fails the benchmark if the longest time is over the target.
func reportTimes(b *testing.B, times []time.Duration, target time.Duration) {
	b.Helper()
	slices.Sort(times)
	longest := times[len(times)-1]
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(times[len(times)/2].Seconds(), "median-s")
	b.ReportMetric(longest.Seconds(), "max-s")
	if longest > target {
		b.Errorf("the times are %v, and the target is %s", times, target)
	}
}

// benchKilled measures the longest time from a worker's death until another has its call. That one starts after
// the call, so it has not seen the pool before.
func benchKilled(b *testing.B) {
	b.Helper()
	c := benchFleet(b)
	c.define("gated", blockUntilReleased)
	workerOf := func(id string) string {
		job := c.job(id)
		if job.GetState() != running {
			return ""
		}
		return job.GetHistory()[len(job.GetHistory())-1].GetWorker()
	}
	var (
		seconds        []float64
		runs, repeated int
	)
	for i := range max(2, scaled(10)) {
		input := fmt.Sprint(i)
		id := c.submit("gated", input)
		c.runs(runs + 1)
		first, successor := workerOf(id), c.add("worker")
		time.Sleep(time.Duration(i) * 130 * time.Millisecond) // across the periods of renewals and ticks
		killed := time.Now()
		c.workers[0].Stop(syscall.SIGKILL)
		testkit.Eventually(b, "another worker has the call", func() bool { return !slices.Contains([]string{"", first}, workerOf(id)) })
		seconds, c.workers[0] = append(seconds, time.Since(killed).Seconds()), successor

		c.release(input)
		result := c.ends(id, succeeded, "")
		if string(result.Output) != input {
			b.Fatalf("the caller got %v", result)
		}
		before := runs
		if runs = len(c.runs(runs + 1)); runs > before+1 || result.Job.GetAttempts() > 1 {
			repeated++
		}
	}
	f := medianOf(seconds)
	fmt.Printf("%d workers, each killed during a call: another had it after %.2f s at p50\n", len(seconds), f.value)
	f.value = f.high
	target{name: "A killed worker's call has another", figure: f, limit: 2, unit: " s"}.record()
	target{name: "Such calls that ran again", figure: once(float64(repeated))}.record()
}

// BenchmarkRecoveryOfRedis measures the time from when a master has the function's pool again to the first call that
// succeeds, and the most CPU that a role takes while Redis is away. A caller tries every 50 ms throughout.
func BenchmarkRecoveryOfRedis(b *testing.B) {
	for _, kind := range kinds {
		for _, verb := range []string{"killed", "frozen"} {
			b.Run(string(kind)+"/"+verb, func(b *testing.B) {
				c := newCluster(b)
				d := c.on(rediskit.Options{Kind: kind, Replicas: map[redisconn.Kind]int{redisconn.Sentinel: 2, redisconn.Cluster: 1}[kind]})
				c.startSized(1, 2, 1, "FNFLEET_TICK=1s").define("echo", "cat")
				var (
					times []time.Duration
					cpu   float64
				)
				for range 3 {
					took, share := c.outage(d, verb == "frozen")
					times, cpu = append(times, took), max(cpu, share)
				}
				reportTimes(b, times, 3*time.Second)
				b.ReportMetric(100*cpu, "cpu-%")
			})
		}
	}
}

func (c *cluster) outage(d *rediskit.Deployment, frozen bool) (recovery time.Duration, cpu float64) {
	key := "*." + c.call("echo", "").Job.GetId()[:pool.IDLength] + "}:state"
	holder := func(except *rediskit.Node) *rediskit.Node {
		for _, n := range d.Servers {
			if n != except && n.Client.InfoMap(c.ctx, "replication").Item("Replication", "role") == "master" && len(n.Client.Keys(c.ctx, key).Val()) > 0 {
				return n
			}
		}
		return nil
	}
	master, roles := holder(nil), slices.Concat(c.dispatchers, c.workers, c.schedulers)
	before := make([]float64, len(roles))
	for i, n := range roles {
		before[i] = c.cpuSeconds(n)
	}
	away := time.Now()
	undo := master.Restart
	if frozen {
		_ = master.Cmd.Process.Signal(syscall.SIGSTOP)
		undo = func() { _ = master.Cmd.Process.Signal(syscall.SIGCONT) }
	} else {
		master.Stop(syscall.SIGKILL)
	}

	ctx, stop := context.WithCancel(c.ctx)
	defer stop()
	success := make(chan time.Time, 1)
	go func() {
		for ticks := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-ticks {
			go func() {
				if _, err := c.fleet.Run(ctx, "echo", nil); err == nil {
					select {
					case success <- time.Now():
					default:
					}
				}
			}()
		}
	}()

	if d.Replicas == 0 {
		time.Sleep(10 * time.Second)
	} else {
		testkit.Eventually(c.t, "a replica takes over", func() bool { return holder(master) != nil })
	}
	back := time.Now()
	for i, n := range roles {
		cpu = max(cpu, (c.cpuSeconds(n)-before[i])/back.Sub(away).Seconds()) // it fails if a role has exited
	}
	if d.Replicas == 0 {
		undo()
		back, undo = time.Now(), func() {}
	}
	recovery = testkit.Receive(c.t, "a success", success).Sub(back)
	stop()
	undo()
	testkit.Within(c.t, 2*testkit.WaitTimeout, 100*time.Millisecond, "Redis is whole", d.Whole)
	return recovery, cpu
}

var cpuMetric = regexp.MustCompile(`\nprocess_cpu_seconds_total (\S+)`)

func (c *cluster) cpuSeconds(n *node) float64 {
	return testkit.Must(strconv.ParseFloat(cpuMetric.FindStringSubmatch(c.request(n, "GET /metrics", "").body)[1], 64))
}
