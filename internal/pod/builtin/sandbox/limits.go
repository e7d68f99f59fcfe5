package sandbox

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"syscall"
	"time"
)

const (
	// arena is how much address space Go reserves for its heap at a time.
	arena = 64 << 20
	// margin is how far below its limit a child collects garbage.
	margin = 24 << 20
	// maxStack is good for some 20,000 nested calls of a script.
	maxStack = 32 << 20
	// watchEvery is how often a running call's use is checked.
	watchEvery = 5 * time.Millisecond

	outOfTime = "out of processor time"
)

// overhead scales the limits to the race detector's shadow memory and slowness.
var overhead = func() uint32 {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return 4
	}
	return 1
}()

// limitMemory has the kernel refuse this process an allocation that would take it
// far past limit, and so into the machine's memory before watch can see that. It
// limits address space, as RLIMIT_DATA lets one mapping of any size through
// when it replaces a reservation, which is how Go allocates.
func limitMemory(limit int64) error {
	debug.SetMaxStack(maxStack)
	debug.SetMemoryLimit(limit - margin)
	if runtime.GOOS != "linux" {
		return nil // watch is all there is
	}

	statm, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		return err
	}
	var pages uint64
	if _, err := fmt.Sscan(string(statm), &pages); err != nil {
		return fmt.Errorf("read /proc/self/statm: %w", err)
	}
	// A slice that grows leaves gaps, which take address space and no memory. Half an arena is for the runtime's own tables.
	size := pages*uint64(os.Getpagesize()) + uint64(limit*3/2+arena/2)*uint64(overhead) //nolint:gosec // They are positive.
	var current syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_AS, &current); err != nil {
		return err
	}
	size = min(size, current.Cur)
	return syscall.Setrlimit(syscall.RLIMIT_AS, &syscall.Rlimit{Cur: size, Max: size})
}

// watch ends the process if it goes over its limits before stop is called.
// Steps alone do not bound time, since one step can sort a long list.
func watch(memory int64, cpu time.Duration) (stop func()) {
	deadline := processorTime() + cpu*time.Duration(overhead)
	done := make(chan struct{})
	go func() {
		for tick := time.Tick(watchEvery); ; {
			select {
			case <-done:
				return
			case <-tick:
			}
			if memoryInUse() > memory || isHeapFull(memory) {
				die("out of memory")
			}
			if cpu > 0 && processorTime() > deadline {
				die(outOfTime)
			}
		}
	}()
	return func() { done <- struct{}{} }
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	must(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// memoryInUse is what Go has taken from the system and not given back.
func memoryInUse() int64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64()) //nolint:gosec // It is far below the overflow.
}

// isHeapFull reports whether so little can be freed that the call would do nothing but collect garbage.
func isHeapFull(memory int64) bool {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/heap/goal:bytes"}}
	metrics.Read(samples)
	live, goal := int64(samples[0].Value.Uint64()), int64(samples[1].Value.Uint64()) //nolint:gosec // They are far below the overflow.
	return live > memory/2 && goal-live < margin/2
}
