package agent

import (
	"bufio"
	"context"
	"crypto/subtle"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"sync"
	"syscall"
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

// TokenVariable holds the pod's token in a container. The function does not inherit it.
const TokenVariable = "FNFLEET_AGENT_TOKEN" //nolint:gosec // a name, not a credential

type options struct {
	listenFD, tokenFD      int
	listen, install, spare string
	tethered               bool
}

// Main is the agent program: it serves service until it is told to stop, and returns its exit code.
func Main(args []string, service agentpb.AgentServer) int {
	var o options
	flags := flag.NewFlagSet("fnfleet-agent", flag.ContinueOnError)
	flags.IntVar(&o.listenFD, "listen-fd", 0, "serve on this inherited socket")
	flags.IntVar(&o.tokenFD, "token-fd", 0, "read the pod's token, one line, from this inherited pipe")
	flags.StringVar(&o.listen, "listen", "", "in a container: serve on this address, with the token in "+TokenVariable)
	flags.BoolVar(&o.tethered, "tethered", false, "exit when the token's pipe, or in a container standard input, closes")
	flags.StringVar(&o.spare, "spare-while", "", "serve nothing if this file exists, as it does in a spare pod")
	flags.StringVar(&o.install, "install", "", "copy this program to this path, and exit")
	if flags.Parse(args) != nil {
		return 2
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()

	var err error
	switch {
	case o.install != "":
		err = install(o.install)
	case o.listen != "":
		err = o.serveContainer(ctx, service)
	case o.listenFD > 0 && o.tokenFD > 0:
		err = o.serveInherited(ctx, service)
	default:
		fmt.Fprintln(os.Stderr, "fnfleet-agent: workers start this program inside each pod; to run a function, use fnfleet run")
		return 2
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "fnfleet-agent:", err)
		return 1
	}
	return 0
}

func install(path string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	program, err := os.ReadFile(self) //nolint:gosec // this program
	if err != nil {
		return err
	}
	return os.WriteFile(path, program, 0o755) //nolint:gosec // the function's user, whoever that is, runs it
}

func (o options) serveContainer(ctx context.Context, service agentpb.AgentServer) error {
	if _, err := os.Stat(o.spare); err == nil {
		<-ctx.Done()
		return nil
	}
	token := os.Getenv(TokenVariable)
	if token == "" {
		return errors.New(TokenVariable + " is not set")
	}
	_ = os.Unsetenv(TokenVariable)
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", o.listen)
	if err != nil {
		return err
	}
	if os.Getpid() == 1 {
		go reapOrphans(ctx)
	}
	if err = Serve(o.tether(ctx, os.Stdin), listener, token, service); err != nil {
		setTerminationMessage(err.Error())
	}
	return err
}

// setTerminationMessage tells Kubernetes why the container ended. Without that it quotes the log, where a server may have
// put a caller's secrets, and the quote would reach the fleet's own logs.
func setTerminationMessage(message string) {
	if file, err := os.OpenFile("/dev/termination-log", os.O_WRONLY|os.O_TRUNC, 0); err == nil {
		_, _ = file.WriteString(message)
		_ = file.Close()
	}
}

// inherited opens a descriptor from the backend, and keeps it from the function's processes.
func inherited(fd int) *os.File {
	syscall.CloseOnExec(fd)
	return os.NewFile(uintptr(fd), "inherited")
}

func (o options) serveInherited(ctx context.Context, service agentpb.AgentServer) error {
	socket := inherited(o.listenFD)
	listener, err := net.FileListener(socket)
	if err != nil {
		return fmt.Errorf("listen: %w", err)
	}
	_ = socket.Close() // the listener has its own copy

	pipe := inherited(o.tokenFD)
	token, err := bufio.NewReader(pipe).ReadString('\n')
	if err != nil {
		return errors.New("the worker went away before it sent the pod's token")
	}
	return Serve(o.tether(ctx, pipe), listener, strings.TrimSpace(token), service)
}

// tether returns a context that also ends when pipe closes, if the agent is tethered.
func (o options) tether(ctx context.Context, pipe io.Reader) context.Context {
	if !o.tethered {
		return ctx
	}
	ctx, stop := context.WithCancel(ctx)
	go func() {
		defer stop()
		_, _ = io.Copy(io.Discard, pipe)
	}()
	return ctx
}

// Run is [Main] for the real agent.
func Run(args []string) int {
	var a Agent
	defer a.Close()
	return Main(args, &a)
}

const (
	authorization = "authorization"
	bearer        = "Bearer "

	// pingInterval is how long a connection may be silent before it is pinged. The answer must come in half as long.
	pingInterval = 10 * time.Second
	// window is HTTP/2's flow-control window. A fixed one spares each call the pings that size it.
	window = 4 << 20
	// freeMemoryAfter is how long after its last call an agent gives back its spare memory. Go itself would take minutes.
	freeMemoryAfter = 5 * time.Second
	// lastAnswers is how long an agent that stops has to send the outcomes of its kept calls.
	lastAnswers = 500 * time.Millisecond
)

// Serve answers holders of the token until ctx ends, which aborts the calls in progress, except that an HTTP
// server has its grace period. It fails if the function is a server, and that exits. It adds kept calls to service.
func Serve(ctx context.Context, listener net.Listener, token string, service agentpb.AgentServer) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	died := make(chan error, 1)
	relay := newRelay(ctx, token)
	a, isAgent := service.(*Agent)
	if isAgent {
		a.died, relay.server = died, a.grpcServer
	}
	freeMemory := time.AfterFunc(freeMemoryAfter, debug.FreeOSMemory)
	defer freeMemory.Stop()
	server := grpc.NewServer(
		grpc.UnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			defer freeMemory.Reset(freeMemoryAfter)
			return handle(ctx, req)
		}),
		grpc.Creds(relay),
		grpc.ConnectionTimeout(handshakeTimeout),
		// The tap runs before a message is read, so a caller without the token cannot make the agent buffer one.
		grpc.InTapHandle(func(ctx context.Context, info *tap.Info) (context.Context, error) {
			if !cameByTLS(ctx) && !hasBearerToken(info.Header, token) {
				return ctx, status.Error(codes.Unauthenticated, "not this pod's token")
			}
			return ctx, nil
		}),
		grpc.MaxRecvMsgSize(math.MaxInt32), // the dispatcher has applied the payload limit
		// Without pings, a worker that is frozen or cut off would count as a kept call's caller for ever.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: pingInterval, Timeout: pingInterval / 2}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: pingInterval / 2, PermitWithoutStream: true}),
		grpc.StaticStreamWindowSize(window),
		grpc.StaticConnWindowSize(window),
		grpc.NumStreamWorkers(2), // their stacks stay grown from call to call
		grpc.WaitForHandlers(true),
	)
	kept := newKeeper(service)
	agentpb.RegisterAgentServer(server, kept)

	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	defer func() {
		if kept.stopAll() {
			defer time.AfterFunc(lastAnswers, server.Stop).Stop()
			server.GracefulStop()
		}
		server.Stop()
	}()
	defer stop() // first, as Stop waits for the relay
	select {
	case err := <-died:
		if a.httpServer() != nil {
			stop()
			a.drain(server.GracefulStop) // so that the calls which the server broke off can report its exit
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

// drain stops an HTTP server within its grace period: it waits in endCalls for the calls in progress, and then for the exit.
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

// cameByTLS reports whether a call came by TLS, where the handshake has proved that the caller has the token.
func cameByTLS(ctx context.Context) bool {
	caller, known := peer.FromContext(ctx)
	if !known {
		return false
	}
	_, secure := caller.AuthInfo.(credentials.TLSInfo)
	return secure
}

func hasBearerToken(header metadata.MD, token string) bool {
	got := header.Get(authorization)
	return len(got) == 1 && subtle.ConstantTimeCompare([]byte(got[0]), []byte(bearer+token)) == 1
}
