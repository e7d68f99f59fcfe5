package fleet

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fnfleet/fnfleet/internal/app/doctor"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/pod/backend/docker"
	processbackend "github.com/fnfleet/fnfleet/internal/pod/backend/process"
)

// The values of [Options.Backend].
const (
	BackendProcess    = "process"
	BackendDocker     = "docker"
	BackendKubernetes = "kubernetes"
)

// backendKind is a value of --backend.
type backendKind struct {
	name string
	// containers is set if its pods run images.
	containers bool
	// open connects to the backend. It sets p.backend if the process has a role that manages pods. A backend that runs
	// containers also sets p.resolver.Backend, if the process has a role that looks up images.
	open func(p *process, ctx context.Context) error
	// check makes the doctor's findings on the backend, and reports whether functions and images can be checked next.
	check func(d diagnosis, ctx context.Context) bool
}

// backends is the one list of backends: --backend, the roles and the doctor all go by it.
// CONTRIBUTING.md has the steps to add one.
func backends() []backendKind {
	return []backendKind{
		{name: BackendProcess, open: (*process).openProcessBackend, check: diagnosis.checkProcessBackend},
		{name: BackendDocker, containers: true, open: (*process).openDocker, check: diagnosis.checkDocker},
		{name: BackendKubernetes, containers: true, open: (*process).openKubernetes, check: diagnosis.checkKubernetes},
	}
}

// BackendNames returns the values that [Options.Backend] may have.
func BackendNames() (names []string) {
	for _, kind := range backends() {
		names = append(names, kind.name)
	}
	return names
}

func backendNamed(name string) backendKind {
	return backends()[max(0, slices.Index(BackendNames(), name))]
}

// openBackend opens the backend of the options. If that runs images, it also has the resolver follow their tags.
func (p *process) openBackend(ctx context.Context) (err error) {
	kind := backendNamed(p.Backend)
	if err := kind.open(p, ctx); err != nil || !kind.containers {
		return err
	}
	if p.Redis == nil {
		p.listOwnPods = p.allPods // no other process shares an embedded Redis, so none could adopt them
	}
	if !p.Roles.resolves() || p.NoImages {
		p.resolver.Backend = nil
		return nil
	}
	pins := image.PinsConfig{Redis: p.rdb, Fleet: p.Name, Registries: p.Registries, Refresh: p.TagRefresh, Log: p.Log}
	if p.resolver.Pins, err = image.OpenPins(ctx, pins); err != nil {
		return fmt.Errorf("follow images in Redis: %w", err)
	}
	p.atExit(p.resolver.Pins.Close)
	return nil
}

// openProcessBackend opens the backend whose pods are processes. If this process has all the roles, its pods end with it.
// Otherwise they outlive it.
func (p *process) openProcessBackend(context.Context) error {
	if !p.Roles.HasPods() {
		return nil
	}
	dir, private, err := p.podFolder()
	if err != nil {
		return problem.Errorf(problem.Unknown, "no folder for pods: %w", err).WithFix("name one with --state-dir")
	}
	ownsPods := p.Roles == AllRoles
	b, err := processbackend.New(processbackend.Config{Dir: dir, Agent: p.Agent, Tethered: ownsPods, Echo: p.Source.Echo})
	if err != nil {
		return problem.Errorf(problem.Unknown, "%w", err).WithFix("name another with --state-dir")
	}
	p.backend = b
	if ownsPods {
		p.listOwnPods = b.Children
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

// podFolder returns the folder of the process backend's pods, and whether no other process uses it.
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

// checkProcessBackend always reports true, as functions can be checked even where no pod could start.
func (d diagnosis) checkProcessBackend(ctx context.Context) bool {
	if !d.Roles.HasPods() {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	d.Record("backend", doctor.Agent(ctx, d.Agent), "pods are processes, and their agent %s starts", strings.Join(d.Agent, " "))
	if d.StateDir == "" && d.Redis == nil {
		return true // a fleet on an embedded Redis makes a temporary folder
	}
	dir, _, err := d.podFolder()
	if err == nil {
		err = doctor.Writable(dir, "--state-dir")
	}
	d.Record("permissions", err, "pods can have their folders in %s", dir)
	return true
}

func (p *process) openDocker(ctx context.Context) error {
	cfg := docker.Config{Fleet: privateName(), Network: p.DockerNetwork, Tethered: true, Keychain: p.Registries.Keychain(), Log: p.Log}
	if p.Redis != nil {
		// Compose projects all give their Redis the same name, so the network tells their fleets apart.
		cfg.Fleet, cfg.Tethered = strings.TrimSuffix(p.fullName()+"-"+p.DockerNetwork, "-"), false
	}
	if p.Roles.HasPods() {
		cfg.Agent = p.Agent
	}
	b, err := docker.Open(ctx, cfg)
	if err != nil {
		return err
	}
	p.atExit(b.Close)
	p.backend, p.resolver.Backend = b, b
	return nil
}

func (d diagnosis) checkDocker(ctx context.Context) bool {
	return d.checkOpens(ctx, "the Docker engine")
}

// checkOpens opens a backend of containers, which the message calls what, and reports whether that worked.
func (d diagnosis) checkOpens(ctx context.Context, what string) bool {
	roles := d.Roles
	defer func() { d.Roles = roles }()
	d.Roles = Roles{Dispatcher: roles.resolves(), Worker: roles.HasPods()} // a scheduler would also set controllers up
	return d.Record("backend", d.openBackend(ctx), "%s answers, and can run pods", what)
}

// privateName returns a unique fleet name for the pods of a fleet on an embedded Redis, which must not take another's for its own.
func privateName() string { return "private-" + store.NewToken() }

// fullName returns the fleet's name with its Redis's address, which tells apart fleets of one name on one machine.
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
