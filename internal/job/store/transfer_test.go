package store

import (
	"errors"
	"maps"
	"slices"
	"testing"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestAGenericPodGoesToOnePool(t *testing.T) {
	f, first, second := newFixture(t), newPool("first"), newPool("second")
	f.addPods("generic")
	testkit.Check(t, f.Reserve(f.ctx, first, "a", First))
	testkit.Check(t, f.Reserve(f.ctx, second, "b", First))

	pod := testkit.Must(f.Transfer(f.ctx, f.pool.ID, first.ID, "a"))
	if want := (Endpoint{Name: "generic", Address: "generic:1", Secret: "secret"}); pod != want {
		t.Errorf("got %v, want %v", pod, want)
	}
	if _, err := f.Transfer(f.ctx, f.pool.ID, second.ID, "b"); !errors.Is(err, ErrNotFound) {
		t.Errorf("a second transfer got %v", err)
	}
	testkit.Check(t, f.RenewReservation(f.ctx, first.ID, pod.Name))
	testkit.Check(t, f.Ready(f.ctx, first.ID, pod))
	pods := f.pods()
	if names := slices.Sorted(maps.Keys(pods)); !slices.Equal(names, []string{"b", "generic"}) || pods["generic"].GetPool() != first.ID ||
		pods["generic"].GetState() != fnfleetv1.PodState_POD_STATE_READY {
		t.Errorf("the pods are %v", pods)
	}
}

func TestAPodWhoseTransferIsCutShortIsDeleted(t *testing.T) {
	f := newFixture(t)
	f.addPods("generic")
	if _, err := f.doomed.Transfer(f.ctx, f.pool.ID, newPool("other").ID, "lapsed"); !errors.Is(err, ErrLapsed) {
		t.Fatalf("got %v, want ErrLapsed", err)
	}
	f.recover()
	if drained := f.collect(); !slices.Equal(drained, []string{"generic"}) {
		t.Errorf("%v are to be deleted", drained)
	}
}

func TestAClaimThatIsSentTwiceTakesOnePod(t *testing.T) {
	f := newFixture(t)
	f.addPods("a", "b")
	claim := call{script: "claim", pool: f.pool.ID, args: []any{NewToken(), later.Microseconds()}}
	if first, second := testkit.Must(f.run(f.ctx, claim)), testkit.Must(f.run(f.ctx, claim)); !first.has("name") || first["name"] != second["name"] {
		t.Errorf("got %v and %v", first, second)
	}
}
