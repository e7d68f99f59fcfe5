//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// redisFigure reads a number of Redis's INFO.
func (c *cluster) redisFigure(section, name string) float64 {
	return number(c.redis.InfoMap(c.ctx, section).Item(section, name))
}

// trips counts Redis's reads from its clients. A round trip is one, unless it sends much.
func (c *cluster) trips() float64 { return c.redisFigure("Stats", "total_reads_processed") }

func benchIdle(b *testing.B) {
	b.Helper()
	c := noOpFleet(b)
	c.defineMany(1000)
	const window = 5 * time.Second
	var rates []float64
	for range 3 {
		before := c.trips()
		time.Sleep(window)
		rates = append(rates, (c.trips()-before)/window.Seconds())
	}
	fmt.Println("1,000 functions, defined and idle")
	target{name: "Idle round trips", figure: medianOf(rates), limit: 50, unit: " a second"}.record()
}

func benchAgent(b *testing.B) {
	b.Helper()
	path, input := krmFunction(smallPackage)
	r := newRivals(b, path)
	for _, s := range r.sides(input) {
		for range 100 {
			s.call()
		}
	}
	time.Sleep(15 * time.Second)
	var pod struct{ PID int }
	testkit.Check(b, json.Unmarshal(testkit.Must(os.ReadFile(filepath.Join(r.dir, "pods", "default", r.backendPods()[0].Name, "pod.json"))), &pod))

	fmt.Println("Memory 15 s after 100 calls")
	for i, pid := range []int{pod.PID, r.wrapper.Process.Pid} {
		fmt.Printf("  %-32s RSS %5.1f MB, of which %.1f MB is the program's file, which all copies on a machine share\n",
			[]string{"fnfleet-agent", filepath.Base(r.wrapper.Path)}[i], memoryOf(pid, "VmRSS")/1e6, memoryOf(pid, "RssFile")/1e6)
	}
	target{name: "An idle agent's RSS", figure: once(memoryOf(pod.PID, "VmRSS") / 1e6), limit: 12, unit: " MB"}.record()
}

func benchBytes(b *testing.B) {
	b.Helper()
	n, input := scaled(100_000), kibibyte[:100]
	c, _ := stalled(b, 1, input)
	used := func() float64 {
		return c.redisFigure("Memory", "used_memory") - c.redisFigure("Memory", "mem_not_counted_for_evict")
	}
	before := used()
	id := c.submitMany(n, input, "held")["held"]
	each := (used()-before)/float64(n) - float64(len(input))

	fmt.Printf("%d queued jobs of %d bytes\n", n, len(input))
	for _, key := range testkit.Keys(c.redis, "*"+id+"*") {
		_, name, _ := strings.Cut(strings.Replace(key, id, "ID", 1), "}:")
		fmt.Printf("  %-32s %4d bytes\n", "the key "+name, testkit.Must(c.redis.MemoryUsage(c.ctx, key).Result()))
	}
	target{name: "A queued job beyond its payload", figure: once(each), limit: 1000, unit: " bytes"}.record()
}

// benchSizing has no target. It shows what a job of 1 KiB costs each process.
func benchSizing(b *testing.B) {
	b.Helper()
	c := noOpFleet(b)
	c.defineNoOp("echo", noOpSlots)
	c.call("echo", "")
	sample := func() []float64 {
		return []float64{
			c.trips(), c.redisFigure("Stats", "total_commands_processed"),
			1e6 * (c.redisFigure("CPU", "used_cpu_user") + c.redisFigure("CPU", "used_cpu_sys")),
			1e6 * c.cpuSeconds(c.dispatchers[0]), 1e6 * c.cpuSeconds(c.workers[0]),
		}
	}
	fmt.Printf("%-16s %12s %12s %12s %12s %14s %12s\n", "For each job", "a second", "Redis reads", "commands", "Redis µs", "dispatcher µs", "worker µs")
	measure := func(name string, n int, run func(n int) float64) {
		before := sample()
		rate := run(n)
		each := sample()
		for i := range each {
			each[i] = (each[i] - before[i]) / float64(n)
		}
		fmt.Printf("  %-14s %12.0f %12.1f %12.0f %12.0f %14.0f %12.0f\n", name, rate, each[0], each[1], each[2], each[3], each[4])
	}
	call := func() { c.call("echo", kibibyte) }
	measure("one caller", scaled(5000), func(n int) float64 { return together(1, n, call) })
	measure("64 callers", scaled(30_000), func(n int) float64 { return together(64, n, call) })
	measure("batches", scaled(50_000), func(n int) float64 { return c.drains(n, kibibyte, "echo") })
}
