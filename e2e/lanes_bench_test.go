//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"math"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

var beforeDir = flag.String("before", "", "compare plain jobs with the fnfleet in this absolute `folder`, which has no lanes")

// benchPlain shows what lanes and limits cost the jobs that use neither.
func benchPlain(b *testing.B) {
	b.Helper()
	needPeer(b, "BEFORE", *beforeDir)
	n := scaled(30_000)
	side := func(name string, c *cluster) contender {
		c.keepAOF()
		c.defineNoOp("echo", noOpSlots)
		c.drains(1000, "x", "echo")
		return contender{name, func() float64 { return c.drains(n, "x", "echo") }, c.fleetCPU()}
	}
	rateComparison{work: "Jobs with no controls", turns: 9, jobs: n, limit: 0.95, contenders: []contender{
		side("today", noOpFleet(b)), side("before lanes", fleetOfBinary(b, *beforeDir)),
	}}.run()
}

// drainsKeys is [cluster.drains] for jobs that have keys.
func (c *cluster) drainsKeys(n int, function string, key func(i int) string) float64 {
	want := c.successes() + n
	return perSecond(n, func() {
		ids := c.submitSpecs(n, func(i int) *fnfleetv1.JobSpec { return &fnfleetv1.JobSpec{Function: function, Key: key(i)} })
		c.ends(ids[n-1], succeeded, "")
		testkit.Eventually(c.t, "every job has succeeded", func() bool { return c.successes() == want })
	})
}

const manyKeys = 10_000

func oneKey(int) string { return "one" }

func benchKeys(b *testing.B) {
	b.Helper()
	c, n := noOpFleet(b), max(2*manyKeys, scaled(50_000))
	c.defineNoOp("echo", noOpSlots)
	c.call("echo", "")
	rateComparison{work: "10,000 keys", turns: 5, jobs: n, limit: 0.7, contenders: []contender{
		{"10,000 keys", func() float64 {
			return c.drainsKeys(n, "echo", func(i int) string { return strconv.Itoa(i % manyKeys) })
		}, c.fleetCPU()},
		{"one key", func() float64 { return c.drainsKeys(n, "echo", oneKey) }, c.fleetCPU()},
	}}.run()
}

// benchLimitedKeys holds keys at a concurrency of 1, each with a job that runs and another that waits. Renewing the leases of
// so many running jobs is work of its own, so the second side has them too.
func benchLimitedKeys(b *testing.B) {
	b.Helper()
	side := func(name string, running, held int) contender {
		c := noOpFleet(b, "FNFLEET_CONCURRENCY=10000")
		c.define("echo", "unused", "pods: {max: 10, concurrency: 1000, min: 10}", "perKey: {concurrency: 1}", "timeout: 1h")
		c.submitSpecs(running+held, func(i int) *fnfleetv1.JobSpec {
			return &fnfleetv1.JobSpec{Function: "echo", Key: strconv.Itoa(i % running), Input: []byte("sleep 1h")}
		})
		testkit.Eventually(b, "the keys are at their limit", func() bool {
			f := testkit.Must(c.fleet.API().ListFunctions(c.ctx, &fnfleetv1.ListFunctionsRequest{Function: "echo"})).GetFunctions()[0]
			return f.GetLimited() == int64(held) && f.GetRunning() == int64(running) && f.GetReadyPods() == 10
		})
		return contender{name, func() float64 { return c.drainsKeys(max(500, scaled(3000)), "echo", oneKey) }, nil}
	}
	fmt.Printf("With no other job in the fleet, the key runs %.0f a second\n", side("", 0, 0).run())
	rateComparison{work: "9,999 keys at their limit", turns: 5, limit: 0.7, contenders: []contender{
		side("the last key beside them", manyKeys-1, manyKeys-1), side("beside their running jobs alone", manyKeys-1, 0),
	}}.run()
}

