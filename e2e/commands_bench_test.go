//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/api/client"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// commandCounts has a figure for each of Redis's commands. Those that scripts run count, as do the scripts.
type commandCounts map[string]float64

// commandsDuring counts what Redis runs during work, and says how long that took.
func (c *cluster) commandsDuring(work func()) (counts commandCounts, seconds float64) {
	testkit.Check(c.t, c.redis.ConfigResetStat(c.ctx).Err())
	began := time.Now()
	work()
	counts, seconds = commandCounts{}, time.Since(began).Seconds()
	for name, stats := range testkit.Must(c.redis.InfoMap(c.ctx, "commandstats").Result())["Commandstats"] {
		var calls float64
		testkit.Must(fmt.Sscanf(stats, "calls=%f,", &calls))
		counts[strings.TrimPrefix(name, "cmdstat_")] = calls
	}
	// Only the benchmark sends these.
	delete(counts, "config|resetstat")
	delete(counts, "keys")
	return counts, seconds
}

// add adds a multiple of other counts.
func (counts commandCounts) add(factor float64, other commandCounts) {
	for name, n := range other {
		counts[name] += factor * n
	}
}

func (counts commandCounts) total() (sum float64) {
	for _, n := range counts {
		sum += n
	}
	return sum
}

// String lists the most frequent first, and leaves out those that round to nothing.
func (counts commandCounts) String() string {
	var each []string
	for _, name := range slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Compare(counts[b], counts[a]) }) {
		if counts[name] >= 0.05 {
			each = append(each, fmt.Sprintf("%s %.1f", name, counts[name]))
		}
	}
	return strings.Join(each, ", ")
}

// awaitDiscards waits until the outputs of synchronous calls have been deleted, which happens after their delivery.
func (c *cluster) awaitDiscards() {
	testkit.Within(c.t, testkit.WaitTimeout, 50*time.Millisecond, "delivered outputs are deleted", func() bool {
		return len(testkit.Must(c.redis.Keys(c.ctx, "fnfleet:*}:out:*").Result())) == 0
	})
}

// benchCommands counts Redis's commands for a call that has the fleet to itself, less those that an idle fleet sends.
func benchCommands(b *testing.B) {
	b.Helper()
	c := noOpFleet(b)
	c.defineNoOp("echo", noOpSlots)
	calls := func(n int, gap time.Duration) func() {
		return func() {
			for range n {
				time.Sleep(gap)
				c.call("echo", kibibyte)
			}
			c.awaitDiscards()
		}
	}
	calls(100, 0)() // starts the pod, and loads the scripts
	time.Sleep(time.Second)
	idle, idleSeconds := c.commandsDuring(func() { time.Sleep(5 * time.Second) })
	fmt.Printf("Commands for a call, less the %.0f a second of an idle fleet with one pod\n", idle.total()/idleSeconds)
	measure := func(name string, n int, gap time.Duration) float64 {
		counts, seconds := c.commandsDuring(calls(n, gap))
		each := commandCounts{}
		each.add(1/float64(n), counts)
		each.add(-seconds/idleSeconds/float64(n), idle)
		fmt.Printf("  %d calls, %s: %.1f\n    %s\n", n, name, each.total(), each)
		return each.total()
	}
	lone := measure("one after another", max(500, scaled(5000)), 0)
	measure("so far apart that each output is deleted by itself", max(10, scaled(50)), 200*time.Millisecond)
	target{name: "Commands for a lone call", figure: once(lone), limit: 50}.record()
}

// benchDelayed counts the commands of a fleet whose only jobs are not due for a long time.
func benchDelayed(b *testing.B) {
	b.Helper()
	c := noOpFleet(b)
	var last string
	for _, name := range c.defineMany(1000) {
		last = c.submit(name, "x", client.WithDelay(30*time.Minute))
	}
	submitted := time.Now()
	testkit.Within(b, 2*time.Minute, 250*time.Millisecond, "every pool is inactive", func() bool {
		return testkit.Must(c.redis.ZCount(c.ctx, "fnfleet:{default}:due", "0", "0").Result()) == 0
	})
	fmt.Printf("1,000 functions, each with a delayed job: their pools were inactive %.0f s after the last\n", time.Since(submitted).Seconds())

	// The figure is the mean, so that work which comes only once a minute counts too.
	var rates []float64
	mean, windows := commandCounts{}, max(2, scaled(12))
	for range windows {
		counts, seconds := c.commandsDuring(func() { time.Sleep(5 * time.Second) })
		rates = append(rates, counts.total()/seconds)
		mean.add(1/seconds/float64(windows), counts)
	}
	if job := c.job(last); job.GetState() != queued {
		b.Fatalf("a delayed job is now %v", job)
	}
	fmt.Printf("  %s\n", mean)
	f := medianOf(rates)
	f.value = mean.total()
	target{name: "Commands with 1,000 delayed jobs", figure: f, limit: 300, unit: " a second"}.record()
}
