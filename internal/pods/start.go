package pods

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/agent"
	"github.com/fnfleet/fnfleet/internal/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/backend"
	"github.com/fnfleet/fnfleet/internal/pool"
	"github.com/fnfleet/fnfleet/internal/store"
)

// loadPause is the time between two tries to reach a starting agent.
const loadPause = 10 * time.Millisecond

// commandError is a failed start that no retry can mend.
type commandError string

func (e commandError) Error() string { return string(e) }

func (l *Launcher) create(ctx context.Context, p *pool.Pool, name string) (backend.Pod, error) {
	if p.Spec.Virtual() {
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
		stop(fmt.Errorf("it did not answer within %s; raise --pod-start-timeout if it needs longer", l.StartTimeout))
	})
	defer timeout.Stop()
	l.starts.Go(func() { l.hold(ctx, p.ID, name, stop) })

	pod, err := obtain(ctx)
	if err == nil && !p.Spec.Virtual() {
		err = l.load(ctx, p, pod)
	}
	if err != nil {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return err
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

// load gives the agent its function, as soon as it answers.
func (l *Launcher) load(ctx context.Context, p *pool.Pool, pod backend.Pod) error {
	conn, err := agent.Dial(pod.Address, pod.Secret)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()

	for {
		_, err := agentpb.NewAgentClient(conn).Load(ctx, &agentpb.LoadRequest{
			Pool:       p.ID,
			Command:    p.Spec.Command,
			Env:        p.Spec.Env,
			WorkingDir: p.Spec.WorkingDir,
			StartAhead: p.Spec.StartAhead,
			Slots:      p.Limits.Concurrency,
		})
		if status.Code(err) == codes.InvalidArgument {
			return commandError(status.Convert(err).Message())
		}
		if status.Code(err) != codes.Unavailable {
			return err
		}
		if now, err := l.Backend.Get(ctx, pod.Name); err == nil && now.Exit != "" {
			return errors.New(now.Exit)
		}
		select {
		case <-time.After(loadPause):
		case <-ctx.Done():
			return ctx.Err()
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
		report := &fnfleetv1.Error{Reason: fnfleetv1.ReasonPodStartFailed, Message: fmt.Sprintf("pod %s did not start: %v", name, cause)}
		_, permanent := errors.AsType[commandError](cause)
		if permanent {
			report = &fnfleetv1.Error{Reason: fnfleetv1.ReasonInvalidCommand, Message: cause.Error()}
		}
		err = l.Store.FailStart(ctx, p.ID, name, report, permanent)
	}
	if err = errors.Join(err, l.Evict(ctx, p.ID, name)); err != nil {
		l.Log.Warn("cannot clean up after a pod; the scheduler will", "pod", name, "error", err)
	}
}
