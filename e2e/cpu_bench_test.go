//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// cpuPart is a process, or several of one kind.
type cpuPart struct {
	name string
	// seconds returns the CPU that it has used so far.
	seconds func() float64
}

// cpuMeter adds up what the processes of one side of a comparison use in that side's turns. A nil one does nothing.
type cpuMeter struct {
	parts []cpuPart
	spent []float64
}

func newCPUMeter(parts ...cpuPart) *cpuMeter {
	return &cpuMeter{parts: parts, spent: make([]float64, len(parts))}
}

func (m *cpuMeter) start() { m.add(-1) }
func (m *cpuMeter) stop()  { m.add(1) }

func (m *cpuMeter) add(sign float64) {
	if m == nil {
		return
	}
	for i, part := range m.parts {
		m.spent[i] += sign * part.seconds()
	}
}

func (m *cpuMeter) print(jobs int) {
	if m == nil {
		return
	}
	var (
		each []string
		all  float64
	)
	for i, part := range m.parts {
		micros := 1e6 * m.spent[i] / float64(jobs)
		each, all = append(each, fmt.Sprintf("%s %.0f", part.name, micros)), all+micros
	}
	fmt.Printf("    CPU µs a job: %s; in all %.0f\n", strings.Join(each, ", "), all)
}

func processPart(name string, pid int) cpuPart {
	return cpuPart{name, func() float64 { return ownCPU(pid) }}
}

// callerPart is the benchmark itself.
var callerPart = processPart("caller", os.Getpid())

func (c *cluster) agentPart() cpuPart {
	return cpuPart{"agent", func() float64 { return ownCPU(c.agents()...) }}
}

// fleetCPU has each process of a fleet with one of each role, and any more.
func (c *cluster) fleetCPU(more ...cpuPart) *cpuMeter {
	role := func(n *node) cpuPart { return processPart(n.Args[1], n.Process.Process.Pid) }
	parts := []cpuPart{role(c.dispatchers[0]), role(c.workers[0]), role(c.schedulers[0]), c.agentPart(), {"Redis", c.redisSeconds}}
	return newCPUMeter(append(append(parts, more...), callerPart)...)
}

func redisCPU(ctx context.Context, rdb *redis.Client) float64 {
	info := rdb.InfoMap(ctx, "CPU")
	return number(info.Item("CPU", "used_cpu_user")) + number(info.Item("CPU", "used_cpu_sys"))
}

// ownCPU returns the seconds of CPU that some processes have used.
func ownCPU(pids ...int) float64 { return statSeconds(11, pids) }

// childrenCPU returns those that their ended children used.
func childrenCPU(pids ...int) float64 { return statSeconds(13, pids) }

// statSeconds adds a user time and the system time that follows it in /proc/PID/stat. Fields count from the state.
func statSeconds(field int, pids []int) (seconds float64) {
	const ticks = 100
	for _, pid := range pids {
		stat := string(testkit.Must(os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")))
		fields := strings.Fields(stat[strings.LastIndex(stat, ")")+1:])
		seconds += (number(fields[field]) + number(fields[field+1])) / ticks
	}
	return seconds
}
