package controller

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/yaml"

	"github.com/fnfleet/fnfleet/internal/convert/functionconfig"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

const binaryFor = "{image: %s, binaryExecutor: {tags: [v1], path: %s}}"

type configs struct {
	*configReconciler
	t       *testing.T
	created int
}

func newConfigs(t *testing.T) *configs {
	t.Helper()
	return &configs{t: t, configReconciler: &configReconciler{
		runner: functionconfig.DefaultRunner(),
		client: fake.NewClientBuilder().WithScheme(runtime.NewScheme()).WithStatusSubresource(newObject(configKind)).Build(),
		Config: Config{Namespace: "ns", Resolver: &resolve.Resolver{Catalog: catalog.New(testkit.Redis(t), "test")}},
	}}
}

func (c *configs) get(name string) (*unstructured.Unstructured, error) {
	object := newObject(configKind)
	return object, c.client.Get(c.t.Context(), client.ObjectKey{Namespace: "ns", Name: name}, object)
}

// set does what the API server does for an apply.
func (c *configs) set(name, spec string, args ...any) {
	c.t.Helper()
	object, missing := c.get(name)
	var fields map[string]any
	testkit.Check(c.t, yaml.Unmarshal(fmt.Appendf(nil, spec, args...), &fields))
	object.Object["spec"] = fields
	object.SetGeneration(object.GetGeneration() + 1)
	if missing == nil {
		testkit.Check(c.t, c.client.Update(c.t.Context(), object))
		return
	}
	c.created++
	object.SetName(name)
	object.SetNamespace("ns")
	object.SetUID(types.UID(name))
	testkit.Check(c.t, unstructured.SetNestedField(object.Object, fmt.Sprintf("2020-01-01T00:00:%02dZ", c.created), "metadata", "creationTimestamp"))
	testkit.Check(c.t, c.client.Create(c.t.Context(), object))
}

// want makes a pass, and checks what each function is made from.
func (c *configs) want(want ...string) {
	c.t.Helper()
	testkit.Check(c.t, c.pass(c.t.Context()))
	var got []string
	for _, entry := range c.Resolver.Catalog.Current().Entries() {
		if f := entry.Function; entry.Source != catalog.SourceBuiltin {
			got = append(got, strings.TrimSpace(f.Name+" "+strings.TrimPrefix(definition.OriginOf(f), "FunctionConfig/")+" "+strings.Join(f.Spec.Command, "")))
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		c.t.Errorf("functions (-want +got):\n%s", diff)
	}
}

// wantError checks that the status is of the current generation, and has an error only if words are given.
func (c *configs) wantError(name string, words ...string) {
	c.t.Helper()
	object := testkit.Must(c.get(name))
	status, _ := object.Object["status"].(map[string]any)
	got, _ := status["error"].(string)
	if status["functionRunnerObservedGeneration"] != object.GetGeneration() || (got == "") != (words == nil) ||
		slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(got, word) }) {
		c.t.Errorf("generation %d of %s has the status %v, want an error with %q", object.GetGeneration(), name, status, words)
	}
}

func TestAConfigFromApplyToDelete(t *testing.T) {
	c, ctx := newConfigs(t), t.Context()
	c.set("fn", binaryFor, "fn", "one")
	c.want("fn.exec fn /one", "fn.pod fn")
	c.wantError("fn")

	before := testkit.Must(c.get("fn"))
	c.want("fn.exec fn /one", "fn.pod fn")
	if after := testkit.Must(c.get("fn")); after.GetResourceVersion() != before.GetResourceVersion() {
		t.Error("a second pass wrote to the object")
	}

	c.set("fn", "{image: moved, podExecutor: {}, fieldOfALaterPorch: 1}")
	c.want("moved.pod fn")
	c.wantError("fn")

	object := testkit.Must(c.get("fn"))
	object.SetFinalizers(append(object.GetFinalizers(), "example.com/other"))
	testkit.Check(t, c.client.Update(ctx, object))
	testkit.Check(t, c.client.Delete(ctx, object))
	c.want()
	if diff := cmp.Diff([]string{"example.com/other"}, testkit.Must(c.get("fn")).GetFinalizers()); diff != "" {
		t.Errorf("finalizers (-want +got):\n%s", diff)
	}
}

