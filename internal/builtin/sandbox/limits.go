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
	// maxStack is good for some 20,000 nested calls of a script.
	maxStack = 32 << 20
	// watchEvery is how often a running call's use is checked.
	watchEvery = 20 * time.Millisecond

	outOfTime = "out of processor time"
)

// overhead scales the limits to the race detector's shadow memory and slowness.
var overhead = func() uint32 {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return 4
	}
	return 1
}()

// limitMemory has the kernel refuse this process more than limit bytes. It
// limits address space, as RLIMIT_DATA lets one mapping of any size through
// when it replaces a reservation, which is how Go allocates.
func limitMemory(limit uint64) error {
	debug.SetMaxStack(maxStack)
	// The first arena may have next to no room. Collect before the others are full.
	debug.SetMemoryLimit(int64(limit-arena) * 7 / 8) //nolint:gosec // It is far below the overflow.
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
	// One arena is reserved already. Half of one is for the runtime's own tables.
	size := pages*uint64(os.Getpagesize()) + (limit-arena/2)*uint64(overhead) //nolint:gosec // It is positive.
	var current syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_AS, &current); err != nil {
		return err
	}
	size = min(size, current.Cur)
	return syscall.Setrlimit(syscall.RLIMIT_AS, &syscall.Rlimit{Cur: size, Max: size})
}

// watch ends the process if it goes over its limits before stop is called.
// Steps alone do not bound time, since one step can sort a long list.
func watch(limits Limits) (stop func()) {
	deadline := processorTime() + limits.CPU*time.Duration(overhead)
	done := make(chan struct{})
	go func() {
		for tick := time.Tick(watchEvery); ; {
			select {
			case <-done:
				return
			case <-tick:
			}
			if memoryMapped() > limits.Memory {
				die("out of memory")
			}
			if processorTime() > deadline {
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

// memoryMapped never falls: Go keeps the address space of what it frees.
func memoryMapped() uint64 {
	sample := []metrics.Sample{{Name: "/memory/classes/total:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
