package worker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
)

// A call to an agent belongs to its pod. The agent keeps it running when the worker goes, and holds its outcome until
// a worker has stored that. This file has the worker's side: attaching to a call, leaving one, and releasing outcomes.

const (
	// attachTimeout is how long a pod has to accept the connection of a worker that attaches.
	attachTimeout = 5 * time.Second
	// releaseDelay is how long small outcomes stay in their agent once stored, so that one request releases many.
	releaseDelay = 100 * time.Millisecond
	// releaseAtOnce is the size of output that is not left to wait for that.
	releaseAtOnce = 64 << 10
)

// Why an attempt's context ends, besides the end of the worker's drain.
var (
	errStopped = errors.New("the call is no longer wanted")
	errAdopted = errors.New("another worker has the call")
)

// agentCallID is what an agent knows a call by. It includes the job, because a take that is repeated after its first
// attempt has been adopted uses the same token for another job.
func agentCallID(a *store.Attempt) string { return a.CallID + a.TaskID() }

// leaves reports whether an attempt's context has ended in a way that leaves its call running, for another worker.
func (w *worker) leaves(ctx context.Context, a *store.Attempt) bool {
	cause := context.Cause(ctx)
	isDrainOver := errors.Is(cause, context.Canceled)
	return a.Pod.Attachable && (errors.Is(cause, errAdopted) || isDrainOver && !w.PodsEndWithWorker)
}

// attach waits for a call that has been sent before. It has a connection of its own, as the cached one may be what broke.
func (r *runner) attach(ctx context.Context, a *store.Attempt, limit time.Duration) (*agentpb.CallResponse, error) {
	conn, err := agent.Dial(a.Pod.Address, a.Pod.Secret)
	if err != nil {
		return nil, errors.Join(errUnreached, err)
	}
	defer func() { _ = conn.Close() }()

	// A call that must be stopped needs the connection too, so only the drain's end cuts this short.
	connecting, cancel := context.WithTimeout(r.calls, attachTimeout)
	defer cancel()
	conn.Connect()
	for state := conn.GetState(); state != connectivity.Ready; state = conn.GetState() {
		if state == connectivity.TransientFailure || !conn.WaitForStateChange(connecting, state) {
			return nil, errUnreached
		}
	}
	return r.askAgent(ctx, a, conn, limit, func(ctx context.Context, client agentpb.AgentClient, options ...grpc.CallOption) (*agentpb.CallResponse, error) {
		return client.Attach(ctx, &agentpb.AttachRequest{Id: agentCallID(a)}, options...)
	})
}

// reattach follows a call that ended with no answer. The pod may be well, and only the connection lost, as it is when this
// worker has been frozen. It returns the first error again if the pod is not.
func (r *runner) reattach(ctx context.Context, a *store.Attempt, limit time.Duration, first error) (*agentpb.CallResponse, error) {
	if errors.Is(first, errSilent) {
		limit = time.Second // the agent has had its time, so it has the outcome or is stuck
	}
	for {
		began := time.Now()
		resp, err := r.attach(ctx, a, limit)
		switch {
		case errors.Is(err, errUnreached):
			return nil, first
		case status.Code(err) != codes.Unavailable || ctx.Err() != nil || time.Since(began) < time.Second: // at once, it is the agent's own word
			return resp, err
		}
	}
}

// releaser tells agents which outcomes they need no longer hold. One that it misses is dropped by its agent in time.
type releaser struct {
	mu      sync.Mutex
	pending map[store.Endpoint][]string
}

// release has an attempt's agent forget the call.
func (w *worker) release(a *store.Attempt, outputSize int) {
	w.releaser.mu.Lock()
	defer w.releaser.mu.Unlock()
	if w.releaser.pending == nil {
		w.releaser.pending = map[store.Endpoint][]string{}
	}
	pod := a.Pod
	w.releaser.pending[pod] = append(w.releaser.pending[pod], agentCallID(a))
	if len(w.releaser.pending[pod]) > 1 && outputSize < releaseAtOnce {
		return
	}
	w.running.Go(func() {
		if outputSize < releaseAtOnce {
			sleep.For(w.stopping, releaseDelay)
		}
		w.sendReleases(pod)
	})
}

func (w *worker) sendReleases(pod store.Endpoint) {
	w.releaser.mu.Lock()
	ids := w.releaser.pending[pod]
	delete(w.releaser.pending, pod)
	w.releaser.mu.Unlock()
	if len(ids) == 0 {
		return
	}
	conn, done, err := w.conns.get(pod, agent.Dial)
	if err != nil {
		return
	}
	defer done()
	ctx, cancel := context.WithTimeout(w.calls, stopGrace)
	defer cancel()
	_, _ = agentpb.NewAgentClient(conn).Release(ctx, &agentpb.ReleaseRequest{Ids: ids})
}

// stallLimit is how long a worker must have stood still for that to explain a call's failure.
const stallLimit = time.Second

// stallDetector notices when this process has not run for a while: it was frozen, suspended or starved.
type stallDetector struct {
	// lastBeat and lastStall, the end of one, are Unix nanoseconds.
	lastBeat, lastStall atomic.Int64
}

func (d *stallDetector) run(ctx context.Context) {
	for ok := true; ok; ok = sleep.For(ctx, stallLimit/4) {
		if d.isStalled() {
			d.lastStall.Store(time.Now().UnixNano())
		}
		d.lastBeat.Store(time.Now().UnixNano())
	}
}

func (d *stallDetector) isStalled() bool {
	last := d.lastBeat.Load()
	return last != 0 && time.Since(time.Unix(0, last)) > stallLimit+stallLimit/4
}

func (d *stallDetector) stalledSince(t time.Time) bool {
	return d.isStalled() || d.lastStall.Load() > t.UnixNano()
}