func TestAnImageStaysWithItsHolder(t *testing.T) {
	c := newConfigs(t)
	c.set("oldest", binaryFor, "elsewhere", "oldest")
	c.set("older", binaryFor, "fn", "older")
	c.set("newer", binaryFor, "fn", "newer")
	c.want("elsewhere.exec oldest /oldest", "elsewhere.pod oldest", "fn.exec older /older", "fn.pod older")
	c.wantError("older")
	c.wantError("newer", "image fn is also configured by FunctionConfig/older")

	c.set("oldest", "{image: fn, podExecutor: {}}")
	c.want("fn.exec older /older", "fn.pod older")
	c.wantError("oldest", "FunctionConfig/older")

	testkit.Check(t, c.client.Delete(t.Context(), testkit.Must(c.get("older"))))
	c.want("fn.pod oldest")
	c.wantError("oldest")
	c.wantError("newer", "FunctionConfig/oldest")
	if _, err := c.get("older"); !apierrors.IsNotFound(err) {
		t.Errorf("the deleted object is still there: %v", err)
	}
}

func TestAnInvalidConfigDisturbsNoOther(t *testing.T) {
	c := newConfigs(t)
	c.set("edited", binaryFor, "edited", "good")
	c.set("escaping", binaryFor, "escaping", "../sh")
	c.set("undecodable", "{image: undecodable, podExecutor: {timeToLive: soon}}")
	c.set("foreign", "{image: foreign, goExecutor: {tags: [v1]}, binaryExecutor: {tags: [v1], path: foreign}}")
	all := []string{"edited.exec edited /good", "edited.pod edited", "foreign.exec foreign /foreign", "foreign.pod foreign"}
	c.want(all...)
	c.wantError("edited")
	c.wantError("escaping", "spec.binaryExecutor.path")
	c.wantError("undecodable", "spec.podExecutor.timeToLive", "soon", "30m")
	c.wantError("foreign", "spec.goExecutor")

	c.set("edited", binaryFor, "edited", "../bad")
	c.want(all...)
	c.wantError("edited", "spec.binaryExecutor.path", "last valid spec")
	c.set("edited", binaryFor, "edited", "good")
	c.want(all...)
	c.wantError("edited")
}

func TestTheStatusOfOtherComponentsIsKept(t *testing.T) {
	c := newConfigs(t)
	c.set("fn", "{image: fn, podExecutor: {}}")
	patch := client.RawPatch(types.MergePatchType, []byte(`{"status": {"apiServerObservedGeneration": 1, "error": "of the server"}}`))
	testkit.Check(t, c.client.Status().Patch(t.Context(), testkit.Must(c.get("fn")), patch))
	c.want("fn.pod fn")
	want := map[string]any{"apiServerObservedGeneration": int64(1), "functionRunnerObservedGeneration": int64(1), "error": "of the server"}
	if diff := cmp.Diff(want, testkit.Must(c.get("fn")).Object["status"]); diff != "" {
		t.Errorf("status (-want +got):\n%s", diff)
	}
}

func TestConfigsAreLoadedAfterAPassEvenIfThereAreNone(t *testing.T) {
	c := newConfigs(t)
	if err := ConfigsLoaded(t.Context(), c.Resolver.Catalog, "ns"); err == nil || !strings.Contains(err.Error(), "FunctionConfigs in ns") {
		t.Errorf("before the first pass, got %v", err)
	}
	c.want()
	testkit.Check(t, ConfigsLoaded(t.Context(), c.Resolver.Catalog, "ns"))
}
