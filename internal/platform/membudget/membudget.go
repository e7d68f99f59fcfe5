// Package membudget bounds the memory of a worker, whatever its jobs are. A job reserves room for a large input or
// output before it reads one, so the bytes wait in Redis or in the pod, and the job's timeout does not run meanwhile.
//
// The room is divided into lanes, and a job that waits for one lane holds only lanes that come earlier in this list.
// So no jobs can wait for each other in a circle.
//
//	inputs    from reading an input in Redis until the pod has it, or until the end of a call inside the worker
//	[Heavy]   the children that run built-in functions, and large bundles of code
//	outputs   from reading an output until Redis has it
//
// The lanes are those of the process, because its memory is. With the program itself and its garbage, which [LimitHeap]
// bounds, they are sized for a worker of at most 700 MiB. docs/limits.md lists them.
package membudget

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

const (
	// Small is the size up to which an input or output needs no room, and so never waits.
	Small = 64 << 10
	// medium is the size up to which one has a lane apart from larger ones, which would hold it up for long.
	medium = 1 << 20
	// smallCode is the size up to which a bundle does not wait for [Heavy].
	smallCode = 8 << 20
)

var (
	inputs         = lanes{NewLane(4 << 20), NewLane(24 << 20)}
	localInputs    = lanes{NewLane(4 << 20), NewLane(16 << 20)}
	outputs        = lanes{NewLane(4 << 20), NewLane(24 << 20)}
	growingOutputs = lanes{NewLane(8 << 20), NewLane(16 << 20)}
	code           = NewLane(2 * smallCode)

	// Heavy is the room for the few things that take hundreds of MiB.
	Heavy = NewLane(448 << 20)
)

// A Lane is an amount of memory, which is given out in order of arrival.
type Lane struct {
	free *semaphore.Weighted
	size int64
}

// NewLane returns a lane of size bytes.
func NewLane(size int64) *Lane { return &Lane{semaphore.NewWeighted(size), size} }

// Size returns the bytes of the whole lane.
func (l *Lane) Size() int64 { return l.size }

// Reserve waits until size bytes are free, or until the whole lane is if that is smaller. The timeout that
// [WithTimeout] gave to ctx does not run meanwhile.
func (l *Lane) Reserve(ctx context.Context, size int64) (release func(), err error) {
	size = min(size, l.size)
	if !l.free.TryAcquire(size) {
		defer accountOf(ctx).pause()()
		if err := l.free.Acquire(ctx, size); err != nil {
			return nil, err
		}
	}
	return sync.OnceFunc(func() { l.free.Release(size) }), nil
}

// lanes are those for one kind of body.
type lanes struct{ medium, large *Lane }

func (l lanes) reserve(ctx context.Context, size int64) (release func(), err error) {
	switch {
	case size <= Small:
		return nothing, nil
	case size <= medium:
		return l.medium.Reserve(ctx, size)
	}
	return l.large.Reserve(ctx, size)
}

func reserveCode(ctx context.Context, size int64) (release func(), err error) {
	switch {
	case size <= Small:
		return nothing, nil
	case size <= smallCode:
		return code.Reserve(ctx, size)
	}
	// Idle children hold memory but no room, so the code leaves as much free as it takes.
	if release, err = Heavy.Reserve(ctx, 2*size); err != nil {
		return nil, err
	}
	// The next user of this room may be a child process, which cannot use what this one's heap has free.
	return sync.OnceFunc(func() { go func() { debug.FreeOSMemory(); release() }() }), nil
}

func nothing() {}

// An Account is the room that one job, or one start of a pod, holds. One goroutine uses it at a time. The functions
// of this package find it in a context, and hold no room for a context that has none.
type Account struct {
	// OnSent, unless it is nil, is called once [Conn] has handed the input to gRPC. It must drop the job's own
	// references to the input, as its room is about to be released.
	OnSent func()

	releaseInput, releaseOutput func()
	isCode                      bool
	outputWaited                bool

	timeout  *time.Timer
	deadline time.Time
	waits    int
}

type accountKey struct{}

// Open returns a context with a new account, which must be closed.
func Open(ctx context.Context) (context.Context, *Account) {
	a := &Account{releaseInput: nothing, releaseOutput: nothing}
	return context.WithValue(ctx, accountKey{}, a), a
}

