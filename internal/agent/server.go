package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/internal/agent/agentpb"
)

const (
	// addressVariable tells a server where to listen. In an argument, it is written as $(NAME).
	addressVariable = "FNFLEET_ADDRESS"
	// lastWords is how much of its output is quoted for a server that never listened.
	lastWords = 600
	// maxLogFile is the size at which a server's log starts afresh, if it is a file.
	maxLogFile = 8 << 20
)

// Server is a function that is one process for all its calls, in a process group of its own.
type Server struct {
	// Address is where it listens, on loopback.
	Address string

	cmd    *exec.Cmd
	dir    string
	exited chan struct{}
}

// StartServer returns once the command listens. Its output goes to log, which may be nil. An error is a status
// of Load's.
func StartServer(ctx context.Context, req *agentpb.LoadRequest, environ []string, log *os.File) (*Server, error) {
	p, err := findProgram(req, environ)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	s := &Server{exited: make(chan struct{})}
	if s.dir, err = writeFiles(req.GetServer().GetFiles(), req.GetImage() != ""); err != nil {
		return nil, status.Errorf(codes.FailedPrecondition, "cannot write the function's certificates: %v", err)
	}
	output := &serverLog{to: log, done: make(chan struct{})}
	if err := s.start(ctx, p, req.GetServer(), output); err != nil {
		_ = os.RemoveAll(s.dir)
		return nil, err
	}

	for {
		if conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.Address); err == nil {
			_ = conn.Close()
			return s, nil
		}
		select {
		case <-time.After(2 * time.Millisecond):
		case <-s.exited:
			s.Close()
			return nil, status.Errorf(codes.FailedPrecondition, "%v before it listened, and printed %q; it must serve gRPC at %s", s.Err(), output.end(), s.Address)
		case <-ctx.Done():
			s.Close()
			return nil, status.FromContextError(ctx.Err()).Err()
		}
	}
}

func writeFiles(files map[string][]byte, inContainer bool) (string, error) {
	parent := ""
	if inContainer {
		parent = "/dev/shm" // the image may be read-only, or have no /tmp
	}
	dir, err := os.MkdirTemp(parent, "fnfleet-")
	if err != nil {
		return "", err
	}
	for name, content := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, filepath.Base(name)), content, 0o600))
	}
	if err != nil {
		_ = os.RemoveAll(dir)
	}
	return dir, err
}

func (s *Server) start(ctx context.Context, p *program, spec *agentpb.Server, output *serverLog) error {
	s.Address = fmt.Sprint("127.0.0.1:", spec.GetPort())
	if spec.GetPort() == 0 {
		free, err := new(net.ListenConfig).Listen(ctx, "tcp", s.Address)
		if err != nil {
			return status.Errorf(codes.FailedPrecondition, "no port for the function: %v", err)
		}
		s.Address = free.Addr().String()
		_ = free.Close()
	}
	args := slices.Clone(p.args)
	for i := range args {
		args[i] = strings.ReplaceAll(args[i], "$("+addressVariable+")", s.Address)
	}
	if spec.GetPort() == 0 && !strings.Contains(strings.Join(p.args, " "), addressVariable) {
		args = append(args, spec.GetAddressFlag()+"="+s.Address)
	}

	ours, theirs, err := os.Pipe()
	if err != nil {
		return status.Errorf(codes.FailedPrecondition, "cannot start command %q: %v", p.path, err)
	}
	defer closeAll(theirs)
	s.cmd = &exec.Cmd{
		Path: p.path, Args: args, Dir: p.dir, SysProcAttr: ownGroup(), Stdout: theirs, Stderr: theirs,
		Env: append(p.env, addressVariable+"="+s.Address, spec.GetFilesVariable()+"="+s.dir),
	}
	reaped := make(chan struct{})
	if err := startChild(s.cmd, reaped); err != nil {
		closeAll(ours)
		return status.Error(codes.InvalidArgument, p.explainStart(err).Error())
	}
	go output.copy(ours)
	go func() {
		defer close(s.exited)
		<-reaped
		s.killGroup()
	}()
	return nil
}

func (s *Server) killGroup() { _ = syscall.Kill(-s.cmd.Process.Pid, syscall.SIGKILL) }

// Err says how the server ended, and is nil while it runs. It quotes no output, which may hold a caller's secrets.
func (s *Server) Err() error {
	select {
	case <-s.exited:
	default:
		return nil
	}
	if status, ok := s.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return errors.New("the function's server was killed by " + unix.SignalName(status.Signal()))
	}
	return fmt.Errorf("the function's server exited with code %d", s.cmd.ProcessState.ExitCode())
}

// Close kills the server.
func (s *Server) Close() {
	if s.Err() == nil {
		s.killGroup()
	}
	<-s.exited
	_ = os.RemoveAll(s.dir)
}

// serverLog passes a server's output on, and keeps its end.
type serverLog struct {
	to      *os.File
	written int
	done    chan struct{}

	mu   sync.Mutex
	tail []byte
}

func (l *serverLog) copy(from *os.File) {
	defer close(l.done)
	defer closeAll(from)
	_, _ = io.CopyBuffer(l, struct{ io.Reader }{from}, make([]byte, 4096)) // an error ends the log
}

func (l *serverLog) Write(p []byte) (int, error) {
	if l.written += len(p); l.written > maxLogFile {
		l.written = 0
		_ = l.to.Truncate(0) // a container's log is a pipe, and its runtime bounds that
	}
	_, _ = l.to.Write(p) // the server must not block or die for its log
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tail = append(l.tail, p...)
	l.tail = l.tail[max(0, len(l.tail)-lastWords):]
	return len(p), nil
}

func (l *serverLog) end() []byte {
	select {
	case <-l.done:
	case <-time.After(strayGrace):
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return bytes.Join(bytes.Fields(l.tail), []byte(" "))
}
