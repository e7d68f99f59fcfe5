//go:build e2e

package e2e

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/api/client"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

var overloadFor = flag.Duration("overload", 30*time.Second, "the `duration` of BenchmarkOverload")

const (
	// Two pools of five slots each take half a second for a job.
	capacity, excess = 20, 10
	// overloadTTL keeps results so briefly that keys level off within the first third of the shortest run.
	overloadTTL = 5 * time.Second
)

// latencies may be added to from many goroutines.
type latencies struct {
	mu  sync.Mutex
	all []time.Duration
}

func (l *latencies) add(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(l.all, d)
}

func (l *latencies) String() string {
	if len(l.all) == 0 {
		return "none"
	}
	slices.Sort(l.all)
	ms := func(percentile int) float64 { return l.all[len(l.all)*percentile/100].Seconds() * 1000 }
	return fmt.Sprintf("p50 %.1f ms, p99 %.1f ms", ms(50), ms(99))
}

// BenchmarkOverload offers a fleet ten times what its pools can serve. It fails if an accepted job does not give
// its output, or if anything keeps growing.
func BenchmarkOverload(b *testing.B) {
	c := newCluster(b, "--appendonly", "yes").startSized(2, 2, 1, "FNFLEET_TICK=1s", "FNFLEET_RESULT_TTL="+overloadTTL.String())
	c.ctx = b.Context()
	functions := []string{"one", "two"}
	for _, name := range functions {
		c.define(name, "cat; sleep 0.5", "maxQueued: 20", "pods: {min: 1, max: 1, concurrency: 5}")
		c.call(name, "")
	}

	var (
		callers  sync.WaitGroup
		refusals latencies
		finished [2]atomic.Int64 // asynchronous and synchronous jobs
		offered  int
	)
	end := time.Now().Add(*overloadFor)
	callers.Go(func() {
		// Callers come on time whatever became of the others, as those of a real fleet do.
		for due := time.Now(); due.Before(end); due = due.Add(time.Second / (capacity * excess)) {
			time.Sleep(time.Until(due))
			offered++
			n := offered
			callers.Go(func() {
				began, way := time.Now(), n/4%2
				switch accepted, err := c.offer([]*client.Client{c.fleet, c.other}[n%2], functions[n/2%2], strconv.Itoa(n), way == 1); {
				case err == nil:
					finished[way].Add(1)
				case !accepted && status.Code(err) == codes.ResourceExhausted && strings.Contains(err.Error(), "spec.maxQueued"):
					refusals.add(time.Since(began))
				default:
					b.Errorf("job %d: %v", n, err)
				}
			})
		}
	})
	samples := map[string][]float64{}
	for ticks := time.Tick(*overloadFor / 60); time.Now().Before(end); <-ticks {
		for name, value := range c.sample() {
			samples[name] = append(samples[name], value)
		}
	}
	callers.Wait()

	fmt.Printf("%d jobs offered in %s, to pools that serve %d a second; results are kept for %s\n", offered, *overloadFor, capacity, overloadTTL)
	fmt.Printf("  %d asynchronous and %d synchronous ones finished, with the right output\n", finished[0].Load(), finished[1].Load())
	fmt.Printf("  %d refused: %s\n  %-28s %8s %8s %8s\n", len(refusals.all), &refusals, "median of each third", "first", "middle", "last")
	for _, name := range slices.Sorted(maps.Keys(samples)) {
		var thirds [3]float64
		for i, all := 0, samples[name]; i < 3; i++ {
			third := slices.Sorted(slices.Values(all[i*len(all)/3 : (i+1)*len(all)/3]))
			thirds[i] = third[len(third)/2]
		}
		fmt.Printf("  %-28s %8.1f %8.1f %8.1f\n", name, thirds[0], thirds[1], thirds[2])
		// What grows steadily from nothing is two thirds higher. The constant allows for small counts.
		if thirds[2] > 1.2*thirds[1]+8 {
			b.Errorf("%s does not level off", name)
		}
	}
	if finished[0].Load() == 0 || finished[1].Load() == 0 || len(refusals.all) < offered/2 {
		b.Error("the fleet served nothing of one kind, or was not overloaded")
	}
	b.ReportMetric(0, "ns/op")
}

// offer follows one job to its end. A synchronous one is not known to have been accepted until then.
func (c *cluster) offer(fleet *client.Client, function, input string, synchronous bool) (accepted bool, err error) {
	ctx, cancel := context.WithTimeout(c.ctx, testkit.WaitTimeout)
	defer cancel()
	var result *client.Result
	if synchronous {
		result, err = fleet.Run(ctx, function, []byte(input))
	} else if job, refusal := fleet.Submit(ctx, function, []byte(input)); refusal != nil {
		return false, refusal
	} else {
		accepted = true
		result, err = fleet.Wait(ctx, job.GetId())
	}
	if err == nil && string(result.Output) != input {
		return true, fmt.Errorf("its output is %q", result.Output)
	}
	return accepted, err
}

// sample measures each process of the fleet, and Redis.
func (c *cluster) sample() map[string]float64 {
	info := c.redis.InfoMap(c.ctx)
	sample := map[string]float64{
		"Redis keys":     float64(testkit.Must(c.redis.DBSize(c.ctx).Result())),
		"Redis clients":  number(info.Item("Clients", "connected_clients")),
		"Redis, 100 KiB": number(info.Item("Memory", "used_memory")) / (100 << 10),
	}
	for _, nodes := range [][]*node{c.dispatchers, c.workers, c.schedulers} {
		for i, n := range nodes {
			name, metrics := fmt.Sprint(n.Args[1], " ", i+1), c.metrics(n)
			sample[name+" RSS, MiB"] = metricOf(metrics, "process_resident_memory_bytes") / (1 << 20)
			sample[name+" goroutines"] = metricOf(metrics, "go_goroutines")
			for _, file := range testkit.Must(filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", n.Process.Process.Pid))) {
				if target, _ := os.Readlink(file); strings.HasPrefix(target, "socket:") {
					sample[name+" sockets"]++
				}
			}
		}
	}
	return sample
}
