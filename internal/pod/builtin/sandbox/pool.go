// Package sandbox runs built-in functions in child processes with limits on memory and time, because Go can neither
// bound what a goroutine allocates nor stop it. It does not keep a script from files and the network: the interpreter does.
//
// A child is this executable, started again with none of its parent's environment. It takes one call at a time, and is
// kept for the next, as a start costs more than most calls do. pool.go is the parent's side, and serve.go the child's.
package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/fnfleet/fnfleet/internal/platform/membudget"
)

// A Request is one call.
type Request struct {
	// Function and Steps are for the Handler.
	Function string
	Steps    uint64
	// Memory is how many bytes the call is expected to need. If it needs more, it is run again with the whole budget.
	Memory int64
	// LargeAllocations says that it allocates large blocks, so garbage must be collected long before the limit.
	LargeAllocations bool
	// CPU bounds its processor time, unless it is 0.
	CPU time.Duration
	// MaxOutput bounds its output.
	MaxOutput int64
}

// ErrOutputTooLarge is the error of a call whose output is, or would be, over its limit. A Handler may return it too.
var ErrOutputTooLarge = errors.New("the output is too large")

// Config sizes a Pool.
type Config struct {
	// Budget is the memory of all children together, and so the limit of one call.
	Budget *membudget.Budget
	// Memory is the limit of the smallest child. Only a child of that size is kept for another call.
	Memory int64
	// Idle is how long a child waits for its next call.
	Idle time.Duration
}

// A Pool starts children as calls need them. It is safe for concurrent use,
// and has no goroutine between calls.
type Pool struct {
	config Config

	mu   sync.Mutex
	idle []idleChild // the most recently used is last, so that unneeded ones expire
}

type idleChild struct {
	child  *child
	expiry *time.Timer
}

// NewPool returns a pool with no children yet.
func NewPool(config Config) *Pool { return &Pool{config: config} }

// Call waits for memory in the budget, and returns what the Handler of a child returns. If the
// child dies or ctx ends first, there is only an error.
func (p *Pool) Call(ctx context.Context, req Request, input []byte, log io.Writer) ([]byte, error) {
	all, once := p.config.Budget.Size(), &replayedLog{Writer: log}
	memory := min(max(req.Memory, p.config.Memory), all)
	output, err := p.callWith(ctx, memory, req, input, once)
	if _, tooSmall := errors.AsType[memoryError](err); tooSmall && memory < all {
		once.skip = once.written
		return p.callWith(ctx, all, req, input, once)
	}
	return output, err
}

// replayedLog leaves out what a call that is run again has written before.
type replayedLog struct {
	io.Writer
	written, skip int
}

func (l *replayedLog) Write(p []byte) (int, error) {
	seen := min(l.skip, len(p))
	l.skip -= seen
	l.written += len(p) - seen
	if seen == len(p) {
		return seen, nil
	}
	n, err := l.Writer.Write(p[seen:])
	return seen + n, err
}

func (p *Pool) callWith(ctx context.Context, memory int64, req Request, input []byte, log io.Writer) ([]byte, error) {
	release, err := p.config.Budget.Reserve(ctx, memory)
	if err != nil {
		return nil, err
	}
	defer release()

	for {
		c, err := p.take(memory)
		if err != nil {
			return nil, err
		}
		reused := c.used
		last, output, err := c.call(ctx, req, input, log)
		switch {
		case reused && errors.Is(err, errUnsent):
			continue // something killed it while it was idle
		case err != nil:
			return nil, err
		case last.Retire || memory > p.config.Memory:
			c.stop()
		default:
			p.keep(c)
		}
		switch {
		case last.TooLarge:
			return nil, ErrOutputTooLarge
		case last.Error != "":
			return output, errors.New(last.Error)
		}
		return output, nil
	}
}

// take returns a child with a memory limit, and starts one only when no idle child is left. Idle children use memory but
// reserve none in the budget, so this is what keeps them within it.
func (p *Pool) take(memory int64) (*child, error) {
	for c := p.pop(); c != nil; c = p.pop() {
		if c.memory == memory {
			return c, nil
		}
		c.stop()
	}
	return start(memory, memory > p.config.Memory)
}

func (p *Pool) pop() *child {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return nil
	}
	last := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	last.expiry.Stop()
	return last.child
}

func (p *Pool) keep(c *child) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, idleChild{c, time.AfterFunc(p.config.Idle, func() { p.expire(c) })})
}

func (p *Pool) expire(c *child) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// A call may have taken it just as the timer fired.
	if i := slices.IndexFunc(p.idle, func(e idleChild) bool { return e.child == c }); i >= 0 {
		p.idle = slices.Delete(p.idle, i, i+1)
		c.stop()
	}
}