func benchNewKey(b *testing.B) {
	b.Helper()
	const each = 50 * time.Millisecond
	c, input := noOpFleet(b), "sleep "+each.String()
	c.defineNoOp("slow", 1)
	c.ends(c.submitKeyed(scaled(100_000), "slow", "big", input)[0], succeeded, "")
	var waits []float64
	for n := range 20 {
		time.Sleep(3*each + time.Duration(n)*each/20) // so that it comes at every point of a job
		job := c.ends(c.submitKeyed(1, "slow", strconv.Itoa(n), input)[0], succeeded, "").Job
		waits = append(waits, job.GetStartedAt().AsTime().Sub(job.GetCreatedAt().AsTime()).Seconds()/each.Seconds())
	}
	f := medianOf(waits)
	f.value = f.high
	target{name: "A new key's wait, the longest of 20", figure: f, limit: 2, unit: " jobs' time"}.record()
}

func benchFairTime(b *testing.B) {
	b.Helper()
	c, span := noOpFleet(b), 15*time.Second
	var worst float64
	for _, slots := range []int{1, 3, 8} {
		name := fmt.Sprint("mixed-", slots)
		c.defineNoOp(name, slots)
		c.call(name, "")
		testkit.Must(c.fleet.API().Pause(c.ctx, &fnfleetv1.PauseRequest{Function: name}))
		c.submitKeyed(slots*40, name, "slow", "sleep 500ms")
		c.submitKeyed(slots*2000, name, "quick", "sleep 10ms")
		testkit.Must(c.fleet.API().Resume(c.ctx, &fnfleetv1.ResumeRequest{Function: name}))
		time.Sleep(span)
		testkit.Must(c.fleet.API().Pause(c.ctx, &fnfleetv1.PauseRequest{Function: name}))
		had := map[string]float64{}
		for _, job := range c.jobs(client.Filter{Function: name, State: succeeded}) {
			had[job.GetKey()] += job.GetFinishedAt().AsTime().Sub(job.GetStartedAt().AsTime()).Seconds()
		}
		share := 100 * had["slow"] / (had["slow"] + had["quick"])
		fmt.Printf("  With %d slots, jobs of 500 ms had %.1f%% of the time, and jobs of 10 ms the rest\n", slots, share)
		worst = max(worst, share, 100-share)
	}
	target{name: "The larger of two keys' shares", figure: once(worst), limit: 55, unit: "%"}.record()
}

// benchRate compares the commands of a limited job with those of jobs that are submitted at the same pace.
func benchRate(b *testing.B) {
	b.Helper()
	const perSecond, n = 100, 2000
	c := noOpFleet(b)
	for len(c.workers) < 4 {
		c.workers = append(c.workers, c.add("worker"))
	}
	c.defineNoOp("free", noOpSlots)
	c.define("paced", "unused", fmt.Sprintf("rate: %d/s", perSecond))
	c.call("free", "")
	c.call("paced", "")

	usual, _ := c.commandsDuring(func() {
		ticks, last := time.Tick(time.Second/perSecond), ""
		for range n / 4 {
			<-ticks
			last = c.submit("free", "")
		}
		c.ends(last, succeeded, "")
	})
	var ids []string
	limited, _ := c.commandsDuring(func() {
		ids = c.submitKeyed(n, "paced", "", "")
		c.ends(ids[n-1], succeeded, "")
	})
	var starts []time.Time
	for _, job := range c.inOrderOfStart(ids) {
		starts = append(starts, job.GetStartedAt().AsTime())
	}
	rate, busiest := (n-1)/starts[n-1].Sub(starts[0]).Seconds(), 0
	for i, at := range starts {
		end, _ := slices.BinarySearchFunc(starts, at.Add(time.Second), time.Time.Compare)
		busiest = max(busiest, end-i)
	}
	fmt.Printf("%d jobs under a rate of %d/s on 4 workers: %.2f a second, and %d in the busiest second\n", n, perSecond, rate, busiest)
	fmt.Printf("  Commands for each: %.1f, and %.1f for a job that is submitted at that pace\n", limited.total()/n, usual.total()/(n/4))
	target{name: "The error of a rate", figure: once(100 * math.Abs(rate/perSecond-1)), limit: 3, unit: "%"}.record()
	target{name: "Commands for a job under a rate", figure: once(limited.total() / 4 / usual.total()), limit: 2, unit: times}.record()
}
