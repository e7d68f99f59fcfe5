// Package sandbox runs untrusted scripts in child processes, because Go can
// neither bound what a goroutine allocates nor stop it.
//
// A child is this executable, started again with no environment of its
// parent's. It takes one call at a time, and is kept for the next, as a start
// costs more than most scripts do. The interpreter, not the sandbox, is what
// keeps a script from files and the network.
package sandbox

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// Limits bound one call.
type Limits struct {
	// Memory is in bytes. Go grows its heap by 64 MiB at a time, so use a
	// multiple of that, and at least 128 MiB.
	Memory uint64
	CPU    time.Duration
	// Steps is for the Handler to enforce.
	Steps uint64
}

// Config sizes a Pool.
type Config struct {
	// Slots is how many times Limits all children may have together.
	Slots  int
	Limits Limits
	// SlotInput is how many bytes of input one slot is good for. A larger input
	// takes more slots, and has the sum of their limits.
	SlotInput int
	// Idle is how long a child waits for its next call.
	Idle time.Duration
}

// A Pool starts children as calls need them. It is safe for concurrent use,
// and has no goroutine between calls.
type Pool struct {
	config Config
	slots  *semaphore.Weighted

	mu   sync.Mutex
	idle []idler // the most recently used is last, so that spare ones expire
}

type idler struct {
	child  *child
	expiry *time.Timer
}

// NewPool returns a pool with no children yet.
func NewPool(config Config) *Pool {
	return &Pool{config: config, slots: semaphore.NewWeighted(int64(config.Slots))}
}

// Call waits for room, and returns what the Handler of a child returns. If the
// child dies or ctx ends first, there is only an error.
func (p *Pool) Call(ctx context.Context, input []byte, log io.Writer) ([]byte, error) {
	slots := min(1+len(input)/p.config.SlotInput, p.config.Slots)
	if err := p.slots.Acquire(ctx, int64(slots)); err != nil {
		return nil, err
	}
	defer p.slots.Release(int64(slots))

	for {
		c, err := p.take(slots)
		if err != nil {
			return nil, err
		}
		reused := c.used
		last, err := c.call(ctx, input, log)
		switch {
		case reused && errors.Is(err, errUnsent):
			continue // something killed it while it was idle
		case err != nil:
			return nil, err
		case last.Spent || slots > 1:
			c.stop()
		default:
			p.keep(c)
		}
		if last.Error != "" {
			return last.Output, errors.New(last.Error)
		}
		return last.Output, nil
	}
}

// take starts a child only when none is idle. That keeps idle children, which
// hold memory but no slot, within the pool's total too.
func (p *Pool) take(slots int) (*child, error) {
	for c := p.pop(); c != nil; c = p.pop() {
		if slots == 1 {
			return c, nil
		}
		c.stop()
	}
	l, n := p.config.Limits, uint64(slots) //nolint:gosec // It is positive.
	return start(Limits{Memory: l.Memory * n, CPU: l.CPU * time.Duration(slots), Steps: l.Steps * n})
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
