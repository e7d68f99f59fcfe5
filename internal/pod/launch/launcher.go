// Package launch starts and deletes pods for workers and schedulers, and keeps the pod registry and the backend in step.
// It does not decide how many pods a pool needs, which the store does, and it makes no calls to functions.
//
// A pod is reserved in the registry before the backend creates it, and removed from the registry after the backend has
// deleted it. So no pod escapes the pool's maximum.
package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/fnfleet/fnfleet/internal/code/artifact"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/pod/remote"
	"github.com/fnfleet/fnfleet/internal/telemetry/meter"
)

const (
	// cleanupTimeout bounds the work after a start that failed or was abandoned.
	cleanupTimeout = 10 * time.Second
	// reserveInterval is how often a pool is checked in which another role starts a pod, or that backs off.
	reserveInterval = 50 * time.Millisecond
)

// Config describes a [Launcher].
type Config struct {
	Store   *store.Store
	Backend backend.Backend
	// Endpoints is set only in a worker, as no other role starts the pods of an endpoint.
	Endpoints *remote.Endpoints
	Artifacts *artifact.Store
	// Namespace is what handlers are told that their namespace is.
	Namespace string
	// Containers says that the backend runs images, and nothing else. Their agents are called over TLS.
	Containers bool
	// StartTimeout bounds the time from reserving a pod to its agent's first answer.
	StartTimeout time.Duration
	// MaxPods bounds the pods of the whole fleet. Starts that overlap can each pass it by one.
	MaxPods int
	Meter   *meter.Meter
	Log     *slog.Logger
}

// Launcher starts pods in the background.
type Launcher struct {
	Config

	ctx     context.Context // ends when starts in progress are abandoned
	abandon context.CancelFunc
	starts  sync.WaitGroup
}

// NewLauncher returns a launcher, which must be closed.
func NewLauncher(cfg Config) *Launcher {
	l := &Launcher{Config: cfg}
	l.ctx, l.abandon = context.WithCancel(context.Background())
	return l
}

// Close waits for the starts in progress, and abandons them when ctx ends.
func (l *Launcher) Close(ctx context.Context) {
	defer l.abandon()
	defer context.AfterFunc(ctx, l.abandon)()
	l.starts.Wait()
}

// Grow reserves pods for as long as the need holds, and starts them in the background. A start does
// not depend on the job that caused it.
func (l *Launcher) Grow(ctx context.Context, p *pool.Pool, need store.Need) error {
	for {
		r := newReservation(p)
		err := l.reserve(ctx, r, need)
		if errors.Is(err, store.ErrUnneeded) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("reserve a pod for %s: %w", p.Spec.Function, err)
		}
		l.starts.Go(func() { _ = l.start(r) }) // the pool's jobs learn of a failure
	}
}

// EnsureReadyPod returns once a pool has a ready pod, which it starts if need be. A failed start is a [*problem.Error].
func (l *Launcher) EnsureReadyPod(ctx context.Context, p *pool.Pool) error {
	for {
		r := newReservation(p)
		switch err := l.reserve(ctx, r, store.First); {
		case err == nil:
			outcome := make(chan error, 1)
			l.starts.Go(func() { outcome <- l.start(r) })
			select {
			case err = <-outcome:
			case <-ctx.Done():
				return ctx.Err()
			}
			if err == nil {
				return nil
			}
			if l.isPodsFailure(err) {
				return startFailure(err)
			}
		case !errors.Is(err, store.ErrUnneeded):
			return err
		}
		statuses, err := l.Store.Statuses(ctx, []store.PoolEntry{{ID: p.ID}})
		if err != nil || statuses[0].ReadyPods() > 0 {
			return err
		}
		if !sleep.For(ctx, reserveInterval) {
			return ctx.Err()
		}
	}
}

// reserve enters a reservation in the registry. If the function's other pools hold all of its pods.max, it has one of
// their pods drained, and takes that pod's place if it was idle. A busy one is deleted when its last call ends.
func (l *Launcher) reserve(ctx context.Context, r *reservation, need store.Need) error {
	for {
		refusal := l.Store.Reserve(ctx, r.pool, r.name, need)
		if !errors.Is(refusal, store.ErrBlocked) {
			return refusal
		}
		poolID, name, err := l.Store.Preempt(ctx, r.pool)
		if err != nil || name == "" {
			return cmp.Or(err, refusal)
		}
		if err := l.Delete(ctx, poolID, name); err != nil {
			return err
		}
	}
}

// Adopt enters a running pod in the registry, in the background, unless it is there. A pod for which
// the pool has no capacity, or that does not answer, is deleted.
func (l *Launcher) Adopt(ctx context.Context, p *pool.Pool, pod backend.Pod) error {
	switch err := l.Store.Reserve(ctx, p, pod.Name, store.Adopt); {
	case errors.Is(err, store.ErrPodKnown):
		return nil
	case errors.Is(err, store.ErrUnneeded):
		return l.Backend.Delete(ctx, pod.Name)
	case err != nil:
		return fmt.Errorf("adopt pod %s: %w", pod.Name, err)
	}
	l.starts.Go(func() {
		if l.makeReady(&reservation{pool: p, name: pod.Name, adopted: &pod}) != nil {
			l.abortStart(p, pod.Name, nil)
		}
	})
	return nil
}

// Evict takes a pod out of service, and deletes it unless it still has a lease.
func (l *Launcher) Evict(ctx context.Context, poolID, name string) error {
	drained, err := l.Store.Evict(ctx, poolID, name)
	if err != nil || !drained {
		return err
	}
	return l.Delete(ctx, poolID, name)
}

// Delete ends a drained pod. It is safe to repeat.
func (l *Launcher) Delete(ctx context.Context, poolID, name string) error {
	if err := l.Backend.Delete(ctx, name); err != nil {
		return err
	}
	l.Log.Info("pod deleted", "pod", name)
	return l.Store.Remove(ctx, poolID, name)
}

// Virtual reports whether a function runs inside the workers: a built-in, an endpoint's client, or a command
// where pods are containers. Its pods are entries of the registry and nothing more, which gives it the same limits
// as any other.
func (l *Launcher) Virtual(spec pool.Spec) bool {
	return spec.Builtin != "" || spec.Endpoint != nil || l.Containers && spec.Container == nil
}

var notInLabel = regexp.MustCompile(`[^a-z0-9]+`)

// NamePrefix returns the start of a DNS label that recalls a function's name, an image or a path.
func NamePrefix(name string) string {
	stem := notInLabel.ReplaceAllString(strings.ToLower(path.Base(name)), "-")
	return cmp.Or(strings.Trim(stem[:min(len(stem), 40)], "-"), "function")
}
