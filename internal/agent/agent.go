// Package agent is the gRPC server inside a pod. It runs the pod's function, one process for each call,
// or one server for all. It gives a runtime its code, and turns each call to an HTTP server into a request.
//
// It starts knowing only its token, and learns its command from the first Load. It ships inside every
// pod, so it imports no library but gRPC.
package agent

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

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
	// specialized is set once a runtime has been given code, and loadError if that did not load.
	specialized bool
	loadError   error
	// build is set in place of starter for a command that is one.
	build *agentpb.LoadRequest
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
	if err := a.enter(max(req.GetSlots(), req.GetBurst())); err != nil {
		return nil, err
	}
	defer a.leave()

	began := time.Now()
	resp, err := a.call(ctx, req)
	if err == nil && req.GetTraceParent() != "" {
		resp.Took = durationpb.New(time.Since(began))
	}
	return resp, err
}

func (a *Agent) call(ctx context.Context, req *agentpb.CallRequest) (resp *agentpb.CallResponse, err error) {
	switch server := a.httpServer(); {
	case server != nil:
		return server.call(ctx, req)
	case a.build != nil:
		resp = build(ctx, a.build, a.Environ, req)
	default:
		p, ahead, err := a.starter.take(int(req.GetSlots()), traceVariables(req))
		if err != nil {
			return &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_NOT_STARTED, StartError: err.Error()}, nil
		}
		defer a.starter.replenish()
		resp = a.starter.program.watch(func() *agentpb.CallResponse { return p.run(ctx, req) })
		resp.StartedAhead = ahead && req.GetTraceParent() != ""
	}
	if err := ctx.Err(); err != nil {
		return nil, status.FromContextError(err).Err()
	}
	return resp, nil
}

func traceVariables(req *agentpb.CallRequest) []string {
	if req.GetTraceParent() == "" {
		return nil
	}
	return []string{"TRACEPARENT=" + req.GetTraceParent(), "TRACESTATE=" + req.GetTraceState()}
}

// enter takes a slot. What the agent runs does not change afterwards.
func (a *Agent) enter(slots int32) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	server := a.httpServer()
	serves := server != nil && (server.code == "" || a.specialized && a.loadError == nil)
	switch {
	case a.starter == nil && a.build == nil && !serves || a.closed:
		return status.Error(codes.FailedPrecondition, "the agent has no function")
	case a.calls >= slots:
		return status.Errorf(codes.Aborted, "all %d slots are in use", slots)
	}
	a.calls++
	return nil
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
