// Package membudget bounds the memory of a worker, whatever its jobs are. A job reserves memory for a large input or
// output before it reads one, so the bytes wait in Redis or in the pod, and the job's timeout does not run meanwhile.
// It does not limit the size of one payload, or the memory of a pod.
//
// The memory is divided into budgets. A job that waits for one holds only those that come earlier in this list, so
// jobs cannot deadlock.
//
//	inputs    from reading an input in Redis until the pod has it, or until the end of a call inside the worker
//	[Heavy]   the child processes that run built-in functions, and large bundles of code
//	outputs   from reading an output until Redis has it
//
// The budgets are global, because a process has one heap. With the program itself and its garbage, which [LimitHeap]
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
	// Small is the size up to which an input or output needs no reservation, and so never waits.
	Small = 64 << 10
	// medium is the size up to which a body has a separate budget, so that it does not queue behind larger ones.
	medium = 1 << 20
	// smallCode is the size up to which a bundle does not wait for [Heavy].
	smallCode = 8 << 20
)

var (
	inputs         = bySize{NewBudget(4 << 20), NewBudget(24 << 20)}
	localInputs    = bySize{NewBudget(4 << 20), NewBudget(16 << 20)}
	outputs        = bySize{NewBudget(4 << 20), NewBudget(24 << 20)}
	growingOutputs = bySize{NewBudget(8 << 20), NewBudget(16 << 20)}
	code           = NewBudget(2 * smallCode)

	// Heavy is the budget for the few things that take hundreds of MiB.
	Heavy = NewBudget(448 << 20)
)

// A Budget is an amount of memory, which is given out in order of arrival. The dispatcher's limits use it too.
type Budget struct {
	free *semaphore.Weighted
	size int64
}

// NewBudget returns a budget of size bytes.
func NewBudget(size int64) *Budget { return &Budget{semaphore.NewWeighted(size), size} }

// Size returns the bytes of the whole budget.
func (b *Budget) Size() int64 { return b.size }

// Reserve waits until size bytes are free, or for the whole budget if that is smaller. The timeout that
// [WithTimeout] gave to ctx does not run meanwhile.
func (b *Budget) Reserve(ctx context.Context, size int64) (release func(), err error) {
	size = min(size, b.size)
	if !b.free.TryAcquire(size) {
		defer accountOf(ctx).pause()()
		if err := b.free.Acquire(ctx, size); err != nil {
			return nil, err
		}
	}
	return sync.OnceFunc(func() { b.free.Release(size) }), nil
}

// bySize is the pair of budgets for one kind of body.
type bySize struct{ medium, large *Budget }

func (b bySize) reserve(ctx context.Context, size int64) (release func(), err error) {
	switch {
	case size <= Small:
		return nothing, nil
	case size <= medium:
		return b.medium.Reserve(ctx, size)
	}
	return b.large.Reserve(ctx, size)
}

func reserveCode(ctx context.Context, size int64) (release func(), err error) {
	switch {
	case size <= Small:
		return nothing, nil
	case size <= smallCode:
		return code.Reserve(ctx, size)
	}
	// Idle child processes use memory without reserving it, so a bundle reserves twice its size.
	if release, err = Heavy.Reserve(ctx, 2*size); err != nil {
		return nil, err
	}
	// A child process may reserve this memory next, and can use it only once Go has returned it to the system.
	return sync.OnceFunc(func() { go func() { debug.FreeOSMemory(); release() }() }), nil
}

func nothing() {}

// An Account is the memory that one job, or one start of a pod, has reserved. One goroutine uses it at a time.
// The functions of this package find it in a context, and reserve nothing for a context that has none.
type Account struct {
	// OnSent, unless it is nil, is called once [Conn] has handed the input to gRPC. It must drop the job's own
	// references to the input, as its reservation is about to be released.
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

// OutputWaited reports whether the function's answer had to wait for memory.
func (a *Account) OutputWaited() bool { return a.outputWaited }

// ReserveInput waits for memory for an input that will be sent on through [Conn].
func (a *Account) ReserveInput(ctx context.Context, size int64) error {
	return replace(ctx, &a.releaseInput, inputs.reserve, size)
}

// ReserveLocalInput waits for memory for the input of a function that runs inside the worker. Such an input stays for the
// whole call, and so must not use up the budgets of inputs that only pass through.
func (a *Account) ReserveLocalInput(ctx context.Context, size int64) error {
	return replace(ctx, &a.releaseInput, localInputs.reserve, size)
}

// ReserveCode waits for memory for a bundle that will be sent on through [Conn]. The answer counts as code too.
func ReserveCode(ctx context.Context, size int64) error {
	a := accountOf(ctx)
	if a == nil {
		return nil
	}
	a.isCode = true
	return replace(ctx, &a.releaseInput, reserveCode, size)
}

// ReserveOutput waits for memory for an output, which ctx's account then holds until it is closed.
func ReserveOutput(ctx context.Context, size int64) error {
	a := accountOf(ctx)
	if a == nil {
		return nil
	}
	reserve, waits := outputs.reserve, a.waits
	if a.isCode {
		a.releaseInput() // it may be in the same budget
		reserve = reserveCode
	}
	err := replace(ctx, &a.releaseOutput, reserve, size)
	a.outputWaited = a.outputWaited || a.waits > waits
	return err
}

// ReserveGrowingOutput is [ReserveOutput] for what a command inside the worker is still writing. That may take long, so it
// must not use up the budgets of outputs that are complete.
func ReserveGrowingOutput(ctx context.Context, size int64) error {
	if a := accountOf(ctx); a != nil {
		return replace(ctx, &a.releaseOutput, growingOutputs.reserve, size)
	}
	return nil
}

// replace swaps the reservation that current releases for a new one. It releases first, or it could wait for itself.
func replace(ctx context.Context, current *func(), reserve func(context.Context, int64) (func(), error), size int64) error {
	(*current)()
	release, err := reserve(ctx, size)
	if err == nil {
		*current = release
	}
	return err
}

// WithTimeout returns a context that is cancelled after d, not counting the time that its account waits for memory.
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
	a.waits++
	if a.timeout == nil || !a.timeout.Stop() {
		return nothing
	}
	left := time.Until(a.deadline)
	return func() {
		a.deadline = time.Now().Add(left)
		a.timeout.Reset(left)
	}
}

// heapLimit is Go's memory limit in a worker. It is about what the budgets other than [Heavy] hold when they are full.
const heapLimit = 160 << 20

// LimitHeap has Go collect garbage before the process passes its share of the budget, until ctx ends. By itself, Go
// lets garbage grow as large as what is in use.
//
// A fixed limit would have the collector run without a pause in a worker that rightly needs more, as for a raised
// --max-payload. So the limit stays a quarter above what is in use. A lower GOMEMLIMIT is kept.
func LimitHeap(ctx context.Context) {
	given := debug.SetMemoryLimit(-1)
	defer debug.SetMemoryLimit(given)
	inUse := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}, {Name: "/memory/classes/heap/unused:bytes"},
	}
	for more := true; more; more = sleep.For(ctx, time.Second) {
		metrics.Read(inUse)
		var sum int64
		for _, sample := range inUse {
			sum += int64(sample.Value.Uint64()) //nolint:gosec // it is far below the overflow
		}
		debug.SetMemoryLimit(min(given, max(heapLimit, sum+sum/4)))
	}
}
