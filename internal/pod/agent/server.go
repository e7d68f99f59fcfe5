package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
)

// These variables tell a server where to listen, and where its code will be. In an argument, one is written as $(NAME).
const (
	addressVariable = "FNFLEET_ADDRESS"
	portVariable    = "FNFLEET_PORT"
	codeVariable    = "FNFLEET_CODE"
)

// Server is a process that listens for a function's calls, in a process group of its own.
type Server struct {
	// Address is where it listens: on loopback, or for one of the fleet's own runtimes the path of a socket.
	Address string

	program *program
	config  *agentpb.Server
	// dir holds its files. It belongs to the first server of a pod, and further ones share it.
	dir    string
	cmd    *exec.Cmd
	output *serverLog
	exited chan struct{}
	// http is nil for a gRPC server.
	http *httpServer
}

// StartServer returns once the command listens. Its output goes to log, which may be nil. An error is the
// status for Load to return.
func StartServer(ctx context.Context, req *agentpb.LoadRequest, environ []string, log *os.File) (*Server, error) {
	p, err := findProgram(req, environ)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	spec, parent := req.GetServer(), ""
	s := &Server{program: p, config: spec}
	switch {
	case spec.GetHttp() != nil:
		parent = scratchOf(req)
		s.http = &httpServer{Server: s, spec: spec.GetHttp(), code: codePath(spec.GetHttp().GetLoader(), parent)}
	case req.GetImage() != "":
		parent = memoryDir
	}
	if s.dir, err = writeFiles(parent, spec.GetFiles()); err != nil {
		return nil, status.Errorf(codes.FailedPrecondition, "cannot write the server's files: %v", err)
	}
	if err := s.run(ctx, "socket", &podLog{file: log}); err != nil {
		_ = os.RemoveAll(s.dir)
		return nil, err
	}
	return s, nil
}

// startSibling starts the nth further process of one of the fleet's own runtimes, and returns once that listens.
func (h *httpServer) startSibling(ctx context.Context, n int) (*httpServer, error) {
	s := &Server{program: h.program, config: h.config, dir: h.dir}
	s.http = &httpServer{Server: s, spec: h.spec, code: h.code}
	return s.http, s.run(ctx, fmt.Sprint("socket-", n), h.output.pod)
}

// run starts the process, and waits until it listens. socket is the file name that one of the fleet's own runtimes listens at.
func (s *Server) run(ctx context.Context, socket string, log *podLog) error {
	if err := s.start(ctx, socket, log); err != nil {
		return err
	}
	for !s.listens(ctx) {
		select {
		case <-time.After(2 * time.Millisecond):
		case <-s.exited:
			s.kill()
			fix := "it must serve gRPC at " + s.Address
			if s.http.isOwnRuntime() {
				fix = "check the interpreter's version, and the variables that it reads as it starts"
			} else if s.http != nil {
				fix = "it must serve HTTP at " + s.Address
			}
			return status.Errorf(codes.FailedPrecondition, "%v before it listened, and printed %q; %s", s.Err(), s.output.quote(), fix)
		case <-ctx.Done():
			s.kill()
			return status.FromContextError(ctx.Err()).Err()
		}
	}
	return nil
}

