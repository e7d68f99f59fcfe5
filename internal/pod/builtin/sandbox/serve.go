package sandbox

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"syscall"
	"time"
)

const (
	// childFlag looks like a flag so that a test binary that lacks the call to
	// Serve refuses it, and does not run its tests again.
	childFlag = "--sandbox-child"
	// maxError bounds the error of a call, of which a script can make any length.
	maxError = 8 << 10
)

// A Handler does the work of a call, in a child. It must keep nothing for the next.
type Handler func(req Request, input []byte, log io.Writer) (output []byte, err error)

// A callHeader begins a call. The input follows it.
type callHeader struct {
	Request
	InputSize int
}

// A message is either a part of the log, which is sent at once so that it outlasts a crash, or the end of a call, which
// the output follows.
type message struct {
	Log []byte

	Done       bool
	OutputSize int
	TooLarge   bool
	Error      string
	Retire     bool // the child holds too much memory to be kept
}

// A pipe is one end of the connection between parent and child. Inputs and outputs
// pass beside gob, which would copy them and keep a buffer of their size.
type pipe struct {
	in      *bufio.Reader
	out     *bufio.Writer
	decoder *gob.Decoder
	encoder *gob.Encoder
}

func newPipe(from io.Reader, to io.Writer) *pipe {
	in, out := bufio.NewReader(from), bufio.NewWriter(to)
	return &pipe{in, out, gob.NewDecoder(in), gob.NewEncoder(out)}
}

func (p *pipe) send(head any, body []byte) error {
	err := p.encoder.Encode(head)
	_, _ = p.out.Write(body) // Flush has its error
	return errors.Join(err, p.out.Flush())
}

func (p *pipe) readBody(size int) ([]byte, error) {
	if size == 0 {
		return nil, nil
	}
	body := make([]byte, size)
	_, err := io.ReadFull(p.in, body)
	return body, err
}

// Serve returns at once, unless a Pool started this process. Then it answers
// calls for as long as the parent lives, and exits.
func Serve(handle Handler) {
	if len(os.Args) != 2 || os.Args[1] != childFlag {
		return
	}
	// The parent reads this pipe only after the end, so a long crash report must not wait for it.
	must(syscall.SetNonblock(syscall.Stderr, true))

	parent := newPipe(os.Stdin, os.Stdout)
	var memory int64
	must(parent.decoder.Decode(&memory))
	must(limitMemory(memory))

	// Reading goes on during a call: the end of the pipe is how a child learns
	// that its parent has died, in whatever way.
	type call struct {
		Request
		input []byte
	}
	calls := make(chan call)
	go func() {
		for {
			var header callHeader
			must(parent.decoder.Decode(&header))
			input, err := parent.readBody(header.InputSize)
			must(err)
			calls <- call{header.Request, input}
		}
	}()
	for c := range calls {
		req := c.Request
		if req.LargeAllocations {
			debug.SetGCPercent(10)
		}
		stop := watch(memory, req.CPU)
		output, err := handle(req, c.input, logSender{parent})
		stop()
		last := message{Done: true, Retire: req.LargeAllocations || memoryInUse() > memory/2}
		if errors.Is(err, ErrOutputTooLarge) || int64(len(output)) > req.MaxOutput {
			last.TooLarge, output = true, nil
		}
		last.OutputSize = len(output)
		if err != nil {
			last.Error = fmt.Sprintf("%.*s", maxError, err)
		}
		must(parent.send(last, output))
	}
}

type logSender struct{ parent *pipe }

func (l logSender) Write(p []byte) (int, error) {
	return len(p), l.parent.send(message{Log: p}, nil)
}

func must(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

const (
	// arena is how much address space Go reserves for its heap at a time.
	arena = 64 << 20
	// margin is how far below its limit a child collects garbage.
	margin = 24 << 20
	// maxStack is good for some 20,000 nested calls of a script.
	maxStack = 32 << 20
	// watchEvery is how often a running call's use is checked.
	watchEvery = 5 * time.Millisecond

	// A child exits with these codes when watch finds it over a limit. Go itself exits with 2 on a crash.
	exitOutOfMemory, exitOutOfTime = 80, 81
)

// overhead scales the limits to the race detector's shadow memory and slowness.
var overhead = func() uint32 {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return 4
	}
	return 1
}()

// limitMemory makes the kernel refuse an allocation that would take this process
// far past limit, which could use up the machine's memory before watch sees it. It
// limits address space, as RLIMIT_DATA lets one mapping of any size through
// when it replaces a reservation, which is how Go allocates.
func limitMemory(limit int64) error {
	debug.SetMaxStack(maxStack)
	debug.SetMemoryLimit(limit - margin)
	if runtime.GOOS != "linux" {
		return nil // only watch limits memory here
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
				os.Exit(exitOutOfMemory)
			}
			if cpu > 0 && processorTime() > deadline {
				os.Exit(exitOutOfTime)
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
