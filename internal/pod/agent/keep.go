package agent

import (
	"context"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
)

// unclaimedTime is how long a kept call, or its outcome, may have no caller before it is stopped and dropped.
var unclaimedTime = 5 * time.Minute

const (
	// sweeps is how many times in unclaimedTime the kept calls are looked at. One timer serves them all.
	sweeps = 10
	// maxClosed and maxReleased are how many ids of each kind an agent remembers.
	maxClosed, maxReleased = 4096, 8192
)

var (
	errNeverArrived = status.Error(codes.NotFound, "the call never reached the agent")
	errDropped      = status.Error(codes.DataLoss, "the agent no longer has the call's outcome")
)

// keeper adds kept calls to an agent: those that run on when their caller goes, and whose outcomes are held until they
// are released. A kept call runs on the goroutine of the request that made it, which outlives its stream if need be.
type keeper struct {
	agentpb.AgentServer

	mu    sync.Mutex
	calls map[string]*keptCall
	// sweeper is set while a sweep is due.
	sweeper  *time.Timer
	stopping bool

	// closed has the ids that no call may take any more, each with what Attach answers. closedOrder has the oldest first.
	closed      map[string]error
	closedOrder []string
	// released is a ring of the hashes of the ids released last. If Redis loses an outcome that it had stored, a worker
	// attaches again, and must not be told that the call never ran.
	released     [maxReleased]uint64
	nextReleased int
	seed         maphash.Seed
}

// keptCall is a kept call, running or ended. It does not refer to its request, so a held outcome does not hold the input.
type keptCall struct {
	stop context.CancelFunc
	// ended is closed once resp and err are set.
	ended chan struct{}
	resp  *agentpb.CallResponse
	err   error
	// pipes is nil unless the call may stream.
	pipes *pipes

	// callerGone belongs to the request that made the call, and is closed when that has been answered or given up.
	callerGone <-chan struct{}
	// attached counts the other requests that wait, and unclaimed the sweeps in a row that found no caller.
	attached, unclaimed int
}

func newKeeper(service agentpb.AgentServer) *keeper {
	return &keeper{AgentServer: service, calls: map[string]*keptCall{}, closed: map[string]error{}, seed: maphash.MakeSeed()}
}

// Load adds to the agent's answer that it keeps calls.
func (k *keeper) Load(ctx context.Context, req *agentpb.LoadRequest) (*agentpb.LoadResponse, error) {
	resp, err := k.AgentServer.Load(ctx, req)
	if err == nil {
		resp.KeepsCalls = true
	}
	return resp, err
}

// Call runs a call, apart from its caller if it is to be kept.
func (k *keeper) Call(ctx context.Context, req *agentpb.CallRequest) (*agentpb.CallResponse, error) {
	if !req.GetKeep() {
		return k.AgentServer.Call(ctx, req)
	}
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	c := &keptCall{stop: stop, ended: make(chan struct{}), callerGone: ctx.Done()}
	if req.GetStreamedInput() || req.GetStreamOver() > 0 {
		c.pipes = newPipes(ctx, stop)
		defer c.pipes.close()
		defer context.AfterFunc(running, c.pipes.close)() // a call that is not stopped so starts no goroutine
		running = WithStreams(running, c.pipes)
	}
	if err := k.add(req.GetId(), c); err != nil {
		return nil, err
	}
	defer close(c.ended)
	c.resp, c.err = k.AgentServer.Call(running, req)
	switch {
	case c.err == nil || running.Err() == nil:
	case c.pipes != nil && c.pipes.outputLost.Load():
		c.err = failure(status.New(codes.DataLoss, errStreamBroke.Error()), &agentpb.CallResponse{Log: Details(c.err).GetLog()})
	case k.isStopping():
		c.err = failure(status.New(codes.Unavailable, "its agent was told to stop"), &agentpb.CallResponse{Log: Details(c.err).GetLog()})
	}
	return c.resp, c.err
}

