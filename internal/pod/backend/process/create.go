package process

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
)

// Create implements [backend.Backend].
func (b *Backend) Create(ctx context.Context, p *pool.Pool, name, secret string) (backend.Pod, error) {
	if p.Spec.Container != nil {
		return backend.Pod{}, errors.New("the process backend runs no images; give every role the same --backend")
	}
	r := record{Format: format, Function: p.Spec.Function, Pool: p.ID, Secret: secret}
	if err := b.start(ctx, name, &r, b.cfg.Echo != nil && b.cfg.Tethered && p.Spec.IsHTTP()); err != nil {
		return backend.Pod{}, fmt.Errorf("start agent: %w", err)
	}
	return r.pod(name), nil
}

func (b *Backend) start(ctx context.Context, name string, r *record, echo bool) error {
	// The record comes first: a folder without one is nobody's to delete.
	if err := os.MkdirAll(b.path(name), 0o700); err != nil {
		return err
	}
	lock, err := createLocked(b.path(name, recordFile))
	if err != nil {
		_ = os.Remove(b.path(name)) // only if it is empty
		return err
	}
	defer func() { _ = lock.Close() }()
	work := b.path(name, "work")
	if err := os.Mkdir(work, 0o700); err != nil {
		return err
	}
	log, err := os.Create(b.path(name, logFile))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	output, err := os.OpenFile(b.path(name, "server.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = output.Close() }()
	socket, address, err := listen(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = socket.Close() }()
	theirs, tether, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = theirs.Close() }()

	args := slices.Concat(b.cfg.Agent[1:], []string{"--listen-fd=3", "--token-fd=4", fmt.Sprint("--tethered=", b.cfg.Tethered)})
	cmd := exec.Command(b.cfg.Agent[0], args...) //nolint:gosec,noctx // the operator's agent, which outlives ctx
	cmd.Dir = work
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + work, "TMPDIR=" + work, b.marker(name)}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = lock, output, log // as standard input, the lock reaches none of the function's processes
	if echo {
		cmd.Stdout = struct{ io.Writer }{b.cfg.Echo} // by way of a pipe, as the agent would cut a file short
	}
	cmd.ExtraFiles = []*os.File{socket, theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		_ = tether.Close()
		return err
	}
	r.Address, r.PID = address, cmd.Process.Pid
	b.children.Store(name, r.pod(name))
	go func() {
		_ = cmd.Wait()
		_ = tether.Close()
		b.children.Delete(name)
	}()

	// The agent exits unless it gets its token, so no agent runs that the record does not name.
	if err := json.NewEncoder(lock).Encode(r); err != nil { //nolint:gosec // adoption needs the secret; only this user can read the file
		_ = tether.Close()
		return err
	}
	// This fails only if the agent has exited already, and Get knows why.
	_, _ = fmt.Fprintln(tether, r.Secret)
	return nil
}

// listen binds the pod's port here, so that its address is known, and accepts, from the start.
func listen(ctx context.Context) (socket *os.File, address string, err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, "", err
	}
	defer func() { _ = listener.Close() }()
	socket, err = listener.(*net.TCPListener).File()
	return socket, listener.Addr().String(), err
}
