// Package process is the backend that runs pods as processes of this machine. It runs no images, and isolates a function
// no more than any other program of the same user. Agents listen on loopback, and are called in plaintext.
//
// A pod is a folder, named after it, inside the fleet's folder:
//
//	pod.json    its record. The agent holds a lock on it for as long as it lives, which tells a live
//	            pod from a dead one whatever has become of its process id
//	agent.log   the agent's standard error
//	server.log  the output of a function that is a server
//	work/       the function's home, and its default working folder
package process

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
)

// stopGrace is how long an agent has to exit before it is killed.
const stopGrace = 2 * time.Second

// Config describes a [Backend].
type Config struct {
	// Dir is the fleet's folder. All its workers and schedulers must use the same, and no other fleet.
	Dir string
	// Agent is the command that starts an agent.
	Agent []string
	// Tethered pods end with this process, however that ends.
	Tethered bool
	// Echo, unless it is nil, gets what tethered HTTP servers print, in place of their server.log.
	Echo io.Writer
}

// Backend implements [backend.Backend].
type Backend struct {
	cfg      Config
	children sync.Map // by name
}

// New returns the backend that keeps its pods in cfg.Dir.
func New(cfg Config) (*Backend, error) {
	var err error
	if cfg.Dir, err = filepath.Abs(cfg.Dir); err == nil {
		err = os.MkdirAll(cfg.Dir, 0o700)
	}
	if err == nil {
		// Markers hold the path, so every process must spell it the same way.
		cfg.Dir, err = filepath.EvalSymlinks(cfg.Dir)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot make the folder for pods: %w", err)
	}
	return &Backend{cfg: cfg}, nil
}

func (b *Backend) path(name string, parts ...string) string {
	return filepath.Join(append([]string{b.cfg.Dir, filepath.Base(name)}, parts...)...)
}

// exists tells a pod from whatever else someone keeps in the folder, which is not ours to delete.
func (b *Backend) exists(name string) bool {
	_, err := os.Stat(b.path(name, recordFile))
	return err == nil
}

// Get implements [backend.Backend].
func (b *Backend) Get(_ context.Context, name string) (backend.Pod, error) {
	r, alive, err := readRecord(b.path(name, recordFile))
	if err != nil {
		return backend.Pod{}, fmt.Errorf("pod %s: %w", name, err)
	}
	pod := r.pod(name)
	if !alive {
		log, _ := os.ReadFile(b.path(name, logFile))
		line, _, _ := strings.Cut(string(log), "\n")
		pod.Exit = problem.Errorf(problem.Unknown, "%s", strings.TrimSuffix("its agent exited: "+line, ": "))
	}
	return pod, nil
}

// List implements [backend.Backend].
func (b *Backend) List(ctx context.Context) ([]backend.Pod, error) {
	entries, err := os.ReadDir(b.cfg.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list pods: %w", err)
	}
	var pods []backend.Pod
	for _, entry := range entries {
		if !b.exists(entry.Name()) {
			continue
		}
		pod, err := b.Get(ctx, entry.Name())
		if err != nil {
			return nil, err
		}
		pods = append(pods, pod)
	}
	return pods, nil
}

// Children returns the live pods that this process created.
func (b *Backend) Children() []backend.Pod {
	var pods []backend.Pod
	for _, pod := range b.children.Range {
		pods = append(pods, pod.(backend.Pod))
	}
	return pods
}

// Create implements [backend.Backend].
func (b *Backend) Create(ctx context.Context, p *pool.Pool, name, secret string) (backend.Pod, error) {
	if p.Spec.Container != nil {
		return backend.Pod{}, problem.Errorf(problem.Unknown, "the process backend runs no images").WithFix("give every role the same --backend")
	}
	r := record{Format: format, Function: p.Spec.Function, Pool: p.ID, Secret: secret}
	if err := b.start(ctx, name, &r, b.cfg.Echo != nil && b.cfg.Tethered && p.Spec.IsHTTP()); err != nil {
		return backend.Pod{}, fmt.Errorf("start agent: %w", err)
	}
	return r.pod(name), nil
}

