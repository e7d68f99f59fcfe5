package controller

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/convert/functionconfig"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/definition"
)

var configKind = schema.FromAPIVersionAndKind(functionconfig.APIVersion, functionconfig.Kind)

// ownError begins what the fleet puts in status.error, which Porch's components write too.
const ownError = "fnfleet: "

// ForFunctionConfigs returns the controller that does the part of Porch's function runner for its FunctionConfigs.
func ForFunctionConfigs(cfg Config, runner *functionconfig.Runner) *Controller {
	return &Controller{Config: cfg, kind: configKind, lease: "fnfleet-" + cfg.Fleet + ".functionconfigs",
		noCRD: func(ctx context.Context) slog.Level {
			// An early Porch has no FunctionConfigs. If the mark fails, the next try sets it.
			_ = cfg.Resolver.Catalog.MarkLoaded(ctx, configSource(cfg.Namespace))
			return slog.LevelDebug
		},
		newPass: func(mgr manager.Manager) func(context.Context) error {
			return (&configReconciler{Config: cfg, runner: runner, client: mgr.GetClient()}).pass
		}}
}

func configSource(namespace string) string { return "functionconfigs:" + namespace }

// ConfigsLoaded fails until the catalog has the FunctionConfigs of a namespace. A call before then could go
// to the wrong executor.
func ConfigsLoaded(ctx context.Context, functions *catalog.Catalog, namespace string) error {
	loaded, err := functions.Loaded(ctx, configSource(namespace))
	if err == nil && !loaded {
		return fmt.Errorf("no scheduler has read the FunctionConfigs in %s yet; see the schedulers' logs", namespace)
	}
	return err
}

type configReconciler struct {
	Config
	runner *functionconfig.Runner
	client client.Client
	// patched holds the last patch of each status, with the version that came of it. Some releases of the
	// CRD drop the runner's generation, which would otherwise be written again in every pass.
	patched map[types.UID]string
}

func (r *configReconciler) source() string { return configSource(r.Namespace) }

// pass brings the catalog up to date before it lets an object go, so a deletion that has ended has taken effect.
func (r *configReconciler) pass(ctx context.Context) error {
	objects, err := list(ctx, r.client, configKind)
	if err != nil {
		return err
	}
	functions, err := r.Resolver.Catalog.Refresh(ctx)
	if err != nil {
		return err
	}
	wanted, faults := r.admit(objects, functions)
	if err := r.sync(ctx, r.source(), functions, wanted); err != nil {
		return err
	}
	err = r.Resolver.Catalog.MarkLoaded(ctx, r.source())

	patched := map[types.UID]string{}
	for i := range objects {
		object := &objects[i]
		failed := r.setFinalizer(ctx, object)
		if failed == nil && object.GetDeletionTimestamp() == nil {
			patched[object.GetUID()], failed = r.setStatus(ctx, object, faults[object.GetName()])
		}
		if failed != nil && !apierrors.IsConflict(failed) && !apierrors.IsNotFound(failed) {
			err = errors.Join(err, fmt.Errorf("%s: %w", object.GetName(), failed))
		}
	}
	r.patched = patched
	return err
}

// claim is what one object asks of the catalog.
type claim struct {
	object *unstructured.Unstructured
	// held are the object's functions as the catalog has them, and functions those that its spec makes.
	held, functions []*v1alpha1.Function
	fault           error
}

// admit returns the functions of the objects, and what is wrong with each by name. An object keeps an
// image that it holds, and a free one goes to the oldest that asks for it.
func (r *configReconciler) admit(objects []unstructured.Unstructured, known *catalog.Snapshot) (wanted []*v1alpha1.Function, faults map[string]error) {
	claims, holders := r.claims(objects, known), map[string]string{}
	for _, entry := range known.Entries() {
		if !entry.YieldsTo(r.source()) {
			holders[entry.Function.Name] = entry.Definer()
		}
	}
	take := func(functions []*v1alpha1.Function) error {
		for _, f := range functions {
			if holder, taken := holders[f.Name]; taken {
				return definition.Conflict(f, "by "+holder)
			}
		}
		for _, f := range functions {
			holders[f.Name], wanted = definition.OriginOf(f), append(wanted, f)
		}
		return nil
	}

	faults = map[string]error{}
	for _, c := range claims {
		// A bad edit does not take an image's settings away from its callers.
		if c.functions == nil && c.held != nil && take(c.held) == nil {
			c.fault = fmt.Errorf("%w (its last valid spec stays in force)", c.fault)
		}
		faults[c.object.GetName()] = cmp.Or(take(c.functions), c.fault)
	}
	return wanted, faults
}

