package fleet

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"

	processbackend "github.com/fnfleet/fnfleet/internal/pod/backend/process"
)

// openProcessBackend tethers the pods of a whole fleet in one process. A single role's pods outlive it.
func (p *process) openProcessBackend() error {
	if !p.Roles.HasPods() {
		return nil
	}
	dir, private, err := p.podFolder()
	if err != nil {
		return fmt.Errorf("no folder for pods: %w; name one with --state-dir", err)
	}
	tethered := p.Roles == AllRoles
	b, err := processbackend.New(processbackend.Config{Dir: dir, Agent: p.Agent, Tethered: tethered, Echo: p.Source.Echo})
	if err != nil {
		return fmt.Errorf("%w; name another with --state-dir", err)
	}
	if p.backend = b; tethered {
		p.tethered = b.Children
		p.atExit(func() {
			if private {
				_ = os.RemoveAll(dir)
			} else {
				_ = os.Remove(dir) // unless other processes have pods there
			}
		})
	}
	return nil
}

func (p *process) podFolder() (dir string, private bool, err error) {
	switch {
	case p.DataDir != "":
		// This process has the folder to itself, so any pods there ended with one that was killed.
		dir = filepath.Join(p.DataDir, podsDir)
		return dir, true, os.RemoveAll(dir)
	case p.StateDir != "":
		return filepath.Join(p.StateDir, p.Name), false, nil
	case p.Redis == nil:
		dir, err = os.MkdirTemp("", "fnfleet-")
		return dir, true, err
	}
	cache, err := os.UserCacheDir()
	return filepath.Join(cache, "fnfleet", url.PathEscape(p.fullName())), false, err
}

// fullName keeps two fleets on one machine apart even if they have the same name, as on two Redis servers.
func (p *process) fullName() string {
	host, port, err := net.SplitHostPort(p.Redis.Addr)
	if err != nil {
		host, port = "socket", p.Redis.Addr
	} else if IsLoopback(host) {
		host = "localhost"
	}
	if p.Redis.Master != "" {
		port += "-" + p.Redis.Master
	}
	return fmt.Sprintf("%s-%s-%d-%s", host, port, p.Redis.DB, p.Name)
}

// IsLoopback reports whether host can mean only this machine.
func IsLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }
