// Package process runs pods as processes of this machine. It suits one host, and isolates a function
// no more than any program of the same user. Agents listen on loopback, and are called in plaintext.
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
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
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