func accountOf(ctx context.Context) *Account {
	a, _ := ctx.Value(accountKey{}).(*Account)
	return a
}

// Close releases all that the account holds.
func (a *Account) Close() {
	a.releaseInput()
	a.releaseOutput()
}

// OutputWaited reports whether the function's answer had to wait for room.
func (a *Account) OutputWaited() bool { return a.outputWaited }

// ReserveInput waits for room for an input that will be sent on through [Conn].
func (a *Account) ReserveInput(ctx context.Context, size int64) error {
	return hold(ctx, &a.releaseInput, inputs.reserve, size)
}

// ReserveLocalInput waits for room for the input of a function that runs inside the worker. Such an input stays for the
// whole call, and so has lanes apart from those that only pass through.
func (a *Account) ReserveLocalInput(ctx context.Context, size int64) error {
	return hold(ctx, &a.releaseInput, localInputs.reserve, size)
}

// ReserveCode waits for room for a bundle that will be sent on through [Conn]. The answer counts as code too.
func ReserveCode(ctx context.Context, size int64) error {
	a := accountOf(ctx)
	if a == nil {
		return nil
	}
	a.isCode = true
	return hold(ctx, &a.releaseInput, reserveCode, size)
}

// ReserveOutput waits for room for an output, which ctx's account then holds until it is closed.
func ReserveOutput(ctx context.Context, size int64) error {
	a := accountOf(ctx)
	if a == nil {
		return nil
	}
	reserve, waits := outputs.reserve, a.waits
	if a.isCode {
		a.releaseInput() // it may be in the same lane
		reserve = reserveCode
	}
	err := hold(ctx, &a.releaseOutput, reserve, size)
	a.outputWaited = a.outputWaited || a.waits > waits
	return err
}

// ReserveGrowingOutput is [ReserveOutput] for what a command inside the worker is still writing. That may take long, so it has
// lanes apart from outputs that are complete.
func ReserveGrowingOutput(ctx context.Context, size int64) error {
	if a := accountOf(ctx); a != nil {
		return hold(ctx, &a.releaseOutput, growingOutputs.reserve, size)
	}
	return nil
}

// hold replaces the room that held releases. It releases that first, or it could wait for itself.
func hold(ctx context.Context, held *func(), reserve func(context.Context, int64) (func(), error), size int64) error {
	(*held)()
	release, err := reserve(ctx, size)
	if err == nil {
		*held = release
	}
	return err
}

// WithTimeout returns a context that is cancelled after d, not counting the time that its account waits for room.
func WithTimeout(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	timeout := time.AfterFunc(d, cancel)
	if d <= 0 {
		cancel()
	}
	if a := accountOf(ctx); a != nil {
		a.timeout, a.deadline = timeout, time.Now().Add(d)
	}
	return ctx, func() {
		timeout.Stop()
		cancel()
	}
}

// pause stops the account's timeout until resume is called. The account may be nil.
func (a *Account) pause() (resume func()) {
	if a == nil {
		return nothing
	}
	if a.waits++; a.timeout == nil || !a.timeout.Stop() {
		return nothing
	}
	left := time.Until(a.deadline)
	return func() {
		a.deadline = time.Now().Add(left)
		a.timeout.Reset(left)
	}
}

// heapLimit is Go's memory limit in a worker. It is about what the lanes other than [Heavy] hold when they are full.
const heapLimit = 160 << 20

// LimitHeap has Go collect garbage before the process passes its share of the budget, until ctx ends. By itself, Go
// lets garbage grow as large as what is in use.
//
// A fixed limit would have the collector run without a pause in a worker that rightly needs more, as for a raised
// --max-payload. So the limit stays a quarter above what is in use. A lower GOMEMLIMIT is kept.
func LimitHeap(ctx context.Context) {
	given := debug.SetMemoryLimit(-1)
	defer debug.SetMemoryLimit(given)
	inUse := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}, {Name: "/memory/classes/heap/unused:bytes"}}
	for more := true; more; more = sleep.For(ctx, time.Second) {
		metrics.Read(inUse)
		var sum int64
		for _, sample := range inUse {
			sum += int64(sample.Value.Uint64()) //nolint:gosec // it is far below the overflow
		}
		debug.SetMemoryLimit(min(given, max(heapLimit, sum+sum/4)))
	}
}