// writeFiles puts files into a new private folder inside parent, or with "" among the temporary ones.
func writeFiles(parent string, files map[string][]byte) (string, error) {
	if parent != "" {
		if err := os.MkdirAll(parent, 0o700); err != nil {
			return "", err
		}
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

func (s *Server) listens(ctx context.Context) bool {
	if s.http.isOwnRuntime() {
		return s.http.answersHTTP(ctx)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.Address)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// chooseAddress sets s.Address, and returns the socket that the server inherits, if there is one.
func (s *Server) chooseAddress(ctx context.Context, socket string, port int32) (*os.File, error) {
	if s.http.isOwnRuntime() {
		// A Unix socket, so that no other pod can connect and give the runtime its own code.
		s.Address = filepath.Join(s.dir, socket)
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: s.Address})
		if err != nil {
			return nil, err
		}
		listener.SetUnlinkOnClose(false)
		defer func() { _ = listener.Close() }()
		return listener.File()
	}
	s.Address = fmt.Sprint("127.0.0.1:", port)
	if port != 0 {
		return nil, nil
	}
	free, err := new(net.ListenConfig).Listen(ctx, "tcp", s.Address)
	if err != nil {
		return nil, err
	}
	s.Address = free.Addr().String()
	return nil, free.Close()
}

// variables returns the environment variables that tell the server where to listen, and where its files are.
func (s *Server) variables() map[string]string {
	all := map[string]string{}
	if name := s.config.GetFilesVariable(); name != "" {
		all[name] = absolute(s.dir)
	}
	if s.http.isOwnRuntime() {
		return all
	}
	all[addressVariable] = s.Address
	if s.http != nil {
		_, all[portVariable], _ = net.SplitHostPort(s.Address)
		all["PORT"] = all[portVariable]
		if s.http.code != "" {
			all[codeVariable] = s.http.code
		}
	}
	return all
}

// defaults returns the variables that a server gets unless its image or its function sets them.
func (s *Server) defaults() []string {
	if s.http == nil || s.http.isOwnRuntime() {
		return nil
	}
	// Python holds back what it prints to a pipe, which would then miss its job's log.
	defaults := []string{"PYTHONUNBUFFERED=1"}
	if s.http.code != "" {
		// Fission's Node environment refuses bodies over 1 MB. The fleet has applied its own limit already.
		defaults = append(defaults, "BODY_PARSER_LIMIT=2gb")
	}
	return defaults
}

func (s *Server) start(ctx context.Context, socketName string, log *podLog) error {
	p, spec := s.program, s.config
	socket, err := s.chooseAddress(ctx, socketName, spec.GetPort())
	if err != nil {
		return status.Errorf(codes.FailedPrecondition, "no port for the function: %v", err)
	}
	defer closeAll(socket)
	args, env := slices.Clone(p.args), slices.Concat(s.defaults(), p.env)
	for name, value := range s.variables() {
		env = append(env, name+"="+value)
		for i := range args {
			args[i] = strings.ReplaceAll(args[i], "$("+name+")", value)
		}
	}
	if spec.GetAddressFlag() != "" && spec.GetPort() == 0 && !strings.Contains(strings.Join(p.args, " "), addressVariable) {
		args = append(args, spec.GetAddressFlag()+"="+s.Address)
	}

	ours, theirs, err := os.Pipe()
	if err != nil {
		return status.Errorf(codes.FailedPrecondition, "cannot start command %q: %v", p.path, err)
	}
	defer closeAll(theirs)
	s.cmd = &exec.Cmd{Path: p.path, Args: args, Env: env, Dir: p.dir, SysProcAttr: ownGroup(), Stdout: theirs, Stderr: theirs}
	if socket != nil {
		s.cmd.ExtraFiles = []*os.File{socket}
	}
	reaped := make(chan struct{})
	if err := startChild(s.cmd, reaped); err != nil {
		closeAll(ours)
		return status.Error(codes.InvalidArgument, p.explainStart(err).Error())
	}
	s.exited, s.output = make(chan struct{}), newServerLog(ours, log, s.http.isOwnRuntime(), s.http.isShared())
	go func() {
		defer close(s.exited)
		<-reaped
		s.signal(syscall.SIGKILL)
	}()
	return nil
}

func (s *Server) signal(signal syscall.Signal) { _ = syscall.Kill(-s.cmd.Process.Pid, signal) }

// Err says how the server ended, and is nil while it runs. It quotes no output, which may hold a caller's secrets.
func (s *Server) Err() error {
	select {
	case <-s.exited:
	default:
		return nil
	}
	code, signal := exitOf(s.cmd)
	if signal != "" {
		return errors.New("the function's server was killed by " + signal)
	}
	return fmt.Errorf("the function's server exited with code %d", code)
}

// Close kills the server, and removes its files.
func (s *Server) Close() {
	s.kill()
	_ = os.RemoveAll(s.dir)
}

// kill returns once the process has ended.
func (s *Server) kill() {
	if s.Err() == nil {
		s.signal(syscall.SIGKILL)
	}
	<-s.exited
	if s.http != nil {
		s.http.closeIdle()
	}
	if s.http.isOwnRuntime() {
		_ = os.Remove(s.Address)
	}
}
