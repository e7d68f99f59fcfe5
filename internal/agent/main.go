package agent

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/fnfleet/fnfleet/internal/agent/agentpb"
)

// Main is the agent program: it serves service until it is told to stop, and returns its exit code.
func Main(args []string, service agentpb.AgentServer) int {
	flags := flag.NewFlagSet("fnfleet-agent", flag.ContinueOnError)
	listenFD := flags.Int("listen-fd", 0, "serve on this inherited socket")
	tokenFD := flags.Int("token-fd", 0, "read the pod's token, one line, from this inherited pipe")
	tethered := flags.Bool("tethered", false, "exit when the token's pipe closes")
	if flags.Parse(args) != nil {
		return 2
	}
	if *listenFD <= 0 || *tokenFD <= 0 {
		fmt.Fprintln(os.Stderr, "fnfleet-agent: workers start this program inside each pod; to run a function, use fnfleet run")
		return 2
	}
	if err := run(*listenFD, *tokenFD, *tethered, service); err != nil {
		fmt.Fprintln(os.Stderr, "fnfleet-agent:", err)
		return 1
	}
	return 0
}

// inherited opens a descriptor from the backend, and keeps it from the function's processes.
func inherited(fd int) *os.File {
	syscall.CloseOnExec(fd)
	return os.NewFile(uintptr(fd), "inherited")
}

func run(listenFD, tokenFD int, tethered bool, service agentpb.AgentServer) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()

	socket := inherited(listenFD)
	listener, err := net.FileListener(socket)
	if err != nil {
		return fmt.Errorf("listen: %w", err)
	}
	_ = socket.Close() // the listener has its own copy

	pipe := inherited(tokenFD)
	token, err := bufio.NewReader(pipe).ReadString('\n')
	if err != nil {
		return errors.New("the worker went away before it sent the pod's token")
	}
	if tethered {
		go func() {
			_, _ = io.Copy(io.Discard, pipe)
			stop()
		}()
	}
	return Serve(ctx, listener, strings.TrimSpace(token), service)
}

// Run is [Main] for the real agent.
func Run(args []string) int {
	var a Agent
	defer a.Close()
	return Main(args, &a)
}
