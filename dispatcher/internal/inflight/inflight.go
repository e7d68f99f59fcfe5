// Package inflight bounds what callers can make a dispatcher hold: connections, calls, and the bytes of their
// inputs and outputs. Memory for a body is reserved before it is read, and a caller that stalls is cut off.
// It knows nothing of jobs or queues, whose limits the Jobs service applies.
package inflight

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/semaphore"

	"github.com/fnfleet/fnfleet/internal/platform/membudget"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

const (
	// Small is the size up to which a body needs no reservation, and so never waits. The limit on calls bounds those.
	Small = 64 << 10
	// medium is the size up to which bodies have their own share of MaxBytes, so that larger ones cannot crowd them out.
	medium = 1 << 20
	// step is how much of a body must move within the stall timeout.
	step = 1 << 20
	// ShortWait is how long a call waits for memory if its caller can simply repeat it.
	ShortWait = time.Second
)

// Config holds the limits.
type Config struct {
	// MaxBytes bounds the inputs and outputs in memory. One that is larger is still admitted, by itself.
	MaxBytes int64
	// MaxCalls bounds the calls in progress, and MaxWatches the streams among them, which each hold a connection to Redis.
	MaxCalls, MaxWatches int
	// MaxConnections bounds those of each listener.
	MaxConnections int
	// StallTimeout is the time that a caller has to send or to read each MiB.
	StallTimeout time.Duration
}

// Limiter applies the limits to all of a dispatcher's servers.
type Limiter struct {
	Config
	log           *slog.Logger
	medium, large *membudget.Budget
	calls, bytes  atomic.Int64
	watches       *semaphore.Weighted
	conns         sync.Map // of *conn, by its RemoteAddr, which is all that a gRPC call knows of it
	connections   prometheus.Gauge
	refusals      *prometheus.CounterVec
}

// New returns a limiter with nothing in flight.
func New(cfg Config, metrics prometheus.Registerer, log *slog.Logger) *Limiter {
	share, factory := cfg.MaxBytes/4, promauto.With(metrics)
	lim := &Limiter{
		Config: cfg, log: log, medium: membudget.NewBudget(max(1, share)), large: membudget.NewBudget(cfg.MaxBytes - share),
		watches:     semaphore.NewWeighted(int64(cfg.MaxWatches)),
		connections: factory.NewGauge(prometheus.GaugeOpts{Name: "fnfleet_dispatcher_connections", Help: "Open connections of callers."}),
		refusals: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "fnfleet_dispatcher_limited_total",
			Help: "Calls and connections that were refused or cut off, by the flag of the limit.",
		}, []string{"limit"}),
	}
	factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "fnfleet_dispatcher_calls", Help: "Calls in progress."},
		func() float64 { return float64(lim.calls.Load()) })
	factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "fnfleet_dispatcher_inflight_bytes", Help: "Memory reserved for inputs and outputs."},
		func() float64 { return float64(lim.bytes.Load()) })
	return lim
}

// call is a call in progress, and the memory that it has reserved. One goroutine uses it at a time.
type call struct {
	*Limiter
	// budget is nil while nothing is reserved.
	budget   *membudget.Budget
	reserved int64
	free     func()
}

type callKey struct{}

// enter admits a call. The caller must end it with [call.leave].
func (lim *Limiter) enter(ctx context.Context) (context.Context, *call, error) {
	if lim.calls.Add(1) > int64(lim.MaxCalls) {
		lim.calls.Add(-1)
		return nil, nil, lim.full("max-calls", "its limit of %d calls in progress", lim.MaxCalls)
	}
	c := &call{Limiter: lim}
	return context.WithValue(ctx, callKey{}, c), c, nil
}

func (c *call) leave() {
	c.release()
	c.calls.Add(-1)
}

func (c *call) release() {
	if c.budget != nil {
		c.free()
		c.bytes.Add(-c.reserved)
		c.budget = nil
	}
}