// errUnsent marks a call that the child cannot have begun.
var errUnsent = errors.New("cannot reach the function's process")

// A child is the parent's end of a process in Serve. The process is sent its memory limit once, and
// then a callHeader and an input for each call. It answers with messages.
type child struct {
	*pipe
	cmd    *exec.Cmd
	memory int64
	stderr io.Reader
	used   bool
}

func start(memory int64, isLarge bool) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("find the program to run the function in: %w", err)
	}
	cmd := exec.Command(self, childFlag) //nolint:gosec,noctx // It is this program, and outlives the call.
	// Threads, and the C library's arena for each, count against the memory limit.
	cmd.Env = []string{"GOMAXPROCS=2", "MALLOC_ARENA_MAX=1", "TZ=UTC"}
	if isLarge {
		// Near the limit, a concurrent collection of a large heap falls behind the call, which would die of its garbage.
		cmd.Env = append(cmd.Env, "GODEBUG=gcstoptheworld=1")
	}
	// A Ctrl-C is for the parent, which may want to finish its calls.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdin, errIn := cmd.StdinPipe()
	stdout, errOut := cmd.StdoutPipe()
	stderr, errErr := cmd.StderrPipe()
	cmd.Err = cmp.Or(cmd.Err, errIn, errOut, errErr) // Start returns it, and closes the pipes
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start a process for the function: %w", err)
	}
	return &child{pipe: newPipe(stdout, stdin), cmd: cmd, memory: memory, stderr: stderr}, nil
}

// call returns the last message of a call, and its output. After an error the child is gone.
func (c *child) call(ctx context.Context, req Request, input []byte, log io.Writer) (message, []byte, error) {
	cancelKill := context.AfterFunc(ctx, func() { _ = c.cmd.Process.Kill() })
	last, output, err := c.exchange(ctx, req, input, log)
	switch {
	case !cancelKill() || ctx.Err() != nil:
		c.stop()
		return message{}, nil, ctx.Err()
	case errors.Is(err, errUnsent):
		return message{}, nil, fmt.Errorf("%w: %w", errUnsent, c.causeOfDeath(req))
	case err != nil:
		return message{}, nil, c.causeOfDeath(req)
	}
	return last, output, nil
}

func (c *child) exchange(ctx context.Context, req Request, input []byte, log io.Writer) (last message, output []byte, err error) {
	if !c.used && c.send(c.memory, nil) != nil || c.send(callHeader{req, len(input)}, input) != nil {
		return last, nil, errUnsent
	}
	for c.used = true; !last.Done; {
		last = message{}
		if err := c.decoder.Decode(&last); err != nil {
			return last, nil, err
		}
		_, _ = log.Write(last.Log) // a broken log is no reason to fail the call
	}
	if err := membudget.ReserveOutput(ctx, int64(last.OutputSize)); err != nil {
		return last, nil, err
	}
	output, err = c.readBody(last.OutputSize)
	return last, output, err
}

// stop ends the child, and returns what it wrote on standard error.
func (c *child) stop() []byte {
	_ = c.cmd.Process.Kill()
	stderr, _ := io.ReadAll(c.stderr)
	_ = c.cmd.Wait()
	return stderr
}

// outOfMemory matches what Go, the C library and the race detector print as they crash on a refused allocation.
var outOfMemory = regexp.MustCompile(`out of memory|(cannot|failed to) allocate|address space collisions|pthread_create failed`)

// A memoryError is the limit, in bytes, that a call went over.
type memoryError int64

func (limit memoryError) Error() string {
	return fmt.Sprintf("the call went over its memory limit of %s; split the package, or look for a value that grows without end",
		humanize.IBytes(uint64(limit))) //nolint:gosec // It is positive.
}

// causeOfDeath stops the child and says why it ended. A child that finds itself over a limit exits with a code of its
// own. A crash of the Go runtime has no such code, and is recognised by its text.
func (c *child) causeOfDeath(req Request) error {
	stderr := c.stop()
	switch code := c.cmd.ProcessState.ExitCode(); {
	case bytes.Contains(stderr, []byte("stack overflow")):
		return fmt.Errorf("the script went over its stack limit of %s; look for recursion that never ends", humanize.IBytes(maxStack))
	case code == exitOutOfMemory || outOfMemory.Match(stderr):
		return memoryError(c.memory)
	case code == exitOutOfTime:
		return fmt.Errorf("the script went over its limit of %s of processor time; look for a loop that never ends, or split the package", req.CPU)
	default:
		line, _, _ := bytes.Cut(stderr, []byte("\n"))
		return fmt.Errorf("the function's process ended with %s %.200q; if it was killed, see whether the worker is short of memory",
			c.cmd.ProcessState, line)
	}
}