// claims come in the order in which they are served.
func (r *configReconciler) claims(objects []unstructured.Unstructured, known *catalog.Snapshot) []claim {
	held := map[string][]*v1alpha1.Function{}
	for _, entry := range known.Entries() {
		if origin := definition.OriginOf(entry.Function); entry.Source == r.source() {
			held[origin] = append(held[origin], entry.Function)
		}
	}
	var claims []claim
	for i := range objects {
		if object := &objects[i]; object.GetDeletionTimestamp() == nil {
			c := claim{object: object, held: held[functionconfig.Kind+"/"+object.GetName()]}
			c.functions, c.fault = r.translate(object)
			claims = append(claims, c)
		}
	}
	rank := func(c claim) int {
		// Whichever executors an object has, the function for its pods comes last.
		if c.held != nil && (c.functions == nil || c.held[len(c.held)-1].Name == c.functions[len(c.functions)-1].Name) {
			return 0
		}
		return 1
	}
	slices.SortFunc(claims, func(a, b claim) int {
		return cmp.Or(rank(a)-rank(b), a.object.GetCreationTimestamp().Compare(b.object.GetCreationTimestamp().Time), strings.Compare(a.object.GetName(), b.object.GetName()))
	})
	return claims
}

// translate ignores fields that it does not know, as the cluster's CRD may be of a later Porch.
func (r *configReconciler) translate(object *unstructured.Unstructured) ([]*v1alpha1.Function, error) {
	config := r.runner.New()
	encoded, err := object.MarshalJSON()
	if err = cmp.Or(err, json.Unmarshal(encoded, config)); err != nil {
		return nil, fmt.Errorf("cannot read its spec: %w; correct that value", err)
	}
	return definition.Translate(functionconfig.Kind, config)
}

func (r *configReconciler) setFinalizer(ctx context.Context, object *unstructured.Unstructured) error {
	// Porch's components edit the same list, and a patch replaces all of it.
	patch := client.MergeFromWithOptions(object.DeepCopy(), client.MergeFromWithOptimisticLock{})
	change := controllerutil.AddFinalizer
	if object.GetDeletionTimestamp() != nil {
		change = controllerutil.RemoveFinalizer
	}
	if !change(object, functionconfig.Finalizer) {
		return nil
	}
	return r.client.Patch(ctx, object, patch)
}

// setStatus touches only the runner's part of the status. It returns what to remember of the patch.
func (r *configReconciler) setStatus(ctx context.Context, object *unstructured.Unstructured, fault error) (string, error) {
	const generation = "functionRunnerObservedGeneration"
	old, _ := object.Object["status"].(map[string]any)
	changes := map[string]any{}
	if old[generation] != object.GetGeneration() {
		changes[generation] = object.GetGeneration()
	}
	switch was, _ := old["error"].(string); {
	case fault != nil && was != ownError+fault.Error():
		changes["error"] = ownError + fault.Error()
	case fault == nil && strings.HasPrefix(was, ownError):
		changes["error"] = nil
	}

	patch, _ := json.Marshal(map[string]any{"status": changes}) // numbers and text always encode
	if len(changes) > 0 && r.patched[object.GetUID()] != object.GetResourceVersion()+string(patch) {
		if err := r.client.Status().Patch(ctx, object, client.RawPatch(types.MergePatchType, patch)); err != nil {
			return "", err
		}
	}
	return object.GetResourceVersion() + string(patch), nil
}
