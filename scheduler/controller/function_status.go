package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
)

// maxNote keeps an event's note under the API's limit of 1 KiB.
const maxNote = 1000

func (r *reconciler) report(ctx context.Context, resources []resource) error {
	pools, err := r.pools.read(ctx, r.Store)
	if err != nil {
		return err
	}
	for _, f := range resources {
		if failed := r.update(ctx, f, pools); failed != nil && !apierrors.IsConflict(failed) && !apierrors.IsNotFound(failed) {
			err = errors.Join(err, fmt.Errorf("status of %s: %w", f.object.GetName(), failed))
		}
	}
	return err
}

func (r *reconciler) update(ctx context.Context, f resource, pools map[string]store.Status) error {
	var old v1alpha1.FunctionStatus
	stored, _ := f.object.Object["status"].(map[string]any)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(stored, &old); err != nil {
		return err
	}
	status, known := r.statusOf(ctx, f, old, pools)
	if !known && old.ObservedGeneration == status.ObservedGeneration || equality.Semantic.DeepEqual(old, status) {
		return nil // a new leader has looked no image up yet, which is no news
	}

	var err error
	if f.object.Object["status"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(&status); err != nil {
		return err
	}
	if err := r.client.Status().Update(ctx, f.object); err != nil {
		return err
	}
	r.announce(f, old, status)
	return nil
}

// statusOf also reports whether the function's image is known.
func (r *reconciler) statusOf(ctx context.Context, f resource, old v1alpha1.FunctionStatus, pools map[string]store.Status) (v1alpha1.FunctionStatus, bool) {
	status := v1alpha1.FunctionStatus{ObservedGeneration: f.object.GetGeneration(), Pool: old.Pool, Conditions: slices.Clone(old.Conditions)}
	set := func(kind string, condition metav1.Condition) {
		condition.Type, condition.ObservedGeneration = kind, status.ObservedGeneration
		meta.SetStatusCondition(&status.Conditions, condition)
	}

	ready := resolving
	if entry := r.Resolver.Catalog.Current().ByName(f.object.GetName()); entry != nil && entry.Source == r.source() {
		var p *pool.Pool
		if entry.Function.Spec.IsProfile() {
			status.Pool, ready = "", readiness(nil)
		} else if p, ready = r.health(ctx, entry, pools, old.Pool, meta.FindStatusCondition(old.Conditions, v1alpha1.ConditionReady)); p != nil {
			status.Image, status.Pool, status.ReadyPods = p.Spec.Image(), p.ID, pools[p.ID].ReadyPods()
		}
		progress := entry.Progress()
		if status.Commit, status.Artifact = progress.GetServingCommit(), progress.GetServingArtifact(); progress != nil {
			set(v1alpha1.ConditionUpToDate, upToDate(progress))
		} else {
			meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionUpToDate)
		}
		// Nothing happens to a pool while it sleeps.
		if now, awake := pools[status.Pool]; p == nil || !p.Spec.IsHTTP() {
			meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionResponsive)
		} else if awake || status.Pool != old.Pool {
			set(v1alpha1.ConditionResponsive, responsive(now.Unresponsive()))
		}
	}
	accepted := metav1.Condition{Status: metav1.ConditionTrue, Reason: "Accepted", Message: "it is in the fleet's catalog"}
	if f.refusal != nil {
		accepted, ready = *f.refusal, *f.refusal
	}
	set(v1alpha1.ConditionAccepted, accepted)
	set(v1alpha1.ConditionReady, ready)
	return status, ready.Status != metav1.ConditionUnknown
}

func (r *reconciler) announce(f resource, old, status v1alpha1.FunctionStatus) {
	note := func(kind, reason, message string) {
		r.events.Eventf(f.object, nil, kind, reason, "Reconcile", "%s", strings.ToValidUTF8(message[:min(len(message), maxNote)], ""))
	}
	if old.Pool != "" && status.Pool != old.Pool {
		note(corev1.EventTypeNormal, "Rolled", fmt.Sprintf("new calls go to new pods, of pool %s", status.Pool))
	}
	if was, is := meta.FindStatusCondition(old.Conditions, v1alpha1.ConditionUpToDate), meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionUpToDate); is != nil &&
		is.Status == metav1.ConditionFalse && status.Artifact != "" && (was == nil || was.Message != is.Message) {
		note(corev1.EventTypeWarning, is.Reason, is.Message)
	}
	was, ready := meta.FindStatusCondition(old.Conditions, v1alpha1.ConditionReady), meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
	switch {
	case was != nil && was.Reason == ready.Reason:
	case ready.Status == metav1.ConditionTrue:
		note(corev1.EventTypeNormal, ready.Reason, ready.Message)
	case ready.Status == metav1.ConditionFalse && ready.Reason != fnfleetv1.ReasonBuilding:
		note(corev1.EventTypeWarning, ready.Reason, ready.Message)
	}
}
