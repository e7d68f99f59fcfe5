package fleet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"time"

	processbackend "github.com/fnfleet/fnfleet/internal/backend/process"
)

const (
	cleanupTimeout = 10 * time.Second
	drainPoll      = 20 * time.Millisecond
)

// openBackend sets p.backend. A whole fleet in one process leaves nothing behind; a single role's pods
// outlive it.
func (p *process) openBackend() (closeBackend func(), err error) {
	dir, private, err := p.podFolder()
	if err != nil {
		return nil, fmt.Errorf("no folder for pods: %w; name one with --state-dir", err)
	}
	tethered := p.Roles == AllRoles
	b, err := processbackend.New(processbackend.Config{Dir: dir, Agent: p.Agent, Tethered: tethered})
	if err != nil {
		return nil, fmt.Errorf("%w; name another with --state-dir", err)
	}
	p.backend = b
	if !tethered {
		return func() {}, nil
	}

	p.tethered = b.Children
	return func() {
		p.deletePods()
		if private {
			_ = os.RemoveAll(dir)
		} else {
			_ = os.Remove(dir) // unless other processes have pods there
		}
	}, nil
}

// retirePods takes the pods that end with this process out of service, and reports whether all have
// drained. Other processes' workers may be using them too.
func (p *process) retirePods(ctx context.Context) bool {
	all := true
	for _, pod := range p.tethered() {
		if drained, err := p.store.Evict(ctx, pod.Pool, pod.Name); err == nil && !drained {
			all = false
		}
	}
	return all
}

func (p *process) deletePods() {
	ctx, cancel := context.WithTimeout(context.Background(), p.DrainTimeout+cleanupTimeout)
	defer cancel()
	for began := time.Now(); !p.retirePods(ctx) && time.Since(began) < p.DrainTimeout; {
		time.Sleep(drainPoll)
	}

	var deleting sync.WaitGroup
	for _, pod := range p.tethered() {
		deleting.Go(func() {
			if err := errors.Join(p.backend.Delete(ctx, pod.Name), p.store.Remove(ctx, pod.Pool, pod.Name)); err != nil {
				p.Log.Warn("cannot delete a pod", "pod", pod.Name, "error", err)
			}
		})
	}
	deleting.Wait()
}

// podFolder keeps the pods of two fleets apart even if they have the same name, as on two Redis servers.
func (p *process) podFolder() (dir string, private bool, err error) {
	switch {
	case p.StateDir != "":
		return filepath.Join(p.StateDir, p.Name), false, nil
	case p.Redis == nil:
		dir, err = os.MkdirTemp("", "fnfleet-")
		return dir, true, err
	}
	host, port, err := net.SplitHostPort(p.Redis.Addr)
	if err != nil {
		host, port = "socket", p.Redis.Addr
	} else if IsLoopback(host) {
		host = "localhost"
	}
	cache, err := os.UserCacheDir()
	return filepath.Join(cache, "fnfleet", url.PathEscape(fmt.Sprintf("%s-%s-%d-%s", host, port, p.Redis.DB, p.Name))), false, err
}

// IsLoopback reports whether host can mean only this machine.
func IsLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }
