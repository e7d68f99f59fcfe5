package controller

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fnfleet/fnfleet/internal/convert/functionrevision"
	"github.com/fnfleet/fnfleet/internal/job/store"
)

const (
	conditionRuntime = "RuntimeHealthy"
	// contestAfter spaces the writes of an endpoint that another runtime keeps writing too. Crossplane
	// cancels its calls at each change.
	contestAfter = time.Minute
)

var errContested = errors.New(`another runtime sets its endpoint too; start Crossplane with --package-runtime="Provider=Deployment;Function=External"`)

// memo is what is remembered of a revision.
type memo struct {
	// pointed is when its endpoint was last written, over the version before.
	pointed time.Time
	before  string
	// pool is the one that its condition is about.
	pool string
}

// patchStatus applies a patch of a kind. A revision that has gone needs none.
func (r *revisionReconciler) patchStatus(ctx context.Context, revision *functionrevision.Revision, kind types.PatchType, status any, opts ...client.SubResourcePatchOption) error {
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

// point sends Crossplane's calls of a revision to an endpoint.
func (r *revisionReconciler) point(ctx context.Context, revision *functionrevision.Revision, endpoint string) error {
	status, memo := &revision.Status, r.memos[revision.UID]
	switch {
	case status.Endpoint == endpoint && status.TLSServerSecretName != "" || revision.ResourceVersion == memo.before:
		return nil
	case status.Endpoint != "" && status.Endpoint != endpoint && time.Since(memo.pointed) < contestAfter:
		return fmt.Errorf("%s: %w", revision.Name, errContested)
	}
	// Crossplane installs no package until this names a Secret of its own namespace that has a certificate.
	// It reads that only for webhooks, which a function has none of.
	err := r.patchStatus(ctx, revision, types.MergePatchType, map[string]string{"endpoint": endpoint, "tlsServerSecretName": authoritySecret})
	if err == nil {
		memo.pointed, memo.before = time.Now(), revision.ResourceVersion
	}
	return err
}

// report sets each active revision's condition, from which Crossplane derives its Function's.
func (r *revisionReconciler) report(ctx context.Context, packages []*installed, uncertified error) error {
	pools, err := r.pools.read(ctx, r.Store)
	if err != nil {
		return err
	}
	for _, p := range packages {
		if p.active == nil {
			continue
		}
		if errors.Is(p.fault, errContested) {
			err = errors.Join(err, p.fault) // the two would take turns at the condition without end
			continue
		}
		conditions := p.active.Status.Conditions
		condition, known := r.conditionOf(ctx, p, cmp.Or(p.fault, uncertified), pools)
		condition.Type, condition.ObservedGeneration = conditionRuntime, p.active.Generation
		// A new leader has looked no image up yet, which is no news.
		if (known || meta.FindStatusCondition(conditions, conditionRuntime) == nil) && meta.SetStatusCondition(&conditions, condition) {
			own := map[string]any{"conditions": []any{meta.FindStatusCondition(conditions, conditionRuntime)}}
			err = errors.Join(err, r.patchStatus(ctx, p.active, types.ApplyPatchType, own, client.ForceOwnership))
		}
	}
	return err
}

// conditionOf also reports whether the function's image is known.
func (r *revisionReconciler) conditionOf(ctx context.Context, p *installed, fault error, pools map[string]store.Status) (metav1.Condition, bool) {
	entry, memo := r.Resolver.Catalog.Current().ByName(p.Name), r.memos[p.active.UID]
	switch {
	case errors.Is(fault, functionrevision.ErrPending):
		return metav1.Condition{Status: metav1.ConditionUnknown, Reason: "Pending", Message: fault.Error()}, true
	case fault != nil:
		return metav1.Condition{Status: metav1.ConditionFalse, Reason: reasonInvalid, Message: fault.Error()}, true
	case entry == nil:
		return resolving, false
	}
	// A new leader takes the condition to be about the pool that there is.
	if memo.pool == "" {
		if now, err := r.Resolver.Peek(ctx, entry); err == nil {
			memo.pool = now.ID
		}
	}
	pool, condition := r.health(ctx, entry, pools, memo.pool, meta.FindStatusCondition(p.active.Status.Conditions, conditionRuntime))
	if pool != nil {
		memo.pool = pool.ID
	}
	return condition, condition.Status != metav1.ConditionUnknown
}
