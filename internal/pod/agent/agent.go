// Package agent is the gRPC server inside a pod. It runs the pod's function, one process for each call,
// or one server for all. It gives a runtime its code, keeps as many processes of it as there are calls, and turns
// each call to an HTTP server into a request.
//
// It starts knowing only its token, and learns its command from the first Load. It ships inside every
// pod, so it imports no library but gRPC.
package agent

import (
	"context"
	"os"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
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

	// server is set in place of starter for a function that is one. Its end is sent to died.
	server atomic.Pointer[Server]
	died   chan<- error
	// processes is set once a runtime whose calls each have a process has its code. The server is the first of them.
	processes atomic.Pointer[processPool]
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
