package controller

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func command(name, program string) *v1alpha1.Function {
	f := &v1alpha1.Function{Spec: v1alpha1.FunctionSpec{Command: []string{program}}}
	f.Name, f.Namespace = name, "ns"
	f.Default()
	return f
}

func newReconciler(t *testing.T, resources ...client.Object) *reconciler {
	t.Helper()
	rdb, scheme := testkit.Redis(t), runtime.NewScheme()
	testkit.Check(t, v1alpha1.AddToScheme(scheme))
	return &reconciler{
		client: fake.NewClientBuilder().WithScheme(scheme).WithStatusSubresource(&v1alpha1.Function{}).WithObjects(resources...).Build(),
		events: events.NewFakeRecorder(10),
		Config: Config{
			Namespace: "ns", AllowCommands: true, Store: store.New(rdb, store.Config{Fleet: "test"}), Resolver: &resolve.Resolver{Catalog: catalog.New(rdb, "test")},
		},
	}
}

func TestAFailedStartStandsUntilAPodStarts(t *testing.T) {
	ctx, r := t.Context(), newReconciler(t, command("fn", "cat"))
	want := func(when, reason string) {
		t.Helper()
		testkit.Check(t, r.pass(ctx))
		var f v1alpha1.Function
		testkit.Check(t, r.client.Get(ctx, client.ObjectKey{Namespace: "ns", Name: "fn"}, &f))
		if got := meta.FindStatusCondition(f.Status.Conditions, v1alpha1.ConditionReady).Reason; got != reason {
			t.Errorf("%s: got %s, want %s", when, got, reason)
		}
	}
	want("at first", "Ready")
	p := r.Resolver.Catalog.Current().ByName("fn").Pool
	testkit.Check(t, r.Store.Reserve(ctx, p, "broken", store.Adopt))
	want("while a pod starts", "Ready")

	testkit.Check(t, r.Store.FailStart(ctx, p.ID, "broken", &fnfleetv1.Error{Reason: fnfleetv1.ReasonQuotaExceeded, Message: "full"}, false))
	testkit.Check(t, r.Store.Redis().Del(ctx, "fnfleet:{test}:due").Err()) // as if it had been deactivated
	if active := testkit.Must(r.Store.ActivePools(ctx)); len(active) > 0 {
		t.Fatalf("%v is still active", active)
	}
	want("inactive for a moment", fnfleetv1.ReasonQuotaExceeded)
	want("inactive for long", fnfleetv1.ReasonQuotaExceeded)

	testkit.Check(t, r.Store.Open(ctx, p))
	testkit.Check(t, r.Store.Reserve(ctx, p, "good", store.Adopt))
	testkit.Check(t, r.Store.Ready(ctx, p.ID, store.Endpoint{Name: "good"}))
	want("with a pod", "Ready")
}

func TestAWithdrawalIsReportedAndOutlastsAPass(t *testing.T) {
	ctx, r := t.Context(), newReconciler(t, command("fn", "good"))
	functions := r.Resolver.Catalog
	var f v1alpha1.Function
	pass := func() *catalog.Entry {
		testkit.Check(t, r.pass(ctx))
		testkit.Check(t, r.client.Get(ctx, client.ObjectKey{Namespace: "ns", Name: "fn"}, &f))
		return testkit.Must(r.Resolver.Record(ctx, functions.Current().ByName("fn")))
	}
	pass()
	edited := command("fn", "bad")
	edited.Spec.Rollout = &v1alpha1.Rollout{Steps: []v1alpha1.RolloutStep{{Percent: 5}}}
	r.client = newReconciler(t, edited).client
	entry := pass()
	if got := meta.FindStatusCondition(f.Status.Conditions, v1alpha1.ConditionRolledOut); got.Reason != fnfleetv1.ReleaseRollingOut {
		t.Errorf("as the rollout begins, the condition is %v", got)
	}
	testkit.Must(functions.Change(ctx, entry, func(d *catalog.Draft) error {
		d.Revert(d.Find(1), fnfleetv1.ReleaseWithdrawn, "it failed")
		return nil
	}))
	pass()
	pass()
	if !meta.IsStatusConditionFalse(f.Status.Conditions, v1alpha1.ConditionRolledOut) || f.Status.Revision != 1 {
		t.Errorf("the status is %+v", f.Status)
	}
	var last string
	for recorded := r.events.(*events.FakeRecorder).Events; len(recorded) > 0; {
		last = <-recorded
	}
	if want := "Warning Withdrawn it failed; revision 1 serves until its definition in a resource or its code next changes"; last != want {
		t.Errorf("the last event is %q", last)
	}
}

func TestAResourceYieldsToAFileButNotToTheAPI(t *testing.T) {
	ctx, r := t.Context(), newReconciler(t, command("filed", "cluster"), command("applied", "cluster"))
	functions, cluster, recorder := r.Resolver.Catalog, r.client, r.events.(*events.FakeRecorder)
	testkit.Check(t, functions.Sync(ctx, "file:/a", []*v1alpha1.Function{command("filed", "file")}))
	testkit.Must(functions.Put(ctx, []*v1alpha1.Function{command("applied", "api")}))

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
