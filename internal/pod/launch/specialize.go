package launch

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/membudget"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
)

const (
	// sendGrace is the time to send and unpack a function's code, besides that which it has to load.
	sendGrace = time.Minute
	// tryPause is the time between two looks at a pool in which someone else starts a pod, or that backs off.
	tryPause = 50 * time.Millisecond
)

func genericID(p *pool.Pool) string { return pool.New(p.Spec.Generic(), pool.Limits{}, 0).ID }

// measureCode returns the size of a pool's code, or 0 if it has none.
func (l *Launcher) measureCode(ctx context.Context, p *pool.Pool) (int64, error) {
	if p.Spec.Code == nil {
		return 0, nil
	}
	size, err := l.Artifacts.Size(ctx, p.Spec.Code.Artifact)
	if err != nil {
		return 0, codeUnavailable(err)
	}
	return size, nil
}

func codeUnavailable(err error) error {
	return problem.Errorf(fnfleetv1.ReasonArtifactUnavailable, "cannot fetch the function's code: %v", err)
}

// claim puts a generic pod in a reservation's place, or gives [store.ErrNotFound].
func (l *Launcher) claim(ctx context.Context, r *reservation) (backend.Pod, error) {
	r.renaming.Lock()
	defer r.renaming.Unlock()
	pod, err := l.Store.Transfer(ctx, genericID(r.pool), r.pool.ID, r.name)
	if pod.Name != "" {
		r.name = pod.Name
	}
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		err = errors.Join(store.ErrLapsed, err)
	}
	secret, secure := strings.CutPrefix(pod.Secret, agent.TLSPrefix)
	return backend.Pod{Name: pod.Name, Address: pod.Address, Secret: secret, TLS: secure}, err
}

// specialize fetches a pool's code once there is the memory for it, sends it to a pod, and returns once the handler has loaded.
func (l *Launcher) specialize(ctx context.Context, p *pool.Pool, pod backend.Pod, codeSize int64) error {
	ctx, account := membudget.Open(ctx)
	defer account.Close()
	if err := membudget.ReserveCode(ctx, codeSize); err != nil {
		return err
	}
	code, err := l.Artifacts.Get(ctx, p.Spec.Code.Artifact)
	if err != nil {
		return codeUnavailable(err)
	}
	conn, err := agent.Dial(pod.Address, pod.Token())
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	c := p.Spec.Code
	bounded, cancel := context.WithTimeout(ctx, c.Timeout+sendGrace)
	defer cancel()
	_, err = agentpb.NewAgentClient(membudget.Conn(conn)).Specialize(bounded, &agentpb.SpecializeRequest{
		Pool: p.ID, GenericPool: genericID(p), Bundle: code, Handler: c.Handler, Env: c.Env, Timeout: durationpb.New(c.Timeout),
		Function: p.Spec.Function, Namespace: l.Namespace, Runtime: string(p.Spec.Runtime),
	})
	switch refusal := status.Convert(err); refusal.Code() {
	case codes.OK:
		return nil
	case codes.InvalidArgument:
		// It may pass, as a handler can depend on anything as it loads.
		return problem.Errorf(fnfleetv1.ReasonLoadFailed, "the handler did not load: %s", refusal.Message())
	case codes.FailedPrecondition:
		return errors.New(refusal.Message())
	default:
		return fmt.Errorf("%w: %s", errLost, refusal.Message())
	}
}

var errLost = errors.New("it was lost as it was given its code")

// relabel tells the backend whose pod a generic one has become. The registry knows that anyway.
func (l *Launcher) relabel(p *pool.Pool, name string) {
	if relabeler, ok := l.Backend.(backend.Relabeler); ok {
		if err := relabeler.Relabel(l.ctx, p, name); err != nil && l.ctx.Err() == nil {
			l.Log.Warn("cannot relabel a pod", "pod", name, "error", err)
		}
	}
}

// EnsureReadyPod returns once a pool has a ready pod, which it starts if need be. If that fails, the error is a [*problem.Error].
func (l *Launcher) EnsureReadyPod(ctx context.Context, p *pool.Pool) error {
	for {
		r := newReservation(p)
		switch err := l.Store.Reserve(ctx, p, r.name, store.First); {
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
			if l.isToBlame(err) {
				return startFailure(err)
			}
		case !errors.Is(err, store.ErrUnneeded):
			return err
		}
		statuses, err := l.Store.Statuses(ctx, []store.PoolEntry{{ID: p.ID}})
		if err != nil || statuses[0].ReadyPods() > 0 {
			return err
		}
		if !sleep.For(ctx, tryPause) {
			return ctx.Err()
		}
	}
}
