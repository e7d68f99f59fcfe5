package controller

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/job/pool"
)

// Reasons why a function is not accepted.
const (
	reasonInvalid    = "Invalid"
	reasonNotAllowed = "CommandNotAllowed"
	reasonConflict   = "Conflict"
)

var functionKind = v1alpha1.GroupVersion.WithKind(v1alpha1.FunctionKind)

// ForFunctions returns the controller of the fleet's own Function resources.
func ForFunctions(cfg Config) *Controller {
	return &Controller{Config: cfg, kind: functionKind, lease: "fnfleet-" + cfg.Fleet,
		noCRD: func(context.Context) slog.Level { return slog.LevelWarn },
		newPass: func(mgr manager.Manager) func(context.Context) error {
			return (&reconciler{Config: cfg, client: mgr.GetClient(), events: mgr.GetEventRecorder("fnfleet")}).pass
		}}
}

type reconciler struct {
	Config
	client client.Client
	events events.EventRecorder
	pools  poolReader
}

// resource is a function in the cluster, and what a pass makes of it.
type resource struct {
	object *unstructured.Unstructured
	// refusal is nil if the spec is accepted.
	refusal *metav1.Condition
}

func (r *reconciler) source() string { return "kubernetes:" + r.Namespace }

func (r *reconciler) pass(ctx context.Context) error {
	objects, err := list(ctx, r.client, functionKind)
	if err != nil {
		return err
	}
	functions, err := r.Resolver.Catalog.Refresh(ctx)
	if err != nil {
		return err
	}

	resources := make([]resource, len(objects))
	var wanted []*v1alpha1.Function
	for i := range objects {
		object, known := &objects[i], functions.ByName(objects[i].GetName())
		f, refusal := r.admit(object, known)
		if refusal != nil && known != nil && known.Source == r.source() {
			f = known.Function // a bad edit does not take a function away from its callers
			refusal.Message += " (its last valid spec stays in force)"
		}
		resources[i] = resource{object, refusal}
		if f != nil {
			wanted = append(wanted, f)
		}
	}
	if err := r.sync(ctx, r.source(), functions, wanted); err != nil {
		return err
	}
	return r.report(ctx, resources)
}

// admit reads a resource as a file would be read, so that both mean the same.
func (r *reconciler) admit(object *unstructured.Unstructured, known *catalog.Entry) (*v1alpha1.Function, *metav1.Condition) {
	refuse := func(reason, format string, args ...any) (*v1alpha1.Function, *metav1.Condition) {
		return nil, &metav1.Condition{Status: metav1.ConditionFalse, Reason: reason, Message: fmt.Sprintf(format, args...)}
	}
	bare := newObject(functionKind)
	bare.SetName(object.GetName())
	bare.Object["spec"] = object.Object["spec"]
	manifest, err := json.Marshal(bare.Object)
	parsed, invalid := definition.Parse(manifest)
	switch err = errors.Join(err, invalid); {
	case err != nil:
		return refuse(reasonInvalid, "%v", err)
	case parsed[0].Spec.Source != nil && parsed[0].Spec.Source.Path != "":
		return refuse(reasonInvalid,
			"spec.source.path means nothing in a cluster; use inline, archive or git, or send the folder with fnfleet apply")
	case parsed[0].Spec.RunsOnWorker() && !r.AllowCommands:
		return refuse(reasonNotAllowed, "it would run a command on the workers; set spec.image, or start the schedulers with --allow-commands")
	case known != nil && !known.YieldsTo(r.source()):
		return refuse(reasonConflict, "a function of this name is defined by %s; rename or remove one", known.Definer())
	}
	return parsed[0], nil
}

// maxNote keeps an event's note under the API's limit of 1 KiB.
const maxNote = 1000

func (r *reconciler) report(ctx context.Context, resources []resource) error {
	pools, err := r.pools.read(ctx, r.Store)
	if err != nil {
		return err
	}
	for _, f := range resources {
		if failed := ignoreStale(r.update(ctx, f, pools)); failed != nil {
			err = errors.Join(err, fmt.Errorf("status of %s: %w", f.object.GetName(), failed))
		}
	}
	return err
}

