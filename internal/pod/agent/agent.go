// Package agent is the gRPC server inside a pod, which runs the pod's function: a process for each call, a server for
// all calls, or a runtime that is given its code later. It knows nothing of jobs or Redis, and starts with only its
// token: the first Load tells it the command. It ships inside every pod, so it imports no library but gRPC, and its
// errors are plain gRPC statuses, whose codes agent.proto defines.
package agent

import (
	"context"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/protocol/joblog"
)

// Agent implements the Agent service.
type Agent struct {
	agentpb.UnimplementedAgentServer
	// Environ is what the function's own variables are added to. If it is nil, that is the agent's
	// environment, which the backend keeps clean.
	Environ []string

	mu      sync.Mutex
	pool    string
	starter *starter // nil until loaded
	calls   []*call
	closed  bool

	// server is set in place of starter if the function is a server. When it exits, died gets the cause.
	server atomic.Pointer[Server]
	died   chan<- error
	// processes is set when a runtime with a process for each call has loaded its code. server is the pool's first process.
	processes atomic.Pointer[processPool]
	// specialized is set once a runtime has been given code, and loadError if that did not load.
	specialized bool
	loadError   error
	// build is set in place of starter if the command is a build.
	build *agentpb.LoadRequest
}

// Load fixes the function that the agent serves for the rest of its life.
func (a *Agent) Load(ctx context.Context, req *agentpb.LoadRequest) (*agentpb.LoadResponse, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.closed:
		return nil, status.Error(codes.Unavailable, "the agent is stopping")
	case a.starter != nil || a.server.Load() != nil || a.build != nil:
		if a.pool != req.GetPool() {
			return nil, status.Errorf(codes.AlreadyExists, "the agent serves pool %s", a.pool)
		}
	case req.GetBuild():
		a.pool, a.build = req.GetPool(), req
	case req.GetServer() != nil:
		server, err := StartServer(ctx, req, a.Environ, os.Stdout)
		if err != nil {
			return nil, err
		}
		a.pool = req.GetPool()
		a.server.Store(server)
		if req.GetImage() != "" {
			setTerminationMessage("see the pod's log")
		}
		go func() {
			<-server.exited
			if a.processes.Load() == nil {
				a.died <- server.Err()
			}
		}()
	default:
		prog, err := findProgram(req, a.Environ)
		if err != nil {
			return nil, status.Error(codes.InvalidArgument, err.Error())
		}
		a.pool, a.starter = req.GetPool(), newStarter(prog, req.GetStartAhead(), int(req.GetSlots()))
	}
	return &agentpb.LoadResponse{}, nil
}

// call is a call in progress.
type call struct {
	*agentpb.CallRequest
	stop context.CancelFunc
	log  joblog.Buffer
	// neighbours is the most other calls that the pod has had at once during this one.
	neighbours atomic.Int64
}

// Call runs the function once, if a slot is free.
func (a *Agent) Call(ctx context.Context, req *agentpb.CallRequest) (*agentpb.CallResponse, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	c := &call{CallRequest: req, stop: stop}
	if err := a.takeSlot(c); err != nil {
		return nil, err
	}
	defer a.freeSlot(c)

	began := time.Now()
	resp, err := a.dispatch(ctx, c)
	if progress := c.log.Close(); err == nil && progress != "" {
		resp.Progress = []byte(progress)
	}
	if err == nil && req.GetTraceParent() != "" {
		resp.Took = durationpb.New(time.Since(began))
	}
	return resp, err
}

var errNoSuchCall = status.Error(codes.NotFound, "the agent has no such call")

// find returns a call in progress, or nil.
func (a *Agent) find(id string) *call {
	a.mu.Lock()
	defer a.mu.Unlock()
	if i := slices.IndexFunc(a.calls, func(c *call) bool { return c.GetId() == id }); i >= 0 {
		return a.calls[i]
	}
	return nil
}

// Stop ends a call, which then fails with its log.
func (a *Agent) Stop(_ context.Context, req *agentpb.StopRequest) (*agentpb.StopResponse, error) {
	c := a.find(req.GetId())
	if c == nil {
		return nil, errNoSuchCall
	}
	c.stop()
	return &agentpb.StopResponse{}, nil
}

// ReadLog waits for the next part of a running call's log.
func (a *Agent) ReadLog(ctx context.Context, req *agentpb.ReadLogRequest) (*agentpb.ReadLogResponse, error) {
	c := a.find(req.GetId())
	if c == nil {
		return nil, errNoSuchCall
	}
	part, progress, err := c.log.Next(ctx, req.GetOffset())
	if err != nil { // the call has ended, or its reader has gone
		return nil, errNoSuchCall
	}
	return &agentpb.ReadLogResponse{Offset: part.Offset, Data: part.Data, Progress: []byte(progress)}, nil
}

