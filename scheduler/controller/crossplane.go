package controller

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/convert/functionrevision"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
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
	// states holds what is remembered of each revision from one pass to the next.
	states map[types.UID]*revisionState
	// certified is when the dispatchers' certificate was last found good.
	certified time.Time
}

// installed is one of Crossplane's Functions, and what a pass makes of it.
type installed struct {
	*functionrevision.Function
	revisions []*functionrevision.Revision
	active    *functionrevision.Revision
	err       error
}

func (r *revisionReconciler) source() string { return "crossplane:" + r.where.Namespace }

func (r *revisionReconciler) pass(ctx context.Context) error {
	packages, err := r.installed(ctx)
	if err != nil {
		return err
	}
	// Endpoints come first, because Crossplane fails every call to a revision that has none.
	publishErr := r.publish(ctx, packages)
	certificateErr := r.certify(ctx)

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
	return errors.Join(publishErr, certificateErr, r.report(ctx, packages, certificateErr))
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
	states, byPackage := map[types.UID]*revisionState{}, map[string][]*functionrevision.Revision{}
	for _, revision := range revisions {
		name := revision.Labels[functionrevision.LabelPackage]
		byPackage[name], states[revision.UID] = append(byPackage[name], revision), cmp.Or(r.states[revision.UID], &revisionState{})
	}
	r.states = states
	for _, f := range functions {
		if f.DeletionTimestamp == nil {
			packages = append(packages, &installed{Function: f, revisions: byPackage[f.Name], active: functionrevision.Active(byPackage[f.Name])})
		}
	}
	return packages, nil
}

// admit returns the function that the catalog should have, if any. Until a new revision can run, that is the stored one.
func (r *revisionReconciler) admit(p *installed, settings functionrevision.Settings, known *catalog.Entry) (stored *v1alpha1.Function) {
	if known != nil && !known.YieldsTo(r.source()) {
		p.err = problem.Errorf(problem.Unknown, "a function of this name is defined by %s", known.Definer()).WithFix("rename or remove one")
		return nil
	}
	if known != nil && known.Source == r.source() {
		stored = known.Function
	}
	if p.active == nil {
		return stored
	}
	f, err := settings.Translate(p.Function, p.active)
	if err != nil && stored != nil {
		err = fmt.Errorf("%w (its last valid spec stays in force)", err)
	}
	p.err = cmp.Or(p.err, err)
	return cmp.Or(f, stored)
}

// publish gives each Function a Service, because only a call's host says which function it is for. The Service is a copy of
// the dispatchers' and not an ExternalName, which some clusters' DNS does not serve. Every revision gets the endpoint, so
// that an inactive one has it when it is activated.
func (r *revisionReconciler) publish(ctx context.Context, packages []*installed) error {
	model := &corev1.Service{}
	unusable := r.client.Get(ctx, r.where.Service, model)
	if unusable == nil && len(model.Spec.Ports) != 1 {
		unusable = fmt.Errorf("it has %d ports", len(model.Spec.Ports))
	}
	if unusable != nil {
		err := problem.Errorf(problem.Unknown, "cannot use the Service %s: %w", r.where.Service, unusable).
			WithFix("--crossplane-service must name one whose only port leads to --crossplane-listen")
		for _, p := range packages {
			p.err = err
		}
		return err
	}
	for _, p := range packages {
		if p.err = r.expose(ctx, p.Function, model); p.err != nil {
			continue
		}
		endpoint := fmt.Sprintf("dns:///%s.%s.svc:%d", p.Name, model.Namespace, model.Spec.Ports[0].Port)
		for _, revision := range p.revisions {
			if failed := r.setEndpoint(ctx, revision, endpoint); revision == p.active {
				p.err = failed
			}
		}
	}
	return nil
}

