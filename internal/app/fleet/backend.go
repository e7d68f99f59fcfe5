package fleet

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/fnfleet/fnfleet/internal/app/doctor"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/pod/backend/docker"
	"github.com/fnfleet/fnfleet/internal/pod/backend/kubernetes"
	processbackend "github.com/fnfleet/fnfleet/internal/pod/backend/process"
	"github.com/fnfleet/fnfleet/scheduler/controller"
)

// The values of [Options.Backend].
const (
	BackendProcess    = "process"
	BackendDocker     = "docker"
	BackendKubernetes = "kubernetes"
)

// openBackend sets p.backend for roles that have pods, and lets the resolver of the others find images.
func (p *process) openBackend(ctx context.Context) (err error) {
	switch p.Backend {
	case BackendDocker:
		err = p.openDocker(ctx)
	case BackendKubernetes:
		err = p.openKubernetes(ctx)
	default:
		return p.openProcessBackend()
	}
	if err != nil {
		return err
	}
	if p.Redis == nil {
		p.tethered = p.allPods // no other process can know them
	}
	if !p.Roles.resolves() || p.NoImages {
		p.resolver.Backend = nil
		return nil
	}
	p.resolver.Pins, err = image.OpenPins(ctx, image.PinsConfig{Redis: p.rdb, Fleet: p.Name, Registries: p.Registries, Refresh: p.TagRefresh, Log: p.Log})
	if err != nil {
		return fmt.Errorf("follow images in Redis: %w", err)
	}
	p.atExit(p.resolver.Pins.Close)
	return nil
}

// privateName is for a fleet on an embedded Redis, which must not take the pods of another for its own.
func privateName() string { return "private-" + store.NewToken() }

