package launch

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
)

// Virtual reports whether a function runs inside the workers: a built-in, an endpoint's client, or a command
// where pods are containers. Its pods are entries of the registry and nothing more, which gives it the same limits
// as any other.
func (l *Launcher) Virtual(spec pool.Spec) bool {
	return spec.Builtin != "" || spec.Endpoint != nil || l.Containers && spec.Container == nil
}

func (l *Launcher) create(ctx context.Context, p *pool.Pool, name string) (backend.Pod, error) {
	if p.Spec.Endpoint != nil {
		if err := l.Endpoints.Probe(ctx, p); err != nil {
			return backend.Pod{}, problem.Errorf(fnfleetv1.ReasonEndpointUnavailable, "%v", err)
		}
	}
	if l.Virtual(p.Spec) {
		return backend.Pod{Name: name}, nil
	}
	existing, err := l.Backend.List(ctx)
	if err != nil {
		return backend.Pod{}, err
	}
	if len(existing) >= l.MaxPods {
		return backend.Pod{}, fmt.Errorf("the fleet has its limit of %d pods; raise --max-pods or shorten idle timeouts", l.MaxPods)
	}
	return l.Backend.Create(ctx, p, name, rand.Text())
}

// reservation is a pod's place in the registry while it starts.
type reservation struct {
	pool *pool.Pool
	// adopted is set if the pod runs already.
	adopted *backend.Pod
	// claimed is set once a generic pod has taken the place, and given it its name.
	claimed bool

	renaming sync.Mutex // held to change name, and to use it from another goroutine
	name     string
}

// newReservation chooses a DNS label that has never been used. A generic pod keeps its own as a function's.
func newReservation(p *pool.Pool) *reservation {
	stem := p.Spec.Function
	if pool.IsGeneric(stem) {
		stem = string(p.Spec.Runtime)
	}
	return &reservation{pool: p, name: NamePrefix(stem) + "-" + strings.ToLower(rand.Text()[:10])}
}

func (l *Launcher) start(r *reservation) error {
	err := l.bringUp(r)
	if r.claimed && errors.Is(err, errLost) {
		err = errors.Join(store.ErrLapsed, err) // it may have died as it waited, which is not the function's doing
	}
	if err != nil {
		l.giveUp(r.pool, r.name, err)
	} else if r.claimed {
		l.starts.Go(func() { l.relabel(r.pool, r.name) })
	}
	return err
}

// bringUp takes a reserved pod to ready, holding the reservation meanwhile.
func (l *Launcher) bringUp(r *reservation) error {
	p, began := r.pool, time.Now()
	ctx, stop := context.WithCancelCause(l.ctx)
	defer stop(nil)
	timeout := time.AfterFunc(l.StartTimeout, func() { stop(l.startTimedOut(&p.Spec)) })
	defer timeout.Stop()
	l.starts.Go(func() { l.hold(ctx, r, stop) })

	var pod backend.Pod
	codeSize, err := l.measureCode(ctx, p) // first, so that no pod is spent on code that cannot be had
	if err == nil {
		pod, err = l.obtain(ctx, r)
	}
	if err == nil && p.Spec.Code != nil {
		timeout.Stop()
		err = l.specialize(ctx, p, pod, codeSize)
	}
	switch {
	case err != nil && ctx.Err() == nil:
		return err
	case err != nil && pod.Stall != nil && !errors.Is(context.Cause(ctx), store.ErrLapsed):
		return pod.Stall
	case err != nil:
		return context.Cause(ctx)
	}
	at := store.Endpoint{Name: r.name, Address: pod.Address, Secret: pod.Token()}
	if p.Spec.IsGRPC() {
		at.Secret = pod.Secret // workers call the function's own server, not the agent
	}
	if err := l.Store.Ready(l.ctx, p.ID, at); err != nil {
		return errors.Join(store.ErrLapsed, err) // whatever the cause, the pod is not to blame
	}
	if l.Containers && pod.Address != "" && !pod.TLS {
		l.Log.Warn("a pod's agent is not known to speak TLS, and is called in plaintext; update --agent-image or --agent", "pod", r.name)
	}
	if r.adopted == nil {
		l.Meter.PodStarted(p.Spec.Function, time.Since(began))
	}
	l.Log.Info("pod ready", "function", p.Spec.Function, "pod", r.name, "took", time.Since(began).Round(time.Millisecond))
	return nil
}

// obtain returns a pod whose agent runs the pool's command.
func (l *Launcher) obtain(ctx context.Context, r *reservation) (backend.Pod, error) {
	if r.adopted != nil {
		return l.load(ctx, r.pool, *r.adopted)
	}
	if r.pool.Spec.Code != nil {
		if pod, err := l.claim(ctx, r); !errors.Is(err, store.ErrNotFound) {
			r.claimed = true
			return pod, err
		}
	}
	pod, err := l.create(ctx, r.pool, r.name)
	if err != nil || l.Virtual(r.pool.Spec) {
		return pod, err
	}
	return l.load(ctx, r.pool, pod)
}

func (l *Launcher) hold(ctx context.Context, r *reservation, stop context.CancelCauseFunc) {
	ticks := time.Tick(l.Store.RenewInterval())
	for {
		select {
		case <-ticks:
			r.renaming.Lock()
			err := l.Store.RenewReservation(ctx, r.pool.ID, r.name)
			r.renaming.Unlock()
			if errors.Is(err, store.ErrLapsed) {
				stop(err)
			}
		case <-ctx.Done():
			return
		}
	}
}