// expose creates or updates a Function's copy of the model Service. Kubernetes deletes the copy together with the Function.
func (r *revisionReconciler) expose(ctx context.Context, f *functionrevision.Function, model *corev1.Service) error {
	if len(validation.IsDNS1035Label(f.Name)) > 0 {
		return problem.Errorf(problem.Unknown, "the Function's name cannot be a Service's").
			WithFix("use up to 63 lower-case letters, digits and '-', beginning with a letter")
	}
	port := model.Spec.Ports[0]
	port.NodePort = 0
	owner := metav1.OwnerReference{APIVersion: packageKind.GroupVersion().String(), Kind: packageKind.Kind, Name: f.Name, UID: f.UID}
	want := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Name: f.Name, Namespace: model.Namespace, Labels: map[string]string{functionrevision.LabelPackage: f.Name},
			OwnerReferences: []metav1.OwnerReference{owner},
		},
		Spec: corev1.ServiceSpec{Selector: model.Spec.Selector, Ports: []corev1.ServicePort{port}},
	}

	have := &corev1.Service{}
	managed := func(s *corev1.Service) []any { return []any{s.OwnerReferences, s.Spec.Selector, s.Spec.Ports} }
	err := r.client.Get(ctx, client.ObjectKeyFromObject(want), have)
	switch {
	case apierrors.IsNotFound(err):
		err = client.IgnoreAlreadyExists(r.client.Create(ctx, want)) // the cache may lag
	case err != nil:
	case have.Labels[functionrevision.LabelPackage] != f.Name:
		return problem.Errorf(problem.Unknown, "the name is taken by another Service in namespace %s", model.Namespace).
			WithFix("delete that, or give the Function another name")
	case !equality.Semantic.DeepEqual(managed(have), managed(want)):
		patch := client.MergeFrom(have.DeepCopy())
		have.OwnerReferences, have.Spec.Selector, have.Spec.Ports = want.OwnerReferences, want.Spec.Selector, want.Spec.Ports
		err = client.IgnoreNotFound(r.client.Patch(ctx, have, patch))
	}
	if err != nil {
		return fmt.Errorf("cannot make its Service in namespace %s: %w", model.Namespace, err)
	}
	return nil
}

const (
	// authoritySecret holds Crossplane's certificate authority.
	authoritySecret = "crossplane-root-ca"
	// certifyEvery is how soon a new authority is noticed.
	certifyEvery = 10 * time.Second
)

// certify ensures that the dispatchers' certificate is from Crossplane's authority, for every function's host.
func (r *revisionReconciler) certify(ctx context.Context) error {
	if r.where.Certificate.Name == "" || time.Since(r.certified) < certifyEvery {
		return nil
	}
	var root, own corev1.Secret
	if err := r.uncached.Get(ctx, types.NamespacedName{Namespace: r.where.Namespace, Name: authoritySecret}, &root); err != nil {
		return problem.Errorf(problem.Unknown, "cannot read Crossplane's authority in namespace %s: %w", r.where.Namespace, err).
			WithFix("install Crossplane, or correct --crossplane-namespace and the schedulers' rights there")
	}
	pair, err := certs.Files(root.Data).Pair()
	if err != nil {
		return problem.Errorf(problem.Unknown, "the Secret %s in namespace %s: %w", authoritySecret, r.where.Namespace, err).
			WithFix("Crossplane fills it when it starts")
	}
	if err := r.uncached.Get(ctx, r.where.Certificate, &own); err != nil {
		return problem.Errorf(problem.Unknown, "cannot read the Secret of --crossplane-tls: %w", err).
			WithFix("create it, even if empty, and let the schedulers get and update it")
	}

	authority, hosts := certs.Authority{Certificate: pair}, "*."+r.where.Service.Namespace+".svc"
	if !authority.Vouches(own.Data, hosts) {
		if own.Data, err = authority.Issue(x509.ExtKeyUsageServerAuth, hosts); err == nil {
			err = r.client.Update(ctx, &own)
		}
		if err != nil {
			return fmt.Errorf("cannot put a certificate into the Secret %s: %w", r.where.Certificate, err)
		}
		r.Log.Info("issued the certificate for Crossplane's calls", "secret", r.where.Certificate, "hosts", hosts)
	}
	r.certified = time.Now()
	return nil
}

const (
	conditionRuntime = "RuntimeHealthy"
	// contestAfter is the least time between two writes of an endpoint that another runtime keeps overwriting, because
	// Crossplane cancels its calls at each change.
	contestAfter = time.Minute
)

var errContested error = problem.Errorf(problem.Unknown, "another runtime sets its endpoint too").
	WithFix(`start Crossplane with --package-runtime="Provider=Deployment;Function=External"`)

// revisionState is what is remembered of a revision.
type revisionState struct {
	// endpointSetAt is when the revision's endpoint was last written, and staleVersion is its resource version before that write.
	endpointSetAt time.Time
	staleVersion  string
	// pool is the id of the pool that the revision's condition describes.
	pool string
}