func (p *process) openDocker(ctx context.Context) error {
	cfg := docker.Config{Fleet: privateName(), Network: p.DockerNetwork, Tethered: true, Keychain: p.Registries.Keychain(), Log: p.Log}
	if p.Redis != nil {
		// Every compose project calls its Redis the same, but has a network of its own.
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

// connectCluster returns the process's one connection to Kubernetes.
func (p *process) connectCluster() (_ *kubernetes.Cluster, err error) {
	if p.cluster != nil {
		return p.cluster, nil
	}
	logKubernetesTo(p.Log)
	requests := promauto.With(p.metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "fnfleet_kubernetes_requests_total",
		Help: "Requests that this process sent to the Kubernetes API, by HTTP method.",
	}, []string{"method"})
	cfg := p.Kubernetes
	cfg.OnRequest = func(method string) { requests.WithLabelValues(method).Inc() }
	if p.cluster, err = kubernetes.Connect(cfg); err == nil {
		p.atExit(p.cluster.Close)
	}
	return p.cluster, err
}

func (p *process) openKubernetes(ctx context.Context) error {
	cluster, err := p.connectCluster()
	if err != nil {
		return err
	}
	p.namespace = cluster.Namespace

	pods := kubernetes.BackendConfig{Fleet: p.Name, AgentImage: p.AgentImage, Log: p.Log}
	if p.Roles.resolves() {
		if pods.Site, err = cluster.OpenSite(ctx); err != nil {
			return err
		}
		p.resolver.Backend = pods.Site
	}
	if !p.Roles.HasPods() {
		return nil
	}
	if p.Redis == nil {
		pods.Fleet = privateName()
	}
	if p.Roles.Scheduler {
		p.control(cluster)
	}
	b, err := cluster.OpenBackend(ctx, pods)
	if err == nil {
		p.backend = b
	}
	return err
}

// control adds a scheduler's work in the cluster. A fleet on an embedded Redis is a guest there, and
// writes no status unasked.
func (p *process) control(cluster *kubernetes.Cluster) {
	cfg := controller.Config{
		REST: cluster.REST, Namespace: cluster.Namespace, Fleet: p.Name,
		Store: p.store, Resolver: p.resolver, AllowCommands: p.AllowCommands, Log: p.Log,
	}
	if p.Redis != nil {
		p.controllers = append(p.controllers, controller.ForFunctions(cfg))
	}
	if p.Redis != nil || p.Porch.InPlace {
		p.controllers = append(p.controllers, controller.ForFunctionConfigs(cfg, p.Porch.Runner))
	}
	if x := p.Crossplane; x.Service.Name != "" {
		where := controller.Crossplane{Namespace: x.Namespace, Service: x.Service}
		if namespace, name, inSecret := SecretName(x.TLS); inSecret {
			where.Certificate.Namespace, where.Certificate.Name = cmp.Or(namespace, cluster.Namespace), name
		}
		p.controllers = append(p.controllers, controller.ForCrossplane(cfg, where))
	}
	for _, c := range p.controllers {
		p.chores = append(p.chores, c.Run)
	}
	if p.Porch.AuthFile != "" {
		p.chores = append(p.chores, func(ctx context.Context) { cluster.KeepPullSecret(ctx, p.Porch.AuthSecret, p.Porch.AuthFile, p.Log) })
	}
}

// logKubernetesTo keeps the libraries' errors, and makes the rest of their talk debug messages.
func logKubernetesTo(log *slog.Logger) {
	quiet := logr.FromSlogHandler(log.Handler()).V(1)
	klog.SetLoggerWithOptions(quiet, klog.ContextualLogger(true))
	ctrllog.SetLogger(quiet)
}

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

// checkBackend opens it, and reports whether that could be done.
func (e examination) checkBackend(ctx context.Context) bool {
	switch e.Backend {
	case BackendProcess:
		if e.Roles.HasPods() {
			e.checkHost(ctx)
		}
		return true
	case BackendKubernetes:
		if !e.checkCluster(ctx) {
			return false
		}
	}
	// As a scheduler, it would set controllers up.
	roles := e.Roles
	defer func() { e.Roles = roles }()
	e.Roles = Roles{Dispatcher: roles.resolves(), Worker: roles.HasPods()}
	return e.Judge("backend", e.openBackend(ctx), "%s answers, and can run pods", map[string]string{BackendDocker: "the Docker engine", BackendKubernetes: "Kubernetes"}[e.Backend])
}

func (e examination) checkHost(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	e.Judge("backend", doctor.Agent(ctx, e.Agent), "pods are processes, and their agent %s starts", strings.Join(e.Agent, " "))
	if e.StateDir == "" && e.Redis == nil {
		return // a whole fleet in one process makes a folder of its own
	}
	dir, _, err := e.podFolder()
	if err == nil {
		err = doctor.Writable(dir, "--state-dir")
	}
	e.Judge("permissions", err, "pods can have their folders in %s", dir)
}

func (e examination) checkCluster(ctx context.Context) (ok bool) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	cluster, err := e.connectCluster()
	if err != nil {
		return e.Judge("backend", err, "")
	}
	ok = true
	for _, role := range []struct {
		name   string
		needed bool
	}{{kubernetes.RoleResolve, e.Roles.resolves()}, {kubernetes.RolePods, e.Roles.HasPods()}, {kubernetes.RoleControl, e.Roles.Scheduler}} {
		if !role.needed {
			continue
		}
		lacking, err := cluster.Lacks(ctx, role.name)
		if err != nil {
			return e.Judge("backend", err, "")
		}
		if len(lacking) > 0 {
			err = fmt.Errorf("in namespace %s this account may not %s; bind it to the Role %s of manifests/, or name its role with --for",
				cluster.Namespace, strings.Join(lacking, ", "), role.name)
		}
		ok = e.Judge("permissions", err, "this account has the rights of %s in namespace %s", role.name, cluster.Namespace) && ok
	}
	if err := cluster.CheckInstalled(ctx); err != nil {
		e.Add("backend", doctor.Failure, "%v", err)
	}
	return ok
}
