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
	"github.com/fnfleet/fnfleet/internal/resolve"
	"github.com/fnfleet/fnfleet/internal/store"
)

// maxNote keeps an event's note under the API's limit of 1 KiB.
const maxNote = 1000

func (r *reconciler) report(ctx context.Context, resources []resource) error {
	// Nothing happens to a pool while it sleeps, but it may fail a start and fall asleep between two passes.
	awake, err := r.Store.Awake(ctx)
	if err != nil {
		return err
	}
	asked := slices.Concat(awake, slices.DeleteFunc(r.awake, func(was store.Entry) bool {
		return slices.ContainsFunc(awake, func(is store.Entry) bool { return is.ID == was.ID })
	}))
	r.awake = awake
	statuses, err := r.Store.Statuses(ctx, asked)
	if err != nil {
		return err
	}
	pools := map[string]store.Status{}
	for i, p := range asked {
		pools[p.ID] = statuses[i]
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

	ready := metav1.Condition{Status: metav1.ConditionUnknown, Reason: "Resolving", Message: "its image is being looked up"}
	if entry := r.Resolver.Catalog.Current().ByName(f.object.GetName()); entry != nil && entry.Source == r.source() {
		if entry.Function.Spec.IsProfile() {
			status.Pool, ready = "", readiness(nil)
		} else if p, err := r.Resolver.Peek(ctx, entry); err == nil {
			status.Image, status.Pool, status.ReadyPods = p.Spec.Image(), p.ID, pools[p.ID].ReadyPods()
			ready = readiness(pools[p.ID].StartError)
			// A failed start stands until a pod of the pool has started, however long nobody calls.
			was := meta.FindStatusCondition(old.Conditions, v1alpha1.ConditionReady)
			if _, asked := pools[p.ID]; !asked && p.ID == old.Pool && was != nil && isStartFailure(was.Reason) {
				ready = *was
			}
		} else if cause := resolve.Cause(err); cause != nil {
			ready = readiness(cause)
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

func isStartFailure(reason string) bool {
	return fnfleetv1.StartFailed(reason) || reason == fnfleetv1.ReasonInvalidCommand || reason == fnfleetv1.ReasonOutOfMemory
}

func readiness(cause *fnfleetv1.Error) metav1.Condition {
	if cause != nil {
		return metav1.Condition{Status: metav1.ConditionFalse, Reason: cause.GetReason(), Message: cause.GetMessage()}
	}
	return metav1.Condition{Status: metav1.ConditionTrue, Reason: "Ready", Message: "it takes calls"}
}

func (r *reconciler) announce(f resource, old, status v1alpha1.FunctionStatus) {
	note := func(kind, reason, message string) {
		r.events.Eventf(f.object, nil, kind, reason, "Reconcile", "%s", strings.ToValidUTF8(message[:min(len(message), maxNote)], ""))
	}
	if old.Pool != "" && status.Pool != old.Pool {
		note(corev1.EventTypeNormal, "Rolled", fmt.Sprintf("new calls go to new pods, of pool %s", status.Pool))
	}
	was, ready := meta.FindStatusCondition(old.Conditions, v1alpha1.ConditionReady), meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
	switch {
	case was != nil && was.Reason == ready.Reason:
	case ready.Status == metav1.ConditionTrue:
		note(corev1.EventTypeNormal, ready.Reason, ready.Message)
	case ready.Status == metav1.ConditionFalse:
		note(corev1.EventTypeWarning, ready.Reason, ready.Message)
	}
}
