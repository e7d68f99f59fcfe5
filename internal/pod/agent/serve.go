package agent

import (
	"context"
	"crypto/subtle"
	"math"
	"net"
	"runtime/debug"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
)

const (
	authorization = "authorization"
	bearer        = "Bearer "

	// pingInterval is how long a connection with calls may be silent before the worker pings.
	pingInterval = 10 * time.Second
	// window is HTTP/2's flow-control window. A fixed one spares each call the pings that size it.
	window = 4 << 20
	// restAfter is how long after its last call an agent gives back its spare memory. Go itself would take minutes.
	restAfter = 5 * time.Second
)

// Serve answers holders of the token until ctx ends, which aborts the calls in progress, except that an HTTP
// server has its grace period. It fails if the function is a server, and that exits.
func Serve(ctx context.Context, listener net.Listener, token string, service agentpb.AgentServer) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	died := make(chan error, 1)
	relay := newRelay(ctx, token)
	a, isAgent := service.(*Agent)
	if isAgent {
		a.died, relay.server = died, a.grpcServer
	}
	rest := time.AfterFunc(restAfter, debug.FreeOSMemory)
	defer rest.Stop()
	server := grpc.NewServer(
		grpc.UnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			defer rest.Reset(restAfter)
			return handle(ctx, req)
		}),
		grpc.Creds(relay),
		grpc.ConnectionTimeout(silenceLimit),
		// The tap runs before a message is read, so a stranger cannot make the agent hold one.
		grpc.InTapHandle(func(ctx context.Context, info *tap.Info) (context.Context, error) {
			if !isSecure(ctx) && !presents(info.Header, token) && !presents(info.Header, TLSPrefix+token) {
				return ctx, status.Error(codes.Unauthenticated, "not this pod's token")
			}
			return ctx, nil
		}),
		grpc.MaxRecvMsgSize(math.MaxInt32), // the dispatcher has applied the payload limit
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: pingInterval / 2, PermitWithoutStream: true}),
		grpc.StaticStreamWindowSize(window),
		grpc.StaticConnWindowSize(window),
		grpc.NumStreamWorkers(2), // their stacks stay grown from call to call
		grpc.WaitForHandlers(true),
	)
	agentpb.RegisterAgentServer(server, service)

	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	defer server.Stop()
	defer stop() // first, as Stop waits for the relay
	select {
	case err := <-died:
		if a.httpServer() != nil {
			stop()
			a.drain(server.GracefulStop) // the calls that it broke off say why
		}
		return err
	case err := <-served:
		if ctx.Err() == nil {
			return err
		}
	case <-ctx.Done():
	}
	if isAgent && a.httpServer() != nil {
		a.drain(server.GracefulStop)
	}
	return nil
}

// drain lets the calls to an HTTP server end, which endCalls waits for, and then the server, all within its grace period.
func (a *Agent) drain(endCalls func()) {
	servers := []*httpServer{a.httpServer()}
	grace, cancel := context.WithTimeout(context.Background(), servers[0].spec.GetGrace().AsDuration())
	defer cancel()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		endCalls()
	}()
	select {
	case <-ended:
	case <-grace.Done():
		return
	}
	if processes := a.processes.Load(); processes != nil {
		servers = processes.all()
	}
	var exiting sync.WaitGroup
	for _, server := range servers {
		exiting.Go(func() { server.terminate(grace) })
	}
	exiting.Wait()
}

// isSecure reports whether a call came by TLS, where the handshake has proved that the caller has the token.
func isSecure(ctx context.Context) bool {
	caller, known := peer.FromContext(ctx)
	if !known {
		return false
	}
	_, secure := caller.AuthInfo.(credentials.TLSInfo)
	return secure
}

func presents(header metadata.MD, token string) bool {
	got := header.Get(authorization)
	return len(got) == 1 && subtle.ConstantTimeCompare([]byte(got[0]), []byte(bearer+token)) == 1
}