func (b *Backend) start(ctx context.Context, name string, r *record, echo bool) error {
	// The record is made first, as Delete leaves a folder alone that has none.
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
		cmd.Stdout = struct{ io.Writer }{b.cfg.Echo} // hiding the file makes exec use a pipe: the agent truncates a file that grows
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

// Delete implements [backend.Backend].
func (b *Backend) Delete(ctx context.Context, name string) error {
	if err := b.stop(ctx, name); err != nil {
		return fmt.Errorf("stop pod %s: %w", name, err)
	}
	killOrphans(b.marker(name))
	if !b.exists(name) {
		return nil
	}
	// The record goes last, so that a pod which cannot be removed now stays listed.
	err := removeWork(b.path(name, "work"))
	if err == nil {
		err = os.RemoveAll(b.path(name))
	}
	if err != nil {
		return fmt.Errorf("delete pod %s: %w", name, err)
	}
	return nil
}

// removeWork also removes folders that the function has made read-only, as Go does with its module cache.
func removeWork(work string) error {
	if os.RemoveAll(work) == nil {
		return nil
	}
	if root, err := os.OpenRoot(filepath.Dir(work)); err == nil {
		defer func() { _ = root.Close() }()
		_ = fs.WalkDir(root.FS(), filepath.Base(work), func(path string, entry fs.DirEntry, _ error) error {
			if entry != nil && entry.IsDir() {
				_ = root.Chmod(path, 0o700) // RemoveAll reports what still stands in its way
			}
			return nil
		})
	}
	return os.RemoveAll(work)
}

func (b *Backend) stop(ctx context.Context, name string) error {
	var sent syscall.Signal
	for began := time.Now(); ; {
		r, alive, err := readRecord(b.path(name, recordFile))
		if err != nil || !alive {
			return err
		}
		signal := syscall.SIGTERM
		if time.Since(began) > stopGrace {
			signal = syscall.SIGKILL
		}
		if r.PID > 0 && signal != sent {
			_ = syscall.Kill(-r.PID, signal) // it may have exited meanwhile
			sent = signal
		}
		if !sleep.For(ctx, time.Millisecond) {
			return ctx.Err()
		}
	}
}

// maxScans bounds the search for processes that keep forking.
const maxScans = 10

// marker is in the environment of every process of a pod. It names the pod's folder, as the name
// alone could be that of another fleet's pod.
func (b *Backend) marker(name string) string { return "FNFLEET_POD_DIR=" + b.path(name) }

// killOrphans ends what an agent could not: the processes of an agent that was killed, and those that left
// their process group. It finds them in /proc, so only on Linux.
func killOrphans(marker string) {
	// An orphan may fork between being listed and being killed.
	for range maxScans {
		if !killMarked(marker) {
			return
		}
	}
}

func killMarked(marker string) (found bool) {
	environments, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range environments {
		environment, _ := os.ReadFile(path) //nolint:gosec // from the glob above
		pid, err := strconv.Atoi(filepath.Base(filepath.Dir(path)))
		if err == nil && slices.Contains(strings.Split(string(environment), "\x00"), marker) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
			found = true
		}
	}
	return found
}

const (
	recordFile = "pod.json"
	logFile    = "agent.log"
	format     = 1
)

type record struct {
	Format   int    `json:"v"`
	Function string `json:"function,omitempty"`
	Pool     string `json:"pool"`
	Address  string `json:"address"`
	Secret   string `json:"secret"`
	PID      int    `json:"pid"`
}

func (r record) pod(name string) backend.Pod {
	return backend.Pod{Name: name, Function: r.Function, Pool: r.Pool, Address: r.Address, Secret: r.Secret}
}

func flock(f *os.File, how int) error {
	return syscall.Flock(int(f.Fd()), how)
}

func createLocked(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600) //nolint:gosec // inside the fleet's folder
	if err != nil {
		return nil, err
	}
	if err := flock(f, syscall.LOCK_EX); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// readRecord returns an empty record for a pod that does not exist, or is still being created.
func readRecord(path string) (r record, alive bool, err error) {
	f, err := os.Open(path) //nolint:gosec // inside the fleet's folder
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return r, false, nil
	}
	if err != nil {
		return r, false, err
	}
	defer func() { _ = f.Close() }()

	_ = json.NewDecoder(f).Decode(&r)
	err = flock(f, syscall.LOCK_SH|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return r, true, nil
	}
	return r, false, err
}
