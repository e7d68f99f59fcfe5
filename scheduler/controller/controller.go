// Package controller fills the catalog from resources in Kubernetes, and reports on each in its
// status. There is a controller for each kind, and one elected scheduler runs it. It starts no pod, and no call passes through it.
//
// A pass reconciles all the resources of a kind. One runs after every change, and also periodically: Kubernetes sends no
// event when Redis loses the catalog, or when something happens to an image or a pool.
package controller

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/repeat"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

const (
	// passEvery is the longest time between two passes.
	passEvery = 2 * time.Second
	// passTimeout bounds a pass. What it leaves undone, the next does.
	passTimeout = 20 * time.Second
	// stuckAfter is how long a leader may go without ending a pass, whether well or badly.
	stuckAfter = 3 * passTimeout
	// restartPause is the time before another try, after losing the lead or finding no CRD.
	restartPause = 5 * time.Second
)

// Config describes a [Controller].
type Config struct {
	REST      *rest.Config
	Namespace string
	Fleet     string
	Store     *store.Store
	Resolver  *resolve.Resolver
	// AllowCommands lets a resource define a command that runs on the workers.
	AllowCommands bool
	Log           *slog.Logger
}

// Controller is one process's controller of one kind.
type Controller struct {
	Config
	kind  schema.GroupVersionKind
	lease string
	// newPass is called for each election, and returns the function that makes a pass.
	newPass func(manager.Manager) func(context.Context) error
	// readsStatus makes a change to a resource's status trigger a pass too.
	readsStatus bool
	// cached is the namespace whose objects a pass reads, if that is not the fleet's.
	cached string
	// noCRD is called when the cluster lacks the kind, and returns the level at which to log that.
	noCRD func(context.Context) slog.Level
	// beat is when this replica was elected or last ended a pass. It is nil while another replica leads.
	beat atomic.Pointer[time.Time]
}

// Alive fails if this replica leads and makes no progress. A pass that fails, as during an outage of Redis or
// of a registry, counts as progress, because a restart would not help.
func (c *Controller) Alive() error {
	if beat := c.beat.Load(); beat != nil && time.Since(*beat) > stuckAfter {
		return fmt.Errorf("the controller has been stuck for %s", time.Since(*beat).Round(time.Second))
	}
	return nil
}

// Run takes part in leader election, and reconciles while it leads, until ctx ends. The scheduler's other work does
// not depend on it, so its failures only show in the log.
func (c *Controller) Run(ctx context.Context) {
	var failures repeat.Filter
	for ctx.Err() == nil {
		err, level := c.runManager(ctx), slog.LevelWarn
		if meta.IsNoMatchError(err) {
			err = problem.Errorf(problem.Unknown, "the cluster has no CRD for it").WithFix("apply that to define functions there")
			level = c.noCRD(ctx)
		}
		if ctx.Err() == nil && failures.IsNew(err) {
			c.Log.Log(ctx, level, "the controller is not running", "kind", c.kind.GroupKind(), "error", err)
		}
		sleep.For(ctx, restartPause)
	}
}

// runManager waits to be elected, and makes passes until it loses the lease or ctx ends.
func (c *Controller) runManager(ctx context.Context) error {
	mgr, err := manager.New(c.REST, manager.Options{
		Cache:                         cache.Options{DefaultNamespaces: map[string]cache.Config{cmp.Or(c.cached, c.Namespace): {}}},
		Client:                        client.Options{Cache: &client.CacheOptions{Unstructured: true}},
		Controller:                    config.Controller{SkipNameValidation: new(true)}, // each restart reuses the name
		Metrics:                       metricsserver.Options{BindAddress: "0"},
		LeaderElection:                true,
		LeaderElectionID:              c.lease,
		LeaderElectionNamespace:       c.Namespace,
		LeaderElectionReleaseOnCancel: true,
	})
	if err != nil {
		return err
	}
	// Without the CRD, or the right to read it, there is nothing to lead.
	if _, err := list(ctx, mgr.GetAPIReader(), c.kind, client.InNamespace(c.Namespace), client.Limit(1)); err != nil {
		return err
	}

	all := reconcile.Request{NamespacedName: types.NamespacedName{Name: "functions"}}
	// The manager starts its sources once it is elected. This one triggers a first pass even if there is no resource.
	first := source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		c.Log.Info("leading the controller", "kind", c.kind.Kind, "namespace", c.Namespace)
		c.beat.Store(new(time.Now()))
		queue.Add(all)
		return nil
	})
	var changed predicate.Predicate = predicate.GenerationChangedPredicate{}
	if c.readsStatus {
		changed = predicate.ResourceVersionChangedPredicate{}
	}
	toAll := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request { return []reconcile.Request{all} })
	err = builder.ControllerManagedBy(mgr).Named(strings.ToLower(c.kind.Kind)).WatchesRawSource(first).
		Watches(newObject(c.kind), toAll, builder.WithPredicates(changed)).
		Complete(c.heartbeat(c.newPass(mgr)))
	if err != nil {
		return err
	}
	defer c.beat.Store(nil)
	return mgr.Start(ctx)
}

// heartbeat runs each pass with a timeout, records its end for [Controller.Alive], and schedules the next.
func (c *Controller) heartbeat(pass func(context.Context) error) reconcile.Func {
	var failures repeat.Filter
	return func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		bounded, cancel := context.WithTimeout(ctx, passTimeout)
		defer cancel()
		err := pass(bounded)
		if ctx.Err() != nil {
			return reconcile.Result{}, nil // this replica no longer leads
		}
		c.beat.Store(new(time.Now()))
		if failures.IsNew(err) {
			c.Log.Warn("cannot reconcile", "kind", c.kind.Kind, "error", err)
		}
		return reconcile.Result{RequeueAfter: passEvery}, nil
	}
}

// newObject returns a resource without a Go type. A typed cache would fail for all resources if one
// stored a value that the CRD's schema passes and the type does not.
func newObject(kind schema.GroupVersionKind) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	return object
}

func list(ctx context.Context, from client.Reader, kind schema.GroupVersionKind, opts ...client.ListOption) ([]unstructured.Unstructured, error) {
	all := &unstructured.UnstructuredList{}
	all.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	if err := from.List(ctx, all, opts...); err != nil {
		return nil, fmt.Errorf("list %s resources: %w", kind.Kind, err)
	}
	return all.Items, nil
}

// sync replaces the catalog's functions from a source with wanted. It writes only if that changes something.
func (c *Config) sync(ctx context.Context, source string, functions *catalog.Snapshot, wanted []*v1alpha1.Function) error {
	var stored []*v1alpha1.Function
	for _, entry := range functions.Entries() {
		if entry.Source == source {
			stored = append(stored, entry.Function)
		}
	}
	slices.SortFunc(wanted, func(a, b *v1alpha1.Function) int { return strings.Compare(a.Name, b.Name) })
	have, _ := json.Marshal(stored) // the catalog's write reports what cannot be encoded
	if want, _ := json.Marshal(wanted); bytes.Equal(have, want) {
		return nil
	}
	return c.Resolver.Catalog.Sync(ctx, source, wanted)
}

// ignoreStale drops the error of writing a resource that has changed or gone since it was read, as another pass follows.
func ignoreStale(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}
