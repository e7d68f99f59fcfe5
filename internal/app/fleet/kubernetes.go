package fleet

import (
	"cmp"
	"context"
	"log/slog"
	"strings"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/pod/backend/kubernetes"
	"github.com/fnfleet/fnfleet/scheduler/controller"
)

func (p *process) openKubernetes(ctx context.Context) error {
	cluster, err := p.connectCluster()
	if err != nil {
		return err
	}
	p.namespace = cluster.Namespace

	pods := kubernetes.BackendConfig{Fleet: p.Name, AgentImage: p.AgentImage, Log: p.Log}
	if p.Roles.resolves() {
		if pods.Info, err = cluster.OpenInfo(ctx); err != nil {
			return err
		}
		p.resolver.Backend = pods.Info
	}
	if !p.Roles.HasPods() {
		return nil
	}
	if p.Redis == nil {
		pods.Fleet = privateName()
	}
	if p.Roles.Scheduler {
		p.addControllers(cluster)
	}
	b, err := cluster.OpenBackend(ctx, pods)
	if err == nil {
		p.backend = b
	}
	return err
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

// addControllers adds a scheduler's work in the cluster. A fleet on an embedded Redis writes no resource's status, unless a flag asks
// for that.
func (p *process) addControllers(cluster *kubernetes.Cluster) {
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
		p.background = append(p.background, c.Run)
	}
	if p.Porch.AuthFile != "" {
		p.background = append(p.background, func(ctx context.Context) {
			cluster.KeepPullSecret(ctx, p.Porch.AuthSecret, p.Porch.AuthFile, p.Log)
		})
	}
}

// logKubernetesTo logs the errors of Kubernetes' libraries as such, and all their other messages at the debug level.
func logKubernetesTo(log *slog.Logger) {
	quiet := logr.FromSlogHandler(log.Handler()).V(1)
	klog.SetLoggerWithOptions(quiet, klog.ContextualLogger(true))
	ctrllog.SetLogger(quiet)
}

func (d diagnosis) checkKubernetes(ctx context.Context) bool {
	return d.checkCluster(ctx) && d.checkOpens(ctx, "Kubernetes")
}

// checkCluster checks the account's rights and the CRD, and reports whether the account has all the rights that its roles need.
func (d diagnosis) checkCluster(ctx context.Context) (ok bool) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	cluster, err := d.connectCluster()
	if err != nil {
		d.Fail("backend", err)
		return false
	}
	ok = true
	for _, role := range []struct {
		name   string
		needed bool
	}{{kubernetes.RoleResolve, d.Roles.resolves()}, {kubernetes.RolePods, d.Roles.HasPods()}, {kubernetes.RoleControl, d.Roles.Scheduler}} {
		if !role.needed {
			continue
		}
		lacking, err := cluster.Lacks(ctx, role.name)
		if err != nil {
			d.Fail("backend", err)
			return false
		}
		if len(lacking) > 0 {
			err = problem.Errorf(problem.Unknown, "in namespace %s this account may not %s", cluster.Namespace, strings.Join(lacking, ", ")).
				WithFix("bind it to the Role %s of manifests/, or name its role with --for", role.name)
		}
		ok = d.Record("permissions", err, "this account has the rights of %s in namespace %s", role.name, cluster.Namespace) && ok
	}
	if err := cluster.CheckInstalled(ctx); err != nil {
		d.Fail("backend", err)
	}
	return ok
}
