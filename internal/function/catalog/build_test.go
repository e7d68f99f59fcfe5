package catalog_test

import (
	"errors"
	"testing"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func defineSource(t *testing.T, c *catalog.Catalog, handler string, mostPods int32) *catalog.Entry {
	t.Helper()
	f := &v1alpha1.Function{Spec: v1alpha1.FunctionSpec{
		Runtime: v1alpha1.RuntimeNodeJS, Handler: handler, Source: &v1alpha1.Source{Inline: map[string]string{"a.js": ""}}, Pods: v1alpha1.PodPolicy{Max: &mostPods},
	}}
	f.Name = "fn"
	f.Default()
	return testkit.Must(c.Put(t.Context(), []*v1alpha1.Function{f})).ByName("fn")
}

func TestAReleaseOutlivesItsDefinition(t *testing.T) {
	ctx, rdb := t.Context(), testkit.Redis(t)
	c, other := catalog.New(rdb, "test"), catalog.New(rdb, "test")
	old := defineSource(t, c, "a.old", 1)
	ready := &catalog.Build{Revision: old.Revision, Phase: fnfleetv1.BuildPhase_BUILD_PHASE_READY, Serving: old.NewRelease("artifact", "commit")}
	testkit.Check(t, c.SetBuild(ctx, old, ready, new([]byte("the log"))))

	defineSource(t, c, "a.new", 9)
	if err := c.SetBuild(ctx, old, &catalog.Build{}, nil); !errors.Is(err, catalog.ErrRedefined) {
		t.Errorf("a write for the old definition got %v", err)
	}
	e := testkit.Must(other.Refresh(ctx)).ByName("fn")
	if progress := e.Progress(); progress.GetPhase() != fnfleetv1.BuildPhase_BUILD_PHASE_PENDING || progress.GetServingCommit() != "commit" {
		t.Errorf("the build is %v", progress)
	}
	if serving := e.Released(e.Build.Serving); serving.Function.Spec.Handler != "a.old" || serving.Limits().MaxPods != 9 {
		t.Errorf("want the old handler under the new limits, got %+v", serving.Function.Spec)
	}

	testkit.Check(t, c.Delete(ctx, false, "fn"))
	if again, log := defineSource(t, c, "", 1), testkit.Must(c.BuildLog(ctx, "fn")); again.Build.Serving != nil || len(log) > 0 {
		t.Errorf("a new function of the name has %+v, and the log %q", again.Build, log)
	}
}

func TestBuildLock(t *testing.T) {
	ctx, c := t.Context(), catalog.New(testkit.Redis(t), "test")
	e := defineSource(t, c, "a.old", 1)
	wait := func(token string) time.Duration { return testkit.Must(c.LockBuild(ctx, e, token, time.Hour)) }
	if first, second, again := wait("a"), wait("b"), wait("a"); first != 0 || second == 0 || again != 0 {
		t.Errorf("the waits are %s, %s and %s", first, second, again)
	}
	testkit.Check(t, c.UnlockBuild(ctx, e, "b", 0))
	testkit.Check(t, c.UnlockBuild(ctx, e, "a", time.Hour))
	if cooldown := wait("b"); cooldown < time.Hour/2 {
		t.Errorf("the cooldown is %s, want the holder's hour", cooldown)
	}
	if e = defineSource(t, c, "a.new", 1); wait("b") != 0 {
		t.Error("a new definition waits out the old one's cooldown")
	}
}
