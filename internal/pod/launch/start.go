package launch

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/code/runtimes"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/membudget"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/pod/remote"
)

// reservation is a pod's place in the registry while it starts.
type reservation struct {
	pool *pool.Pool
	// adopted is set if the pod runs already.
	adopted *backend.Pod
	// claimed is set if a running generic pod has been claimed for this reservation. name is then that pod's name.
	claimed bool
	// attachable is set once the pod's agent is known to keep calls.
	attachable bool

	renaming sync.Mutex // held to change name, and to use it from another goroutine
	name     string
}

// newReservation names a pod with a DNS label that has never been used. A generic pod is named after its runtime,
// as it keeps its name when a function claims it.
func newReservation(p *pool.Pool) *reservation {
	stem := p.Spec.Function
	if pool.IsGeneric(stem) {
		stem = string(p.Spec.Runtime)
	}
	return &reservation{pool: p, name: NamePrefix(stem) + "-" + strings.ToLower(rand.Text()[:10])}
}

// start makes a reserved pod ready, or else deletes it and records why.
func (l *Launcher) start(r *reservation) error {
	err := l.makeReady(r)
	if r.claimed && errors.Is(err, errLost) {
		err = errors.Join(store.ErrLapsed, err) // the generic pod may have died while idle, through no failure of the function
	}
	if err != nil {
		l.abortStart(r.pool, r.name, err)
	} else if r.claimed {
		l.starts.Go(func() { l.relabel(r.pool, r.name) })
	}
	return err
}

// makeReady takes a reserved pod to ready, and renews the reservation meanwhile.
func (l *Launcher) makeReady(r *reservation) error {
	p, began := r.pool, time.Now()
	ctx, stop := context.WithCancelCause(l.ctx)
	defer stop(nil)
	timeout := time.AfterFunc(l.StartTimeout, func() { stop(l.startTimedOut(&p.Spec)) })
	defer timeout.Stop()
	l.starts.Go(func() { l.renewReservation(ctx, r, stop) })

	var pod backend.Pod
	size, err := l.codeSize(ctx, p) // first, so that no pod is spent on code that cannot be had
	if err == nil {
		pod, err = l.obtainPod(ctx, r)
	}
	if err == nil && p.Spec.Code != nil {
		timeout.Stop()
		err = l.specialize(ctx, p, pod, size)
	}
	switch {
	case err != nil && ctx.Err() == nil:
		return err
	case err != nil && pod.Stall != nil && !errors.Is(context.Cause(ctx), store.ErrLapsed):
		return pod.Stall
	case err != nil:
		return context.Cause(ctx)
	}
	at := store.Endpoint{Name: r.name, Address: pod.Address, Secret: l.agentToken(pod), Attachable: r.attachable}
	if p.Spec.IsGRPC() {
		at.Secret, at.Attachable = pod.Secret, false // workers call the function's own server, not the agent
	}
	if err := l.Store.Ready(l.ctx, p.ID, at); err != nil {
		return errors.Join(store.ErrLapsed, err) // a failure of Redis is not the pod's
	}
	if r.adopted == nil {
		l.Meter.PodStarted(p.Spec.Function, time.Since(began))
	}
	l.Log.Info("pod ready", "function", p.Spec.Function, "pod", r.name, "took", time.Since(began).Round(time.Millisecond))
	return nil
}

// obtainPod returns a pod whose agent runs the pool's command.
func (l *Launcher) obtainPod(ctx context.Context, r *reservation) (backend.Pod, error) {
	if r.adopted != nil {
		return l.load(ctx, r, *r.adopted)
	}
	if r.pool.Spec.Code != nil {
		if pod, err := l.claimGeneric(ctx, r); !errors.Is(err, store.ErrNotFound) {
			r.claimed = true
			return pod, err
		}
	}
	pod, err := l.create(ctx, r.pool, r.name)
	if err != nil || l.Virtual(r.pool.Spec) {
		return pod, err
	}
	return l.load(ctx, r, pod)
}

