//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

var releaseDir = flag.String("release", "", "compare with the earlier release whose fnfleet is in this absolute `folder`")

// releasedFleet is [noOpFleet] with the roles of an earlier release. Its pods are today's, which every release can call.
func releasedFleet(b *testing.B) *cluster {
	b.Helper()
	needPeer(b, "RELEASE", *releaseDir)
	return fleetOfBinary(b, *releaseDir)
}

func fleetOfBinary(b *testing.B, dir string) *cluster {
	b.Helper()
	c := newCluster(b, durable...)
	c.ctx = b.Context() // a run outlasts a test's timeout
	c.env = slices.Concat(c.env, noOpSettings(), []string{"FNFLEET_TICK=1s", "FNFLEET_LISTEN=127.0.0.1:0", "FNFLEET_HTTP=127.0.0.1:0"})
	start := func(role string) []*node {
		cmd := exec.Command(filepath.Join(dir, "fnfleet"), role)
		cmd.Env = c.env
		return []*node{launchCommand(b, cmd).awaitReady(b)}
	}
	c.dispatchers, c.workers, c.schedulers = start("dispatcher"), start("worker"), start("scheduler")
	c.fleet = dial(b, c.dispatchers[0])
	c.other = c.fleet
	return c
}

func benchRedisAlone(b *testing.B) {
	b.Helper()
	compareRedisCPU(b, "alone", max(500, scaled(3000)), func(c *cluster, n int) {
		for range n {
			c.call("echo", kibibyte)
		}
		time.Sleep(150 * time.Millisecond) // the last outputs are deleted; to look for them would cost Redis more
	})
}

func benchRedisBatches(b *testing.B) {
	b.Helper()
	compareRedisCPU(b, "in batches", max(2000, scaled(20_000)), func(c *cluster, n int) { c.drains(n, kibibyte, "echo") })
}

// compareRedisCPU has today's fleet and an earlier release's take turns at running n jobs.
func compareRedisCPU(b *testing.B, how string, n int, run func(c *cluster, n int)) {
	b.Helper()
	released := releasedFleet(b)
	fleets := []*cluster{noOpFleet(b), released}
	for _, c := range fleets {
		c.keepAOF()
		c.defineNoOp("echo", noOpSlots)
		run(c, min(n, 1000)) // starts the pod, and loads the scripts
	}
	const turns = 7
	micros, meters := make([][]float64, len(fleets)), []*cpuMeter{fleets[0].fleetCPU(), fleets[1].fleetCPU()}
	for range turns {
		for i, c := range fleets {
			meters[i].start()
			before := c.redisSeconds()
			run(c, n)
			micros[i] = append(micros[i], 1e6*(c.redisSeconds()-before)/float64(n))
			meters[i].stop()
		}
	}
	fmt.Printf("%d jobs of 1 KiB, %s: %d turns\n", n, how, turns)
	for i, name := range []string{"today's Redis", "the release's Redis"} {
		f := medianOf(micros[i])
		fmt.Printf("  %-34s %7.0f µs a job (%.0f to %.0f)\n", name, f.value, f.low, f.high)
		meters[i].print(turns * n)
	}
	target{name: "Redis's CPU for a job, " + how, figure: ratioOf(micros[0], micros[1]), limit: 0.6, unit: times}.record()
}

// benchMigration compares the time that a job takes to migrate in a long backlog and in one a tenth as long.
func benchMigration(b *testing.B) {
	b.Helper()
	needPeer(b, "RELEASE", *releaseDir) // before anything is printed
	n := scaled(1_000_000)
	fmt.Println("Migrating queued jobs, from a role's start until it is ready")
	short := migrationSeconds(b, n/10)
	growth := migrationSeconds(b, n) / (10 * short)
	target{name: fmt.Sprintf("Migrating %d jobs, time for each", n), figure: once(growth), limit: 1.5, unit: times}.record()
}

func migrationSeconds(b *testing.B, n int) float64 {
	b.Helper()
	c := releasedFleet(b)
	c.defineNoOp("held", 1)
	testkit.Must(c.fleet.API().Pause(c.ctx, &fnfleetv1.PauseRequest{Function: "held"}))
	last := c.submitMany(n, "x", "held")["held"]
	for _, role := range slices.Concat(c.dispatchers, c.workers, c.schedulers) {
		role.Stop(syscall.SIGTERM)
	}
	c.awaitRewrite()

	before, began := c.redisFigure("Memory", "used_memory"), time.Now()
	peak, dispatcher := before, launch(b, c.env, "dispatcher")
	testkit.Within(b, 30*time.Minute, 20*time.Millisecond, "the migration has ended", func() bool {
		peak = max(peak, c.redisFigure("Memory", "used_memory"))
		return dispatcher.Exited() || readyLine.MatchString(dispatcher.log())
	})
	seconds := time.Since(began).Seconds()

	c.other = dial(b, dispatcher.awaitReady(b))
	functions := testkit.Must(c.other.API().ListFunctions(c.ctx, &fnfleetv1.ListFunctionsRequest{})).GetFunctions()
	whole := slices.ContainsFunc(functions, func(f *fnfleetv1.Function) bool { return f.GetName() == "held" && f.GetBacklog() == int64(n) })
	if !whole || c.job(last).GetState() != queued {
		b.Fatalf("%d jobs were queued, and the functions are now %v", n, functions)
	}
	dispatcher.Stop(syscall.SIGTERM)
	fmt.Printf("  %8d jobs %7.1f s; Redis's memory was %.0f MB before, %.0f MB at most and %.0f MB after\n",
		n, seconds, before/1e6, peak/1e6, c.redisFigure("Memory", "used_memory")/1e6)
	return seconds
}
