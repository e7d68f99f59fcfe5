// Package sandbox runs built-in functions in child processes, because Go can
// neither bound what a goroutine allocates nor stop it.
//
// A child is this executable, started again with no environment of its
// parent's. It takes one call at a time, and is kept for the next, as a start
// costs more than most calls do. The interpreter, not the sandbox, is what
// keeps a script from files and the network.
package sandbox

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/fnfleet/fnfleet/internal/platform/membudget"
)

// A Request is one call.
type Request struct {
	// Function and Steps are for the Handler.
	Function string
	Steps    uint64
	// Memory is how many bytes the call is expected to need. If it needs more, it is run again with all there is.
	Memory int64
	// LargeAllocations says that it allocates much of that at a time, so garbage must be collected long before the limit.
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
	// Room is the memory of all children together, and so the limit of one call.
	Room *membudget.Lane
	// Memory is the least that a child has. Only a child of that size is kept.
	Memory int64
	// Idle is how long a child waits for its next call.
	Idle time.Duration
}

// A Pool starts children as calls need them. It is safe for concurrent use,
// and has no goroutine between calls.
type Pool struct {
	config Config

	mu   sync.Mutex
	idle []idler // the most recently used is last, so that spare ones expire
}

type idler struct {
	child  *child
	expiry *time.Timer
}

// NewPool returns a pool with no children yet.
func NewPool(config Config) *Pool { return &Pool{config: config} }

// Call waits for room, and returns what the Handler of a child returns. If the
// child dies or ctx ends first, there is only an error.
func (p *Pool) Call(ctx context.Context, req Request, input []byte, log io.Writer) ([]byte, error) {
	all, once := p.config.Room.Size(), &replayedLog{Writer: log}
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
	if l.skip, l.written = l.skip-seen, l.written+len(p)-seen; seen == len(p) {
		return seen, nil
	}
	n, err := l.Writer.Write(p[seen:])
	return seen + n, err
}

func (p *Pool) callWith(ctx context.Context, memory int64, req Request, input []byte, log io.Writer) ([]byte, error) {
	release, err := p.config.Room.Reserve(ctx, memory)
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
		case last.Spent || memory > p.config.Memory:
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

// take starts a child only when none is idle. That keeps idle children, which
// hold memory but no room, within the pool's total too.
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
	p.idle = append(p.idle, idler{c, time.AfterFunc(p.config.Idle, func() { p.expire(c) })})
}

func (p *Pool) expire(c *child) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// A call may have taken it just as the timer fired.
	if i := slices.IndexFunc(p.idle, func(e idler) bool { return e.child == c }); i >= 0 {
		p.idle = slices.Delete(p.idle, i, i+1)
		c.stop()
	}
}