// Reserve waits up to maxWait for memory for a body. That replaces what ctx's call has reserved so far, and lasts until
// [Release] or the end of the call.
func Reserve(ctx context.Context, size int64, maxWait time.Duration) error {
	c, ok := ctx.Value(callKey{}).(*call)
	if !ok || size <= Small {
		return nil
	}
	budget := c.large
	if size <= medium {
		budget = c.medium
	}
	if budget == c.budget {
		c.release() // or the call could wait for itself
	}
	waiting, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	free, err := budget.Reserve(waiting, size)
	if err != nil && ctx.Err() != nil {
		return problem.From(ctx.Err())
	} else if err != nil {
		return c.full("max-inflight-bytes", "no capacity for %s more among its %s of inputs and outputs", bytesText(size), bytesText(c.MaxBytes))
	}
	c.release()
	c.budget, c.reserved, c.free = budget, min(size, budget.Size()), free
	c.bytes.Add(c.reserved)
	return nil
}

// Release gives back the memory of ctx's call. The call must no longer refer to its body.
func Release(ctx context.Context) {
	if c, ok := ctx.Value(callKey{}).(*call); ok {
		c.release()
	}
}

// full counts a refusal by the limit that flag sets, and returns the error for it.
func (lim *Limiter) full(flag, has string, args ...any) error {
	lim.refusals.WithLabelValues(flag).Inc()
	return problem.Errorf(problem.ResourceExhausted, "this dispatcher has %s", fmt.Sprintf(has, args...)).
		WithFix("try again, add a dispatcher, or raise --%s", flag)
}

// stalled counts a caller that is cut off, and tells it why.
func (lim *Limiter) stalled(what string) error {
	lim.refusals.WithLabelValues("stall-timeout").Inc()
	return problem.Errorf(problem.RequestStalled, "%s less than %s in %s", what, bytesText(step), lim.StallTimeout).
		WithFix("keep it moving, or raise --stall-timeout")
}

func bytesText(n int64) string { return humanize.IBytes(uint64(n)) } //nolint:gosec // sizes are positive

// ErrTooLarge is the error of a body that is over its limit.
var ErrTooLarge = errors.New("the body is too large")

// ReadAll reserves memory for a body, and then reads it. If its size is -1, for unknown, the reservation grows with it,
// and [ErrTooLarge] comes with what has been read.
func ReadAll(ctx context.Context, r io.Reader, size, limit int64) ([]byte, error) {
	if size > limit {
		return nil, ErrTooLarge
	}
	if size >= 0 {
		if err := Reserve(ctx, size, ShortWait); err != nil {
			return nil, err
		}
		body := make([]byte, size)
		_, err := io.ReadFull(r, body)
		return body, err
	}

	var body []byte
	for _, reserved := range []int64{min(Small, limit), min(medium, limit), limit} {
		if err := Reserve(ctx, reserved, ShortWait); err != nil {
			return nil, err
		}
		more, err := io.ReadAll(io.LimitReader(r, reserved+1-int64(len(body))))
		if body = append(body, more...); err != nil || int64(len(body)) <= reserved {
			return body, err
		}
		if reserved == limit {
			break
		}
	}
	return body, ErrTooLarge
}

// pace cuts a body into steps, and extends a deadline as each begins.
type pace struct {
	extend func()
	left   int
}

// move calls do, a Read or a Write, with as much of p as the current step has left.
func (s *pace) move(p []byte, do func([]byte) (int, error)) (int, error) {
	if s.left == 0 {
		s.left = step
		s.extend()
	}
	n, err := do(p[:min(len(p), s.left)])
	s.left -= n
	return n, err
}

// Watch counts a call that streams for as long as its caller likes, until leave is called. It refuses one over the limit.
func (lim *Limiter) Watch() (leave func(), _ error) {
	if !lim.watches.TryAcquire(1) {
		return nil, lim.full("max-watches", "its limit of %d watches", lim.MaxWatches)
	}
	return func() { lim.watches.Release(1) }, nil
}
