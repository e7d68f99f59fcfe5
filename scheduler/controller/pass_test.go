package controller

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/catalog"
	"github.com/fnfleet/fnfleet/internal/resolve"
	"github.com/fnfleet/fnfleet/internal/store"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func command(name, program string) *v1alpha1.Function {
	f := &v1alpha1.Function{Spec: v1alpha1.FunctionSpec{Command: []string{program}}}
	f.Name, f.Namespace = name, "ns"
	f.Default()
	return f
}

func TestAResourceYieldsToAFileButNotToTheAPI(t *testing.T) {
	ctx, rdb, scheme := t.Context(), testkit.Redis(t), runtime.NewScheme()
	testkit.Check(t, v1alpha1.AddToScheme(scheme))
	functions, recorder := catalog.New(rdb, "test"), events.NewFakeRecorder(10)
	cluster := fake.NewClientBuilder().WithScheme(scheme).WithStatusSubresource(&v1alpha1.Function{}).
		WithObjects(command("filed", "cluster"), command("applied", "cluster")).Build()
	r := &reconciler{client: cluster, events: recorder, Config: Config{
		Namespace: "ns", AllowCommands: true, Store: store.New(rdb, store.Config{Fleet: "test"}), Resolver: &resolve.Resolver{Catalog: functions},
	}}
	testkit.Check(t, functions.Sync(ctx, "file:/a", []*v1alpha1.Function{command("filed", "file")}))
	testkit.Must(functions.Put(ctx, command("applied", "api")))

	state := func() (got []string, versions string) {
		testkit.Check(t, r.pass(ctx))
		for _, name := range []string{"filed", "applied"} {
			var f v1alpha1.Function
			testkit.Check(t, cluster.Get(ctx, client.ObjectKey{Namespace: "ns", Name: name}, &f))
			entry := functions.Current().ByName(name)
			got = append(got, entry.Source+" "+entry.Pool.Spec.Command[0]+" "+meta.FindStatusCondition(f.Status.Conditions, v1alpha1.ConditionReady).Reason)
			versions += f.ResourceVersion + " "
		}
		return got, versions
	}
	got, versions := state()
	if diff := cmp.Diff([]string{"file:/a file Conflict", "kubernetes:ns cluster Ready"}, got); diff != "" {
		t.Errorf("functions (-want +got):\n%s", diff)
	}
	before := functions.Current()
	if _, again := state(); again != versions || functions.Current() != before || len(recorder.Events) != 2 {
		t.Errorf("a second pass wrote something: versions %s then %s, %d events", versions, again, len(recorder.Events))
	}

	testkit.Check(t, functions.Sync(ctx, "file:/a", nil))
	if got, _ := state(); got[0] != "kubernetes:ns cluster Ready" {
		t.Errorf("with the file gone, got %s", got[0])
	}
}
