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
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

var configKind = schema.FromAPIVersionAndKind(functionconfig.APIVersion, functionconfig.Kind)

// ownError is the prefix of the fleet's messages in status.error, which tells them from those of Porch's components.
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
		return problem.Errorf(problem.Unavailable, "no scheduler has read the FunctionConfigs in %s yet", namespace).
			WithFix("see the schedulers' logs")
	}
	return err
}

type configReconciler struct {
	Config
	runner *functionconfig.Runner
	client client.Client
	// patched holds the last patch of each status, with the resource version that it produced. Some releases of the
	// CRD drop the runner's generation, which would otherwise be written again in every pass.
	patched map[types.UID]string
}

func (r *configReconciler) source() string { return configSource(r.Namespace) }

// pass updates the catalog before it removes a finalizer, so that an object's functions are gone once its deletion ends.
func (r *configReconciler) pass(ctx context.Context) error {
	objects, err := list(ctx, r.client, configKind)
	if err != nil {
		return err
	}
	functions, err := r.Resolver.Catalog.Refresh(ctx)
	if err != nil {
		return err
	}
	wanted, errs := r.admit(objects, functions)
	if err := r.sync(ctx, r.source(), functions, wanted); err != nil {
		return err
	}
	err = r.Resolver.Catalog.MarkLoaded(ctx, r.source())

	patched := map[types.UID]string{}
	for i := range objects {
		object := &objects[i]
		failed := r.setFinalizer(ctx, object)
		if failed == nil && object.GetDeletionTimestamp() == nil {
			patched[object.GetUID()], failed = r.setStatus(ctx, object, errs[object.GetName()])
		}
		if ignoreStale(failed) != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", object.GetName(), failed))
		}
	}
	r.patched = patched
	return err
}

// claim is what one object asks of the catalog.
type claim struct {
	object *unstructured.Unstructured
	// stored are the object's functions in the catalog now, and functions are those that its current spec translates to.
	stored, functions []*v1alpha1.Function
	invalid           error
}

// admit returns the functions of the objects, and what is wrong with each by name. An object keeps an
// image that it holds, and a free one goes to the oldest that asks for it.
func (r *configReconciler) admit(objects []unstructured.Unstructured, known *catalog.Snapshot) ([]*v1alpha1.Function, map[string]error) {
	var wanted []*v1alpha1.Function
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

	errs := map[string]error{}
	for _, c := range claims {
		// A bad edit does not take an image's settings away from its callers.
		if c.functions == nil && c.stored != nil && take(c.stored) == nil {
			c.invalid = fmt.Errorf("%w (its last valid spec stays in force)", c.invalid)
		}
		errs[c.object.GetName()] = cmp.Or(take(c.functions), c.invalid)
	}
	return wanted, errs
}

// claims returns the objects that are not being deleted: first those that keep an image that they hold, then the oldest.
func (r *configReconciler) claims(objects []unstructured.Unstructured, known *catalog.Snapshot) []claim {
	stored := map[string][]*v1alpha1.Function{}
	for _, entry := range known.Entries() {
		if origin := definition.OriginOf(entry.Function); entry.Source == r.source() {
			stored[origin] = append(stored[origin], entry.Function)
		}
	}
	var claims []claim
	for i := range objects {
		if object := &objects[i]; object.GetDeletionTimestamp() == nil {
			c := claim{object: object, stored: stored[functionconfig.Kind+"/"+object.GetName()]}
			c.functions, c.invalid = r.translate(object)
			claims = append(claims, c)
		}
	}
	rank := func(c claim) int {
		// Whichever executors an object has, the function for its pods comes last.
		if c.stored != nil && (c.functions == nil || c.stored[len(c.stored)-1].Name == c.functions[len(c.functions)-1].Name) {
			return 0
		}
		return 1
	}
	slices.SortFunc(claims, func(a, b claim) int {
		byAge := a.object.GetCreationTimestamp().Compare(b.object.GetCreationTimestamp().Time)
		return cmp.Or(rank(a)-rank(b), byAge, strings.Compare(a.object.GetName(), b.object.GetName()))
	})
	return claims
}

// translate ignores fields that it does not know, as the cluster's CRD may be of a later Porch.
func (r *configReconciler) translate(object *unstructured.Unstructured) ([]*v1alpha1.Function, error) {
	config := r.runner.New()
	encoded, err := object.MarshalJSON()
	if err = cmp.Or(err, json.Unmarshal(encoded, config)); err != nil {
		return nil, problem.Errorf(problem.Unknown, "cannot read its spec: %w", err).WithFix("correct that value")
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

// setStatus touches only the runner's part of the status. It returns the object's entry for r.patched.
func (r *configReconciler) setStatus(ctx context.Context, object *unstructured.Unstructured, invalid error) (string, error) {
	const generation = "functionRunnerObservedGeneration"
	old, _ := object.Object["status"].(map[string]any)
	changes := map[string]any{}
	if old[generation] != object.GetGeneration() {
		changes[generation] = object.GetGeneration()
	}
	switch was, _ := old["error"].(string); {
	case invalid != nil && was != ownError+invalid.Error():
		changes["error"] = ownError + invalid.Error()
	case invalid == nil && strings.HasPrefix(was, ownError):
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