// patchStatus patches a revision's status. It is no error if the revision has been deleted.
func (r *revisionReconciler) patchStatus(
	ctx context.Context, revision *functionrevision.Revision, kind types.PatchType, status any, opts ...client.SubResourcePatchOption,
) error {
	object := newObject(revisionKind)
	object.SetName(revision.Name)
	object.Object["status"] = status
	patch, err := json.Marshal(object.Object)
	if err == nil {
		err = r.client.Status().Patch(ctx, object, client.RawPatch(kind, patch), append(opts, client.FieldOwner("fnfleet"))...)
	}
	if err = client.IgnoreNotFound(err); err != nil {
		return fmt.Errorf("status of %s: %w", revision.Name, err)
	}
	return nil
}

// setEndpoint tells Crossplane where to send a revision's calls.
func (r *revisionReconciler) setEndpoint(ctx context.Context, revision *functionrevision.Revision, endpoint string) error {
	status, state := &revision.Status, r.states[revision.UID]
	switch {
	case status.Endpoint == endpoint && status.TLSServerSecretName != "" || revision.ResourceVersion == state.staleVersion:
		return nil
	case status.Endpoint != "" && status.Endpoint != endpoint && time.Since(state.endpointSetAt) < contestAfter:
		return fmt.Errorf("%s: %w", revision.Name, errContested)
	}
	// Crossplane installs no package until this names a Secret of its own namespace that has a certificate.
	// It reads that only for webhooks, which a function has none of.
	err := r.patchStatus(ctx, revision, types.MergePatchType, map[string]string{"endpoint": endpoint, "tlsServerSecretName": authoritySecret})
	if err == nil {
		state.endpointSetAt, state.staleVersion = time.Now(), revision.ResourceVersion
	}
	return err
}

// report sets each active revision's condition, from which Crossplane derives its Function's.
func (r *revisionReconciler) report(ctx context.Context, packages []*installed, certificateErr error) error {
	pools, err := r.pools.read(ctx, r.Store)
	if err != nil {
		return err
	}
	for _, p := range packages {
		if p.active == nil {
			continue
		}
		if errors.Is(p.err, errContested) {
			err = errors.Join(err, p.err) // writing the condition would start an endless exchange with the other runtime
			continue
		}
		conditions := p.active.Status.Conditions
		condition, known := r.conditionOf(ctx, p, cmp.Or(p.err, certificateErr), pools)
		condition.Type, condition.ObservedGeneration = conditionRuntime, p.active.Generation
		// A new leader has not looked the image up yet, and must not replace a known condition with an unknown one.
		if (known || meta.FindStatusCondition(conditions, conditionRuntime) == nil) && meta.SetStatusCondition(&conditions, condition) {
			own := map[string]any{"conditions": []any{meta.FindStatusCondition(conditions, conditionRuntime)}}
			err = errors.Join(err, r.patchStatus(ctx, p.active, types.ApplyPatchType, own, client.ForceOwnership))
		}
	}
	return err
}

// conditionOf returns the active revision's condition, and whether the function's image is known.
func (r *revisionReconciler) conditionOf(ctx context.Context, p *installed, failure error, pools poolStatuses) (metav1.Condition, bool) {
	entry, state := r.Resolver.Catalog.Current().ByName(p.Name), r.states[p.active.UID]
	switch {
	case errors.Is(failure, functionrevision.ErrPending):
		return metav1.Condition{Status: metav1.ConditionUnknown, Reason: "Pending", Message: failure.Error()}, true
	case failure != nil:
		return metav1.Condition{Status: metav1.ConditionFalse, Reason: reasonInvalid, Message: failure.Error()}, true
	case entry == nil:
		return resolving, false
	}
	// A new leader has no memory of the condition's pool, and assumes that it is the current one.
	if state.pool == "" {
		if now, err := r.Resolver.Peek(ctx, entry); err == nil {
			state.pool = now.ID
		}
	}
	pool, condition := r.health(ctx, entry, pools, state.pool, meta.FindStatusCondition(p.active.Status.Conditions, conditionRuntime))
	if pool != nil {
		state.pool = pool.ID
	}
	return condition, condition.Status != metav1.ConditionUnknown
}
