//go:build e2e

package e2e

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func benchNeighbour(b *testing.B) {
	b.Helper()
	busy, alone := noOpFleet(b), noOpFleet(b)
	busy.define("quiet", "unused")
	alone.define("quiet", "unused")
	busy.defineNoOp("slow", 8)
	n := scaled(100_000)
	busy.submitMany(n, "sleep 50ms", "slow")

	// The backlog stands still in the other fleet's turns, which are shorter than a lease.
	signal := func(s syscall.Signal) func() {
		return func() { testkit.Check(b, busy.workers[0].Process.Process.Signal(s)) }
	}
	comparison{
		work: fmt.Sprintf("Beside %d slow jobs", n),
		sides: []side{
			{name: "beside the backlog", call: busy.echoes("quiet"), before: signal(syscall.SIGCONT)},
			{name: "alone", call: alone.echoes("quiet"), before: signal(syscall.SIGSTOP)},
		},
		calls: scaled(2000), gap: 5 * time.Millisecond, p99: 2,
	}.run(b)
}

// defineMany defines n no-op functions, and returns their names.
func (c *cluster) defineMany(n int) (names []string) {
	c.t.Helper()
	for i := range n {
		names = append(names, fmt.Sprint("echo-", i))
		c.defineNoOp(names[i], noOpSlots)
	}
	return names
}

func benchPools(b *testing.B) {
	b.Helper()
	c := noOpFleet(b)
	busy := c.defineMany(1000)[:100]
	for _, name := range busy {
		c.call(name, "")
	}
	n := scaled(30_000)
	rateComparison{work: "100 busy pools", turns: 5, jobs: n, limit: 0.7, contenders: []contender{
		{"100 pools of 1,000", func() float64 { return c.drains(n, "x", busy...) }, c.fleetCPU()},
		{"one pool", func() float64 { return c.drains(n, "x", busy[0]) }, c.fleetCPU()},
	}}.run()
	target{name: "A worker's RSS with 100 pools", figure: once(memoryOf(c.workers[0].Process.Process.Pid, "VmHWM") / 1e6), limit: 150, unit: " MB"}.record()
}

func benchWorkers(b *testing.B) {
	b.Helper()
	const slots = 4
	fleetOf := func(workers int) contender {
		c := noOpFleet(b, fmt.Sprint("FNFLEET_CONCURRENCY=", slots))
		for len(c.workers) < workers {
			c.workers = append(c.workers, c.add("worker"))
		}
		c.defineNoOp("slow", noOpSlots)
		c.call("slow", "")
		drain := func() float64 { return c.drains(workers*slots*scaled(80), "sleep 50ms", "slow") }
		return contender{name: fmt.Sprint("workers: ", workers), run: drain}
	}
	rateComparison{work: "8 workers", contenders: []contender{fleetOf(8), fleetOf(1)}, turns: 5, limit: 7}.run()
}

// stalled returns a fleet with n jobs queued for the function "held", whose one slot is taken, and one of those jobs.
func stalled(b *testing.B, n int, input string) (c *cluster, id string) {
	b.Helper()
	c = noOpFleet(b)
	c.define("held", "unused", "pods: {max: 1, concurrency: 1}", "maxQueued: 2000000", "timeout: 1h")
	blocker := c.submit("held", "sleep 1h")
	testkit.Eventually(b, "the slot is taken", func() bool { return c.job(blocker).GetState() == running })
	return c, c.submitMany(n, input, "held")["held"]
}

// awaitRewrite waits until Redis is not rewriting its append-only file, as it does after a large backlog is submitted.
func (c *cluster) awaitRewrite() {
	testkit.Within(c.t, 5*time.Minute, time.Second, "Redis has rewritten its file", func() bool {
		return c.redisFigure("Persistence", "aof_rewrite_in_progress") == 0
	})
}

func benchBacklog(b *testing.B) {
	b.Helper()
	n := scaled(1_000_000)
	long, inLong := stalled(b, n, "x")
	short, inShort := stalled(b, 1000, "x")
	long.awaitRewrite()

	compare := func(what string, do func(c *cluster, id string) any) {
		of := func(name string, c *cluster, id string) side {
			return side{name: name, call: func() []byte { return fmt.Append(nil, do(c, id)) }}
		}
		comparison{
			work:  fmt.Sprintf("Backlog of %d, %s", n, what),
			sides: []side{of("that backlog", long, inLong), of("a backlog of 1,000", short, inShort)},
			calls: 400, gap: time.Millisecond, p50: 1.5,
		}.run(b)
	}
	compare("poll", func(c *cluster, id string) any { return c.job(id).GetState() })
	compare("list", func(c *cluster, _ string) any {
		return len(testkit.Must(c.fleet.API().List(c.ctx, &fnfleetv1.ListRequest{Function: "held", State: queued})).GetJobs())
	})
	compare("submit", func(c *cluster, _ string) any { return len(c.submit("held", "x")) })
}
