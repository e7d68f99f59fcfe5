package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/convert/functionrevision"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
)

const crossplaneGroup = "pkg.crossplane.io"

var (
	packageKind       = schema.GroupVersionKind{Group: crossplaneGroup, Version: "v1", Kind: "Function"}
	revisionKind      = schema.GroupVersionKind{Group: crossplaneGroup, Version: "v1", Kind: "FunctionRevision"}
	runtimeConfigKind = schema.GroupVersionKind{Group: crossplaneGroup, Version: "v1beta1", Kind: "DeploymentRuntimeConfig"}
	imageConfigKind   = schema.GroupVersionKind{Group: crossplaneGroup, Version: "v1beta1", Kind: "ImageConfig"}
)

// Crossplane says where the objects are that connect Crossplane to the fleet.
type Crossplane struct {
	// Namespace is Crossplane's own.
	Namespace string
	// Service leads to the dispatchers' port for Crossplane. Each function gets a copy under its own name.
	Service types.NamespacedName
	// Certificate is the Secret that the dispatchers serve with. It is zero if someone else provides theirs.
	Certificate types.NamespacedName
}

// ForCrossplane returns the controller that is the External runtime of Crossplane's Functions.
func ForCrossplane(cfg Config, where Crossplane) *Controller {
	return &Controller{Config: cfg, kind: revisionKind, lease: "fnfleet-" + cfg.Fleet + ".crossplane",
		readsStatus: true, cached: where.Service.Namespace,
		noCRD: func(context.Context) slog.Level { return slog.LevelWarn },
		newPass: func(mgr manager.Manager) func(context.Context) error {
			return (&revisionReconciler{Config: cfg, where: where, client: mgr.GetClient(), uncached: mgr.GetAPIReader()}).pass
		}}
}

type revisionReconciler struct {
	Config
	where    Crossplane
	client   client.Client
	uncached client.Reader
	pools    poolReader
	// memos holds what the last pass learnt of each revision.
	memos map[types.UID]*memo
	// certified is when the dispatchers' certificate was last found good.
	certified time.Time
}

// installed is one of Crossplane's Functions, and what a pass makes of it.
type installed struct {
	*functionrevision.Function
	revisions []*functionrevision.Revision
	active    *functionrevision.Revision
	fault     error
}

func (r *revisionReconciler) source() string { return "crossplane:" + r.where.Namespace }

func (r *revisionReconciler) pass(ctx context.Context) error {
	packages, err := r.installed(ctx)
	if err != nil {
		return err
	}
	// Crossplane fails every call to a revision that has no endpoint, so that waits for nothing else.
	unpublished := r.publish(ctx, packages)
	uncertified := r.certify(ctx)

	var settings functionrevision.Settings
	if settings.Images, err = listAs[functionrevision.ImageConfig](ctx, r.client, imageConfigKind); err != nil {
		return err
	}
	if settings.Runtimes, err = listAs[functionrevision.RuntimeConfig](ctx, r.client, runtimeConfigKind); err != nil {
		return err
	}
	functions, err := r.Resolver.Catalog.Refresh(ctx)
	if err != nil {
		return err
	}
	var wanted []*v1alpha1.Function
	for _, p := range packages {
		if f := r.admit(p, settings, functions.ByName(p.Name)); f != nil {
			wanted = append(wanted, f)
		}
	}
	if err := r.sync(ctx, r.source(), functions, wanted); err != nil {
		return err
	}
	return errors.Join(unpublished, uncertified, r.report(ctx, packages, uncertified))
}

// listAs reads every resource of a kind into a type that holds part of it.
func listAs[T any](ctx context.Context, cluster client.Reader, kind schema.GroupVersionKind) ([]*T, error) {
	objects, err := list(ctx, cluster, kind)
	typed := make([]*T, len(objects))
	for i, object := range objects {
		typed[i] = new(T)
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, typed[i]); err != nil {
			return nil, fmt.Errorf("read the %s %s: %w", kind.Kind, object.GetName(), err)
		}
	}
	return typed, err
}

func (r *revisionReconciler) installed(ctx context.Context) (packages []*installed, err error) {
	functions, err := listAs[functionrevision.Function](ctx, r.client, packageKind)
	if err != nil {
		return nil, err
	}
	revisions, err := listAs[functionrevision.Revision](ctx, r.client, revisionKind)
	if err != nil {
		return nil, err
	}
	memos, byPackage := map[types.UID]*memo{}, map[string][]*functionrevision.Revision{}
	for _, revision := range revisions {
		name := revision.Labels[functionrevision.LabelPackage]
		byPackage[name], memos[revision.UID] = append(byPackage[name], revision), cmp.Or(r.memos[revision.UID], &memo{})
	}
	r.memos = memos
	for _, f := range functions {
		if f.DeletionTimestamp == nil {
			packages = append(packages, &installed{Function: f, revisions: byPackage[f.Name], active: functionrevision.Active(byPackage[f.Name])})
		}
	}
	return packages, nil
}

// admit returns the function that the catalog is to have, if any. From one revision until the next can run,
// that is the one it has.
func (r *revisionReconciler) admit(p *installed, settings functionrevision.Settings, known *catalog.Entry) (held *v1alpha1.Function) {
	if known != nil && !known.YieldsTo(r.source()) {
		p.fault = fmt.Errorf("a function of this name is defined by %s; rename or remove one", known.Definer())
		return nil
	}
	if known != nil && known.Source == r.source() {
		held = known.Function
	}
	if p.active == nil {
		return held
	}
	f, err := settings.Translate(p.Function, p.active)
	if err != nil && held != nil {
		err = fmt.Errorf("%w (its last valid spec stays in force)", err)
	}
	p.fault = cmp.Or(p.fault, err)
	return cmp.Or(f, held)
}
