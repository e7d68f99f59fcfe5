// Package inflight bounds what callers can make a dispatcher hold: connections, calls, and the bytes of their
// inputs and outputs. Room for a body is reserved before it is read, and a caller that stalls loses it.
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
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

const (
	// Small is the size up to which a body needs no room, and so never waits. The limit on calls bounds those.
	Small = 64 << 10
	// medium is the size up to which bodies have a share of the room to themselves.
	medium = 1 << 20
	// step is how much of a body must move within the stall timeout.
	step = 1 << 20
	// ShortWait is how long a call waits for room if it loses nothing by a refusal.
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
	medium, large lane
	calls, bytes  atomic.Int64
	watches       *semaphore.Weighted
	conns         sync.Map // of *conn, by the net.Addr that it gives as its remote one
	connections   prometheus.Gauge
	refusals      *prometheus.CounterVec
}

// lane is a share of the room, which is given out in order of arrival.
type lane struct {
	*semaphore.Weighted
	size int64
}

func newLane(size int64) lane { return lane{semaphore.NewWeighted(size), size} }

// New returns a gate with nothing in flight.
func New(cfg Config, metrics prometheus.Registerer, log *slog.Logger) *Limiter {
	share, factory := cfg.MaxBytes/4, promauto.With(metrics)
	g := &Limiter{
		Config: cfg, log: log, medium: newLane(max(1, share)), large: newLane(cfg.MaxBytes - share),
		watches:     semaphore.NewWeighted(int64(cfg.MaxWatches)),
		connections: factory.NewGauge(prometheus.GaugeOpts{Name: "fnfleet_dispatcher_connections", Help: "Open connections of callers."}),
		refusals: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "fnfleet_dispatcher_limited_total",
			Help: "Calls and connections that were refused or cut off, by the flag of the limit.",
		}, []string{"limit"}),
	}
	factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "fnfleet_dispatcher_calls", Help: "Calls in progress."},
		func() float64 { return float64(g.calls.Load()) })
	factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "fnfleet_dispatcher_inflight_bytes", Help: "Room reserved for inputs and outputs."},
		func() float64 { return float64(g.bytes.Load()) })
	return g
}

// call is a call in progress, and the room that it holds. One goroutine uses it at a time.
type call struct {
	*Limiter
	lane *lane
	held int64
}

type callKey struct{}

// enter admits a call, which must leave.
func (g *Limiter) enter(ctx context.Context) (context.Context, *call, error) {
	if g.calls.Add(1) > int64(g.MaxCalls) {
		g.calls.Add(-1)
		return nil, nil, g.full("max-calls", "its limit of %d calls in progress", g.MaxCalls)
	}
	c := &call{Limiter: g}
	return context.WithValue(ctx, callKey{}, c), c, nil
}

func (c *call) leave() {
	c.release()
	c.calls.Add(-1)
}

func (c *call) release() {
	if c.lane != nil {
		c.lane.Release(c.held)
		c.bytes.Add(-c.held)
		c.lane, c.held = nil, 0
	}
}

// Reserve reserves room for a body, in place of what ctx's call holds, until [Release] or the end of the call.
func Reserve(ctx context.Context, size int64, patience time.Duration) error {
	c, ok := ctx.Value(callKey{}).(*call)
	if !ok || size <= Small {
		return nil
	}
	lane := &c.large
	if size <= medium {
		lane = &c.medium
	}
	if lane == c.lane {
		c.release() // or it could wait for itself
	}
	share := min(size, lane.size)
	if !lane.TryAcquire(share) {
		waiting, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		if patience == 0 || lane.Acquire(waiting, share) != nil {
			if ctx.Err() != nil {
				return status.FromContextError(ctx.Err()).Err()
			}
			return c.full("max-inflight-bytes", "no room for %s more among its %s of inputs and outputs", bytesText(size), bytesText(c.MaxBytes))
		}
	}
	c.release()
	c.lane, c.held = lane, share
	c.bytes.Add(share)
	return nil
}

// Release gives back the room of ctx's call, which no longer refers to its body.
func Release(ctx context.Context) {
	if c, ok := ctx.Value(callKey{}).(*call); ok {
		c.release()
	}
}

// full counts a refusal, and explains it.
func (g *Limiter) full(flag, has string, args ...any) error {
	g.refusals.WithLabelValues(flag).Inc()
	return problem.Errorf(problem.ResourceExhausted, "this dispatcher has %s", fmt.Sprintf(has, args...)).
		WithFix("try again, add a dispatcher, or raise --%s", flag)
}

// stalled counts a caller that is cut off, and tells it why.
func (g *Limiter) stalled(what string) error {
	g.refusals.WithLabelValues("stall-timeout").Inc()
	return problem.Errorf(problem.RequestStalled, "%s less than %s in %s", what, bytesText(step), g.StallTimeout).WithFix("keep it moving, or raise --stall-timeout")
}

func bytesText(n int64) string { return humanize.IBytes(uint64(n)) } //nolint:gosec // sizes are positive

// ErrTooLarge is the error of a body that is over its limit.
var ErrTooLarge = errors.New("the body is too large")

// ReadAll reserves room for a body, and then reads it. If its size is -1, for unknown, the room grows with it.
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
	for _, room := range []int64{min(Small, limit), min(medium, limit), limit} {
		if err := Reserve(ctx, room, ShortWait); err != nil {
			return nil, err
		}
		more, err := io.ReadAll(io.LimitReader(r, room+1-int64(len(body))))
		if body = append(body, more...); err != nil || int64(len(body)) <= room {
			return body, err
		}
		if room == limit {
			break
		}
	}
	return nil, ErrTooLarge
}

// pace cuts a body into steps, and extends a deadline as each begins.
type pace struct {
	extend func()
	left   int
}

// move passes as much of p to do as the step has left.
func (s *pace) move(p []byte, do func([]byte) (int, error)) (int, error) {
	if s.left == 0 {
		s.left = step
		s.extend()
	}
	n, err := do(p[:min(len(p), s.left)])
	s.left -= n
	return n, err
}
