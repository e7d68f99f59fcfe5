package fleet

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/pod/backend/docker"
	"github.com/fnfleet/fnfleet/internal/pod/backend/kubernetes"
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
