package pods

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/backend"
	"github.com/fnfleet/fnfleet/internal/pool"
	"github.com/fnfleet/fnfleet/internal/remote"
	"github.com/fnfleet/fnfleet/internal/store"
)

const timeoutFix = "raise --pod-start-timeout if it needs longer"

// TimedOut reports whether a start failed for taking too long. To jobs it has no reason of its own.
func TimedOut(cause *fnfleetv1.Error) bool { return strings.HasSuffix(cause.GetMessage(), timeoutFix) }

// listenFix is the other cause of a server's silence.
func listenFix(spec *pool.Spec) string {
	switch {
	case !spec.IsServer() || spec.Endpoint != nil:
		return ""
	case spec.Container == nil:
		return "have it listen at the address that it is given, or "
	}
	return fmt.Sprintf("set spec.port if it does not listen on %d, or ", remote.Port(spec))
}

// virtual reports whether a function runs inside the workers: a built-in, an endpoint's client, or a command
// where pods are containers. Its pods are entries of the registry and nothing more, which gives it the same limits
// as any other.
func (l *Launcher) virtual(spec pool.Spec) bool {
	return spec.Builtin != "" || spec.Endpoint != nil || l.Containers && spec.Container == nil
}

func (l *Launcher) create(ctx context.Context, p *pool.Pool, name string) (backend.Pod, error) {
	if p.Spec.Endpoint != nil {
		if err := l.Endpoints.Probe(ctx, p); err != nil {
			return backend.Pod{}, backend.Faultf(fnfleetv1.ReasonEndpointUnavailable, "%v", err)
		}
	}
	if l.virtual(p.Spec) {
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

// bringUp takes a reserved pod to ready, holding the reservation meanwhile.
func (l *Launcher) bringUp(p *pool.Pool, name string, obtain func(context.Context) (backend.Pod, error)) error {
	began := time.Now()
	ctx, stop := context.WithCancelCause(l.ctx)
	defer stop(nil)
	timeout := time.AfterFunc(l.StartTimeout, func() {
		stop(fmt.Errorf("it did not answer within %s; %s%s", l.StartTimeout, listenFix(&p.Spec), timeoutFix))
	})
	defer timeout.Stop()
	l.starts.Go(func() { l.hold(ctx, p.ID, name, stop) })

	pod, err := obtain(ctx)
	if err == nil && !l.virtual(p.Spec) {
		pod, err = l.load(ctx, p, pod)
	}
	switch {
	case err != nil && ctx.Err() == nil:
		return err
	case err != nil && pod.Stall != nil && !errors.Is(context.Cause(ctx), store.ErrLapsed):
		return pod.Stall
	case err != nil:
		return context.Cause(ctx)
	}
	if err := l.Store.Ready(l.ctx, p.ID, store.Endpoint{Name: name, Address: pod.Address, Secret: pod.Secret}); err != nil {
		return errors.Join(store.ErrLapsed, err) // whatever the cause, the pod is not to blame
	}
	l.Log.Info("pod ready", "function", p.Spec.Function, "pod", name, "took", time.Since(began).Round(time.Millisecond))
	return nil
}

func (l *Launcher) hold(ctx context.Context, poolID, name string, stop context.CancelCauseFunc) {
	ticks := time.Tick(l.Store.RenewInterval())
	for {
		select {
		case <-ticks:
			if err := l.Store.Hold(ctx, poolID, name); errors.Is(err, store.ErrLapsed) {
				stop(err)
			}
		case <-ctx.Done():
			return
		}
	}
}

// giveUp deletes a pod that did not become ready, and reports the cause, if there is one that the
// pool's jobs should know.
func (l *Launcher) giveUp(p *pool.Pool, name string, cause error) {
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()

	var err error
	if cause != nil && l.ctx.Err() == nil && !errors.Is(cause, store.ErrLapsed) {
		l.Log.Warn("pod did not start", "function", p.Spec.Function, "pod", name, "error", cause)
		fault, ok := errors.AsType[*backend.Fault](cause)
		if !ok {
			fault = &backend.Fault{Message: cause.Error()}
		}
		err = l.Store.FailStart(ctx, p.ID, name, report(p, name, fault), fault.Permanent)
	}
	if err = errors.Join(err, l.Evict(ctx, p.ID, name)); err != nil {
		l.Log.Warn("cannot clean up after a pod; the scheduler will", "pod", name, "error", err)
	}
}

// report puts a fault as a job shows it. A permanent one is the function's, whichever pod met it.
func report(p *pool.Pool, name string, fault *backend.Fault) *fnfleetv1.Error {
	message := p.Spec.Advise(fault.Message)
	if !fault.Permanent && p.Spec.Endpoint == nil {
		message = fmt.Sprintf("pod %s did not start: %s", name, message)
	}
	return &fnfleetv1.Error{Reason: cmp.Or(fault.Reason, fnfleetv1.ReasonPodStartFailed), Message: message}
}
