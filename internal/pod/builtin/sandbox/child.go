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
	"syscall"

	"github.com/dustin/go-humanize"

	"github.com/fnfleet/fnfleet/internal/platform/membudget"
)

// errUnsent marks a call that the child cannot have begun.
var errUnsent = errors.New("cannot reach the function's process")

// A child is the parent's end of a process in Serve. It is sent its memory limit and
// then orders, and answers each order with messages.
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
	spare := context.AfterFunc(ctx, func() { _ = c.cmd.Process.Kill() })
	last, output, err := c.exchange(ctx, req, input, log)
	switch {
	case !spare() || ctx.Err() != nil:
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
	if !c.used && c.send(c.memory, nil) != nil || c.send(order{req, len(input)}, input) != nil {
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

// noMemory has the words in which Go, the C library and the race detector die
// of a refused allocation.
var noMemory = regexp.MustCompile(`out of memory|(cannot|failed to) allocate|address space collisions|pthread_create failed`)

// A memoryError is the limit, in bytes, that a call went over.
type memoryError int64

func (limit memoryError) Error() string {
	return fmt.Sprintf("the call went over its memory limit of %s; split the package, or look for a value that grows without end",
		humanize.IBytes(uint64(limit))) //nolint:gosec // It is positive.
}

func (c *child) causeOfDeath(req Request) error {
	switch stderr := c.stop(); {
	case bytes.Contains(stderr, []byte("stack overflow")):
		return fmt.Errorf("the script went over its stack limit of %s; look for recursion that never ends", humanize.IBytes(maxStack))
	case noMemory.Match(stderr):
		return memoryError(c.memory)
	case bytes.Contains(stderr, []byte(outOfTime)):
		return fmt.Errorf("the script went over its limit of %s of processor time; look for a loop that never ends, or split the package", req.CPU)
	default:
		line, _, _ := bytes.Cut(stderr, []byte("\n"))
		return fmt.Errorf("the function's process ended with %s %.200q; if it was killed, see whether the worker is short of memory", c.cmd.ProcessState, line)
	}
}