func (r *reconciler) update(ctx context.Context, f resource, pools poolStatuses) error {
	var old v1alpha1.FunctionStatus
	stored, _ := f.object.Object["status"].(map[string]any)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(stored, &old); err != nil {
		return err
	}
	status, known := r.statusOf(ctx, f, old, pools)
	if !known && old.ObservedGeneration == status.ObservedGeneration || equality.Semantic.DeepEqual(old, status) {
		return nil // nothing has changed, or this is a new leader that has not looked the image up yet
	}

	var err error
	if f.object.Object["status"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(&status); err != nil {
		return err
	}
	if err := r.client.Status().Update(ctx, f.object); err != nil {
		return err
	}
	r.recordEvents(f, old, status)
	return nil
}

// statusOf returns the status that a resource should have, and whether the function's image is known.
func (r *reconciler) statusOf(ctx context.Context, f resource, old v1alpha1.FunctionStatus, pools poolStatuses) (v1alpha1.FunctionStatus, bool) {
	status := v1alpha1.FunctionStatus{ObservedGeneration: f.object.GetGeneration(), Pool: old.Pool, Conditions: slices.Clone(old.Conditions)}
	set := func(kind string, condition metav1.Condition) {
		condition.Type, condition.ObservedGeneration = kind, status.ObservedGeneration
		meta.SetStatusCondition(&status.Conditions, condition)
	}

	ready := resolving
	if entry := r.Resolver.Catalog.Current().ByName(f.object.GetName()); entry != nil && entry.Source == r.source() {
		// The status must not claim that this spec is rolled out before its rollout has begun.
		if recorded, err := r.Resolver.Record(ctx, entry); err == nil {
			entry = recorded
		}
		var p *pool.Pool
		if entry.Function.Spec.IsProfile() {
			status.Pool, ready = "", readiness(nil)
		} else {
			p, ready = r.health(ctx, entry, pools, old.Pool, meta.FindStatusCondition(old.Conditions, v1alpha1.ConditionReady))
		}
		if p != nil {
			status.Image, status.Pool, status.ReadyPods = p.Spec.Image(), p.ID, pools[p.ID].ReadyPods()
		}
		progress := entry.Progress()
		status.Commit, status.Artifact = progress.GetServingCommit(), progress.GetServingArtifact()
		if progress != nil {
			set(v1alpha1.ConditionUpToDate, upToDate(progress))
		} else {
			meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionUpToDate)
		}
		release := entry.Release()
		if status.Revision = release.GetRevision(); release.GetState() != "" || entry.Function.Spec.Rollout != nil ||
			meta.FindStatusCondition(old.Conditions, v1alpha1.ConditionRolledOut) != nil {
			set(v1alpha1.ConditionRolledOut, rolledOut(entry))
		}
		if p != nil && p.Spec.Code != nil && p.Spec.Code.Artifact != status.Artifact { // an earlier revision serves
			status.Commit, status.Artifact = "", p.Spec.Code.Artifact
		}
		// An inactive pool does not change, so its condition stays as it was.
		if now, active := pools[status.Pool]; p == nil || !p.Spec.IsHTTP() {
			meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionResponsive)
		} else if active || status.Pool != old.Pool {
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

// recordEvents records a Kubernetes event for each change of status that a user should notice.
func (r *reconciler) recordEvents(f resource, old, status v1alpha1.FunctionStatus) {
	note := func(kind, reason, message string) {
		r.events.Eventf(f.object, nil, kind, reason, "Reconcile", "%s", strings.ToValidUTF8(message[:min(len(message), maxNote)], ""))
	}
	if old.Pool != "" && status.Pool != old.Pool {
		note(corev1.EventTypeNormal, "Rolled", fmt.Sprintf("new calls go to new pods, of pool %s", status.Pool))
	}
	change := func(kind string) (was, is *metav1.Condition) {
		return meta.FindStatusCondition(old.Conditions, kind), meta.FindStatusCondition(status.Conditions, kind)
	}
	was, is := change(v1alpha1.ConditionUpToDate)
	if is != nil && is.Status == metav1.ConditionFalse && status.Artifact != "" && (was == nil || was.Message != is.Message) {
		note(corev1.EventTypeWarning, is.Reason, is.Message)
	}
	switch was, is = change(v1alpha1.ConditionRolledOut); {
	case is == nil || was != nil && was.Message == is.Message:
	case is.Status == metav1.ConditionFalse:
		note(corev1.EventTypeWarning, is.Reason, is.Message)
	default:
		note(corev1.EventTypeNormal, is.Reason, is.Message)
	}
	was, ready := change(v1alpha1.ConditionReady)
	switch {
	case was != nil && was.Reason == ready.Reason:
	case ready.Status == metav1.ConditionTrue:
		note(corev1.EventTypeNormal, ready.Reason, ready.Message)
	case ready.Status == metav1.ConditionFalse && ready.Reason != fnfleetv1.ReasonBuilding:
		note(corev1.EventTypeWarning, ready.Reason, ready.Message)
	}
}