// create makes a new pod. For a virtual one it only checks that an endpoint answers.
func (l *Launcher) create(ctx context.Context, p *pool.Pool, name string) (backend.Pod, error) {
	if p.Spec.Endpoint != nil {
		if err := l.Endpoints.Probe(ctx, p); err != nil {
			failure := problem.From(err)
			failure.Reason = fnfleetv1.ReasonEndpointUnavailable
			return backend.Pod{}, failure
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
		return backend.Pod{}, problem.Errorf(problem.Unknown, "the fleet has its limit of %d pods", l.MaxPods).
			WithFix("raise --max-pods or shorten idle timeouts")
	}
	return l.Backend.Create(ctx, p, name, rand.Text())
}

// renewReservation keeps a reservation alive until ctx ends, and stops the start if the reservation has lapsed.
func (l *Launcher) renewReservation(ctx context.Context, r *reservation, stop context.CancelCauseFunc) {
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

func genericID(p *pool.Pool) string { return pool.New(p.Spec.Generic(), pool.Limits{}, 0).ID }

// claimGeneric puts a generic pod in a reservation's place, or gives [store.ErrNotFound].
func (l *Launcher) claimGeneric(ctx context.Context, r *reservation) (backend.Pod, error) {
	r.renaming.Lock()
	defer r.renaming.Unlock()
	pod, err := l.Store.Transfer(ctx, genericID(r.pool), r.pool.ID, r.name)
	if pod.Name != "" {
		r.name, r.attachable = pod.Name, pod.Attachable
	}
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		err = errors.Join(store.ErrLapsed, err)
	}
	return backend.Pod{Name: pod.Name, Address: pod.Address, Secret: strings.TrimPrefix(pod.Secret, agent.TLSPrefix)}, err
}

// codeSize returns the size of a pool's code, or 0 if it has none.
func (l *Launcher) codeSize(ctx context.Context, p *pool.Pool) (int64, error) {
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

// sendGrace is the time to send and unpack a function's code, which is added to its time to load.
const sendGrace = time.Minute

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
	conn, err := agent.Dial(pod.Address, l.agentToken(pod))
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
		// Not permanent: a handler can depend on anything as it loads, such as a database that is down.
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

// abortStart deletes a pod that did not become ready. If the pod or its function was the cause, it tells the pool's jobs.
func (l *Launcher) abortStart(p *pool.Pool, name string, cause error) {
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()

	var err error
	if l.isPodsFailure(cause) {
		l.Log.Warn("pod did not start", "function", p.Spec.Function, "pod", name, "error", cause)
		l.Meter.PodFailed(p.Spec.Function)
		failure := startFailure(cause)
		err = l.Store.FailStart(ctx, p.ID, name, errorForJobs(p, name, failure), failure.Permanent)
	}
	if err = errors.Join(err, l.Evict(ctx, p.ID, name)); err != nil {
		l.Log.Warn("cannot clean up after a pod; the scheduler will", "pod", name, "error", err)
	}
}

// isPodsFailure reports whether the cause of a failed start lies with the pod or its function.
func (l *Launcher) isPodsFailure(cause error) bool {
	return cause != nil && l.ctx.Err() == nil && !errors.Is(cause, store.ErrLapsed)
}

// startFailure gives the cause of a failed start a reason that jobs can show.
func startFailure(cause error) *problem.Error {
	failure := problem.From(cause)
	if failure.Reason.Public() == "" {
		failure.Reason = fnfleetv1.ReasonPodStartFailed
	}
	return failure
}

// errorForJobs words a failure for the pool's jobs. A permanent one does not name the pod, as any pod would meet it.
func errorForJobs(p *pool.Pool, name string, failure *problem.Error) *fnfleetv1.Error {
	shown := p.Spec.Advise(startFailure(failure)).Proto()
	if !failure.Permanent && p.Spec.Endpoint == nil {
		shown.Message = fmt.Sprintf("pod %s did not start: %s", name, shown.GetMessage())
	}
	return shown
}

// startTimedOut is the error of a pod that has not answered within the start timeout.
func (l *Launcher) startTimedOut(spec *pool.Spec) error {
	const raise = "raise --pod-start-timeout if it needs longer"
	failure := problem.Errorf(problem.PodStartTimedOut, "it did not answer within %s", l.StartTimeout)
	isUsersServer := (spec.IsGRPC() || spec.IsHTTP()) && spec.Endpoint == nil && runtimes.Of(spec.Runtime) == nil
	switch {
	case !isUsersServer:
		return failure.WithFix(raise)
	case spec.Container == nil && spec.IsHTTP():
		return failure.WithFix("have it listen on the port in $PORT, or %s", raise)
	case spec.Container == nil:
		return failure.WithFix("have it listen at the address that it is given, or %s", raise)
	}
	port := remote.Port(spec)
	if spec.IsHTTP() {
		port = httpServerOf(spec).GetPort()
	}
	return failure.WithSpecFix("set spec.port if it does not listen on %d, or %s", port, raise)
}