// add enters a call before anything of it runs. Attach takes the same lock, so it either finds the call or forbids it.
func (k *keeper) add(id string, c *keptCall) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case id == "":
		return status.Error(codes.InvalidArgument, "a call that is to be kept needs an id")
	case k.calls[id] != nil:
		return status.Error(codes.AlreadyExists, "the agent has this call already; attach to it")
	case k.closed[id] != nil:
		return status.Error(codes.Aborted, "the call came too late, and has been given up")
	case k.stopping:
		return status.Error(codes.Aborted, "the agent is stopping")
	}
	k.calls[id] = c
	if k.sweeper == nil {
		k.sweeper = time.AfterFunc(unclaimedTime/sweeps, k.sweep)
	}
	return nil
}

// Attach waits for a kept call's outcome.
func (k *keeper) Attach(ctx context.Context, req *agentpb.AttachRequest) (*agentpb.CallResponse, error) {
	c, err := k.attach(req.GetId())
	if err != nil {
		return nil, err
	}
	defer k.detach(c)
	var outputStreams <-chan struct{}
	if c.pipes != nil {
		_ = c.pipes.inputWriter.CloseWithError(errStreamBroke) // unless it has ended, the rest went with the worker that sent it
		outputStreams = c.pipes.outputBegun
	}
	for {
		select {
		case <-outputStreams:
			announceOutput(ctx)
			outputStreams = nil
		case <-c.ended:
			return c.resp, c.err
		case <-ctx.Done():
			return nil, status.FromContextError(ctx.Err()).Err()
		}
	}
}

func (k *keeper) attach(id string) (*keptCall, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if c := k.calls[id]; c != nil {
		c.attached, c.unclaimed = c.attached+1, 0
		return c, nil
	}
	return nil, k.closeUnknown(id)
}

func (k *keeper) detach(c *keptCall) {
	k.mu.Lock()
	defer k.mu.Unlock()
	c.attached--
}

// Stop ends a call, whoever made it. A kept one that has ended already keeps its outcome.
func (k *keeper) Stop(ctx context.Context, req *agentpb.StopRequest) (*agentpb.StopResponse, error) {
	k.mu.Lock()
	c := k.calls[req.GetId()]
	k.mu.Unlock()
	if c == nil {
		return k.AgentServer.Stop(ctx, req)
	}
	c.stop()
	return &agentpb.StopResponse{}, nil
}

// Release stops and forgets kept calls. One that has not arrived yet is refused when it does.
func (k *keeper) Release(_ context.Context, req *agentpb.ReleaseRequest) (*agentpb.ReleaseResponse, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, id := range req.GetIds() {
		c := k.calls[id]
		if c == nil {
			_ = k.closeUnknown(id)
			continue
		}
		c.stop()
		delete(k.calls, id)
		k.released[k.nextReleased] = maphash.String(k.seed, id)
		k.nextReleased = (k.nextReleased + 1) % maxReleased
	}
	return &agentpb.ReleaseResponse{}, nil
}

// closeUnknown closes an id that is not among the calls, and returns what became of its call.
func (k *keeper) closeUnknown(id string) error {
	switch {
	case k.closed[id] != nil:
	case slices.Contains(k.released[:], maphash.String(k.seed, id)):
		return errDropped
	default:
		k.closeID(id, errNeverArrived)
	}
	return k.closed[id]
}

func (k *keeper) closeID(id string, answer error) {
	if len(k.closedOrder) == maxClosed {
		delete(k.closed, k.closedOrder[0])
		k.closedOrder = k.closedOrder[1:]
	}
	k.closed[id], k.closedOrder = answer, append(k.closedOrder, id)
}

// sweep stops and drops the calls that have had no caller for unclaimedTime.
func (k *keeper) sweep() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for id, c := range k.calls {
		if c.attached > 0 || !isClosed(c.callerGone) {
			continue
		}
		if c.unclaimed++; c.unclaimed > sweeps {
			c.stop()
			delete(k.calls, id)
			k.closeID(id, errDropped)
		}
	}
	if len(k.calls) == 0 || k.stopping {
		k.sweeper = nil
	} else {
		k.sweeper.Reset(unclaimedTime / sweeps)
	}
}

// stopAll ends the kept calls and refuses new ones. It reports whether a caller may still be owed an outcome.
func (k *keeper) stopAll() (owed bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.stopping = true
	if k.sweeper != nil {
		k.sweeper.Stop()
	}
	for _, c := range k.calls {
		c.stop()
	}
	return len(k.calls) > 0
}

func (k *keeper) isStopping() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.stopping
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
