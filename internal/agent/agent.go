// Package agent is the gRPC server inside a pod. It runs the pod's function, one process for each call,
// or one server for all.
//
// It starts knowing only its token, and learns its command from the first Load. It ships inside every
// pod, so it imports no more than gRPC.
package agent

import (
	"context"
	"os"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/internal/agent/agentpb"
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
	calls   int32
	closed  bool

	// server is set in place of starter for a function that is one. Its end is sent to died.
	server atomic.Pointer[Server]
	died   chan<- error
}

// Load fixes the function that the agent serves for the rest of its life.
func (a *Agent) Load(ctx context.Context, req *agentpb.LoadRequest) (*agentpb.LoadResponse, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.closed:
		return nil, status.Error(codes.Unavailable, "the agent is stopping")
	case a.starter != nil || a.server.Load() != nil:
		if a.pool != req.GetPool() {
			return nil, status.Errorf(codes.AlreadyExists, "the agent serves pool %s", a.pool)
		}
	case req.GetServer() != nil:
		server, err := StartServer(ctx, req, a.Environ, os.Stdout)
		if err != nil {
			return nil, err
		}
		a.pool = req.GetPool()
		a.server.Store(server)
		if req.GetImage() != "" {
			leaveWord("see the pod's log")
		}
		go func() {
			<-server.exited
			a.died <- server.Err()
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

// Call runs the function once, if a slot is free.
func (a *Agent) Call(ctx context.Context, req *agentpb.CallRequest) (*agentpb.CallResponse, error) {
	starter, err := a.enter(max(req.GetSlots(), req.GetBurst()))
	if err != nil {
		return nil, err
	}
	defer a.leave()

	p, err := starter.take(int(req.GetSlots()))
	if err != nil {
		return &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_NOT_STARTED, StartError: err.Error()}, nil
	}
	defer starter.replenish()

	kills := starter.program.memory.kills()
	resp := p.run(ctx, req)
	if err := ctx.Err(); err != nil {
		return nil, status.FromContextError(err).Err()
	}
	if resp.GetEnding() == agentpb.Ending_ENDING_EXITED && resp.GetExitCode() != 0 && starter.program.memory.kills() > kills {
		resp.Ending = agentpb.Ending_ENDING_OUT_OF_MEMORY
	}
	return resp, nil
}

func (a *Agent) enter(slots int32) (*starter, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.starter == nil || a.closed:
		return nil, status.Error(codes.FailedPrecondition, "the agent has no function")
	case a.calls >= slots:
		return nil, status.Errorf(codes.Aborted, "all %d slots are in use", slots)
	}
	a.calls++
	return a.starter, nil
}

func (a *Agent) leave() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.calls--
}

// Close kills the processes that wait for a call, or the server.
func (a *Agent) Close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closed = true
	if a.starter != nil {
		a.starter.close()
	}
	if server := a.server.Load(); server != nil {
		server.Close()
	}
}
