package controller

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/definition"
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
		if resources[i] = (resource{object, refusal}); f != nil {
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
		return refuse(reasonInvalid, "spec.source.path means nothing in a cluster; use inline, archive or git, or send the folder with fnfleet apply")
	case parsed[0].Spec.RunsOnWorker() && !r.AllowCommands:
		return refuse(reasonNotAllowed, "it would run a command on the workers; set spec.image, or start the schedulers with --allow-commands")
	case known != nil && !known.YieldsTo(r.source()):
		return refuse(reasonConflict, "a function of this name is defined by %s; rename or remove one", known.Definer())
	}
	return parsed[0], nil
}
