package scheduler

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/artifact"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/pod/launch"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestPruneKeepsWhatFunctionsAndJobsNeed(t *testing.T) {
	ctx, rdb := t.Context(), testkit.Redis(t)
	open := func() *artifact.Store { return testkit.Must(artifact.New(artifact.Config{Fleet: "test", Redis: rdb})) }
	s := &scheduler{Config: Config{
		Store: store.New(rdb, store.Config{Fleet: "test"}), Catalog: catalog.New(rdb, "test"), Launcher: &launch.Launcher{Config: launch.Config{Artifacts: open()}},
	}}
	refs := map[string]string{}
	for _, name := range []string{"upload", "serving", "next", "superseded", "unneeded"} {
		refs[name] = testkit.Must(open().Put(ctx, "", []byte(name)))
	}
	const byAge = "fnfleet:{test}:artifacts"
	for _, digest := range testkit.Must(rdb.ZRange(ctx, byAge, 0, -1).Result()) {
		testkit.Check(t, rdb.ZAdd(ctx, byAge, redis.Z{Member: digest}).Err())
	}

	f := &v1alpha1.Function{Spec: v1alpha1.FunctionSpec{Runtime: v1alpha1.RuntimeNodeJS, Source: &v1alpha1.Source{Upload: refs["upload"]}}}
	f.Name = "fn"
	e := testkit.Must(s.Catalog.Put(ctx, []*v1alpha1.Function{f})).ByName("fn")
	testkit.Check(t, s.Catalog.SetBuild(ctx, e, &catalog.Build{Serving: e.NewRelease(refs["serving"], ""), Next: e.NewRelease(refs["next"], "")}, nil))
	testkit.Check(t, s.Store.Open(ctx, pool.New(pool.Spec{Function: "deleted", Code: &pool.Code{Artifact: refs["superseded"]}}, pool.Limits{}, 1)))

	testkit.Check(t, s.prune(ctx))
	for name, ref := range refs {
		if _, err := open().Get(ctx, ref); (err != nil) != (name == "unneeded") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
