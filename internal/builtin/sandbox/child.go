package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"syscall"

	"github.com/dustin/go-humanize"
)

// errUnsent marks a call that the child cannot have begun.
var errUnsent = errors.New("cannot reach the script's process")

// A child is the parent's end of a process in Serve. It is sent its Limits and
// then inputs, and answers each input with messages.
type child struct {
	cmd    *exec.Cmd
	limits Limits
	send   *gob.Encoder
	recv   *gob.Decoder
	stderr io.Reader
	used   bool
}

// A message is a part of the log, sent at once so that it outlasts a crash, or
// the end of a call.
type message struct {
	Log []byte

	Done   bool
	Output []byte
	Error  string
	Spent  bool // the child has too little memory left to be fair to another call
}

func start(limits Limits) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("find the program to run the script in: %w", err)
	}
	cmd := exec.Command(self, childFlag) //nolint:gosec,noctx // It is this program, and outlives the call.
	// Threads, and the C library's arena for each, count against the memory limit.
	cmd.Env = []string{"GOMAXPROCS=2", "MALLOC_ARENA_MAX=1", "TZ=UTC"}
	// A Ctrl-C is for the parent, which may want to finish its calls.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdin, errIn := cmd.StdinPipe()
	stdout, errOut := cmd.StdoutPipe()
	stderr, errErr := cmd.StderrPipe()
	cmd.Err = cmp.Or(cmd.Err, errIn, errOut, errErr) // Start returns it, and closes the pipes
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start a process for the script: %w", err)
	}
	return &child{cmd: cmd, limits: limits, send: gob.NewEncoder(stdin), recv: gob.NewDecoder(stdout), stderr: stderr}, nil
}

// call returns the last message of a call. After an error the child is gone.
func (c *child) call(ctx context.Context, input []byte, log io.Writer) (message, error) {
	spare := context.AfterFunc(ctx, func() { _ = c.cmd.Process.Kill() })
	last, err := c.exchange(input, log)
	switch {
	case !spare():
		c.stop()
		return message{}, ctx.Err()
	case errors.Is(err, errUnsent):
		return message{}, fmt.Errorf("%w: %w", errUnsent, c.causeOfDeath())
	case err != nil:
		return message{}, c.causeOfDeath()
	}
	return last, nil
}

func (c *child) exchange(input []byte, log io.Writer) (message, error) {
	if !c.used && c.send.Encode(c.limits) != nil || c.send.Encode(input) != nil {
		return message{}, errUnsent
	}
	c.used = true
	for {
		var m message
		if err := c.recv.Decode(&m); err != nil || m.Done {
			return m, err
		}
		_, _ = log.Write(m.Log) // a broken log is no reason to fail the script
	}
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

func (c *child) causeOfDeath() error {
	switch stderr := c.stop(); {
	case bytes.Contains(stderr, []byte("stack overflow")):
		return fmt.Errorf("the script went over its stack limit of %s; look for recursion that never ends", humanize.IBytes(maxStack))
	case noMemory.Match(stderr):
		return fmt.Errorf("the script went over its memory limit of %s; look for a value that grows without end, or split the package",
			humanize.IBytes(c.limits.Memory))
	case bytes.Contains(stderr, []byte(outOfTime)):
		return fmt.Errorf("the script went over its limit of %s of processor time; look for a loop that never ends, or split the package", c.limits.CPU)
	default:
		line, _, _ := bytes.Cut(stderr, []byte("\n"))
		return fmt.Errorf("the script's process ended with %s %.200q; if it was killed, see whether the worker is short of memory", c.cmd.ProcessState, line)
	}
}
