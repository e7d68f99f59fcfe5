//go:build e2e

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// redisFigure reads a number of Redis's INFO.
func (c *cluster) redisFigure(section, name string) float64 {
	return number(c.redis.InfoMap(c.ctx, section).Item(section, name))
}

// roundTrips counts Redis's reads from its clients. A round trip is one, unless it sends much.
func (c *cluster) roundTrips() float64 { return c.redisFigure("Stats", "total_reads_processed") }

func (c *cluster) redisSeconds() float64 { return redisCPU(c.ctx, c.redis) }

// keepAOF stops Redis from rewriting its append-only file, which would shrink it, and slow whichever turn it fell in.
func (c *cluster) keepAOF() {
	testkit.Check(c.t, c.redis.ConfigSet(c.ctx, "auto-aof-rewrite-percentage", "0").Err())
}

// scripts says how many scripts Redis has run, and for how long.
func (c *cluster) scripts() (runs, seconds float64) {
	var micros float64
	testkit.Must(fmt.Sscanf(c.redis.InfoMap(c.ctx, "commandstats").Item("Commandstats", "cmdstat_evalsha"), "calls=%f,usec=%f", &runs, &micros))
	return runs, micros / 1e6
}

func benchIdle(b *testing.B) {
	b.Helper()
	c := noOpFleet(b)
	c.defineMany(1000)
	const window = 5 * time.Second
	var rates []float64
	for range 3 {
		before := c.roundTrips()
		time.Sleep(window)
		rates = append(rates, (c.roundTrips()-before)/window.Seconds())
	}
	fmt.Println("1,000 functions, defined and idle")
	target{name: "Idle round trips", figure: medianOf(rates), limit: 50, unit: " a second"}.record()
}

func benchAgent(b *testing.B) {
	b.Helper()
	path, input := krmFunction(b, smallPackage)
	r := newWrapperBench(b, path)
	for _, s := range r.sides(input) {
		for range 100 {
			s.call()
		}
	}
	time.Sleep(15 * time.Second)
	agent := r.agents()[0]

	fmt.Println("Memory 15 s after 100 calls")
	for i, pid := range []int{agent, r.wrapper.Process.Pid} {
		fmt.Printf("  %-32s RSS %5.1f MB, of which %.1f MB is the program's file, which all copies on a machine share\n",
			[]string{"fnfleet-agent", filepath.Base(r.wrapper.Path)}[i], memoryOf(pid, "VmRSS")/1e6, memoryOf(pid, "RssFile")/1e6)
	}
	target{name: "An idle agent's RSS", figure: once(memoryOf(agent, "VmRSS") / 1e6), limit: 12, unit: " MB"}.record()
}

func benchBytes(b *testing.B) {
	b.Helper()
	n, input := scaled(100_000), kibibyte[:100]
	c, _ := stalled(b, 1, input)
	used := func() float64 {
		return c.redisFigure("Memory", "used_memory") - c.redisFigure("Memory", "mem_not_counted_for_evict")
	}
	before := used()
	id := c.submitMany(n, input, "held")["held"][pool.IDLength+1:] // keys have the id less its pool's
	each := (used()-before)/float64(n) - float64(len(input))

	fmt.Printf("%d queued jobs of %d bytes\n", n, len(input))
	for _, key := range testkit.Keys(c.redis, "*"+id+"*") {
		_, name, _ := strings.Cut(strings.Replace(key, id, "ID", 1), "}:")
		fmt.Printf("  %-32s %4d bytes\n", "the key "+name, testkit.Must(c.redis.MemoryUsage(c.ctx, key).Result()))
	}
	target{name: "A queued job beyond its payload", figure: once(each), limit: 900, unit: " bytes"}.record()
}

// benchSizing has no target. It shows what a job of 1 KiB costs each process.
func benchSizing(b *testing.B) {
	b.Helper()
	c := noOpFleet(b)
	c.defineNoOp("echo", noOpSlots)
	c.call("echo", "")
	c.keepAOF()
	sample := func() []float64 {
		runs, _ := c.scripts()
		var workers float64
		for _, worker := range c.workers {
			workers += c.cpuSeconds(worker)
		}
		return []float64{
			c.roundTrips(), runs, c.redisFigure("Stats", "total_commands_processed"), c.redisFigure("Persistence", "aof_current_size"),
			1e6 * c.redisSeconds(), 1e6 * c.cpuSeconds(c.dispatchers[0]), 1e6 * workers,
		}
	}
	fmt.Printf("%-24s %9s %12s %8s %9s %10s %9s %14s %11s\n",
		"For each job", "a second", "Redis reads", "scripts", "commands", "AOF bytes", "Redis µs", "dispatcher µs", "workers µs")
	measure := func(name string, n int, run func(n int) float64) {
		before := sample()
		rate := run(n)
		each := sample()
		for i := range each {
			each[i] = (each[i] - before[i]) / float64(n)
		}
		fmt.Printf("  %-22s %9.0f %12.1f %8.2f %9.0f %10.0f %9.0f %14.0f %11.0f\n", name, rate, each[0], each[1], each[2], each[3], each[4], each[5], each[6])
	}
	callers := func(callers int) func(int) float64 {
		return func(n int) float64 { return together(callers, n, func() { c.call("echo", kibibyte) }) }
	}
	measure("1 caller", scaled(5000), callers(1))
	measure("4 callers", scaled(10_000), callers(4))
	measure("64 callers", scaled(30_000), callers(64))
	measure("batches", scaled(50_000), func(n int) float64 { return c.drains(n, kibibyte, "echo") })
	for len(c.workers) < 16 {
		c.workers = append(c.workers, c.add("worker"))
	}
	measure("4 callers, 16 workers", scaled(10_000), callers(4))
}