// dispatch passes a call to whatever the agent has loaded.
func (a *Agent) dispatch(ctx context.Context, c *call) (resp *agentpb.CallResponse, err error) {
	switch server, processes := a.httpServer(), a.processes.Load(); {
	case processes != nil:
		return processes.call(ctx, c)
	case server != nil:
		return server.callShared(ctx, c)
	case a.build != nil:
		resp = build(ctx, a.build, a.Environ, c)
	default:
		kills := a.starter.program.memory.kills()
		p, ahead, err := a.starter.take(int(c.GetSlots()), c.variables())
		if err != nil {
			return &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_NOT_STARTED, StartError: err.Error()}, nil
		}
		defer a.starter.replenish()
		resp = a.starter.program.markOutOfMemory(p.run(ctx, c.CallRequest, &c.log), kills)
		if p.streamBroke && ctx.Err() == nil {
			return nil, failure(status.New(codes.DataLoss, errStreamBroke.Error()), &agentpb.CallResponse{Log: resp.GetLog()})
		}
		resp.StartedAhead = ahead && c.GetTraceParent() != ""
		// The kernel kills the largest process, which need not be the one that took the last of the memory.
		resp.Crowded = resp.GetEnding() == agentpb.Ending_ENDING_OUT_OF_MEMORY && c.neighbours.Load() > 0
	}
	if err := ctx.Err(); err != nil {
		return nil, failure(status.FromContextError(err), &agentpb.CallResponse{Log: resp.GetLog()})
	}
	return resp, nil
}

// failure returns the error of a call that has no outcome, with what is known of it for [Details].
func failure(s *status.Status, known *agentpb.CallResponse) error {
	detailed, _ := s.WithDetails(known) // it fails only for the code OK
	return detailed.Err()
}

// Details returns what an agent has said of a call that failed with err, such as its log. That may be nil.
func Details(err error) *agentpb.CallResponse {
	for _, detail := range status.Convert(err).Details() {
		if known, ok := detail.(*agentpb.CallResponse); ok {
			return known
		}
	}
	return nil
}

// variables returns what a process that is started for the call learns of it.
func (c *call) variables() (env []string) {
	if c.GetJobId() != "" {
		env = append(env, "FNFLEET_JOB_ID="+c.GetJobId(), "FNFLEET_ATTEMPT="+strconv.Itoa(int(c.GetAttempt())))
	}
	if c.GetTraceParent() != "" {
		env = append(env, "TRACEPARENT="+c.GetTraceParent(), "TRACESTATE="+c.GetTraceState())
	}
	return env
}

// takeSlot admits a call. Once one is admitted, what the agent runs is fixed, so dispatch reads it without the lock.
func (a *Agent) takeSlot(c *call) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	server, slots := a.httpServer(), max(c.GetSlots(), c.GetBurst())
	serverHasCode := server != nil && (server.code == "" || a.specialized && a.loadError == nil)
	hasFunction := a.starter != nil || a.build != nil || serverHasCode
	switch {
	case !hasFunction || a.closed:
		return status.Error(codes.FailedPrecondition, "the agent has no function")
	case len(a.calls) >= int(slots):
		return status.Errorf(codes.Aborted, "all %d slots are in use", slots)
	}
	a.calls = append(a.calls, c)
	for _, each := range a.calls {
		each.neighbours.Store(max(each.neighbours.Load(), int64(len(a.calls)-1)))
	}
	return nil
}

func (a *Agent) freeSlot(c *call) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.calls = without(a.calls, c)
}

// Close kills the processes that wait for a call, or the server.
func (a *Agent) Close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closed = true
	if a.starter != nil {
		a.starter.close()
	}
	if processes := a.processes.Load(); processes != nil {
		processes.close()
	}
	if server := a.server.Load(); server != nil {
		server.Close()
	}
}

// httpServer returns nil unless the function is a server that speaks HTTP.
func (a *Agent) httpServer() *httpServer {
	if server := a.server.Load(); server != nil {
		return server.http
	}
	return nil
}

// grpcServer returns nil unless the function is a server that speaks gRPC.
func (a *Agent) grpcServer() *Server {
	if server := a.server.Load(); server != nil && server.http == nil {
		return server
	}
	return nil
}
