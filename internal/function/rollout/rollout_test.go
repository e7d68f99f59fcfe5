package rollout

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

type fixture struct {
	Manager
	t *testing.T
}

func newFixture(t *testing.T) fixture {
	t.Helper()
	rdb := testkit.Redis(t)
	resolver := &resolve.Resolver{Catalog: catalog.New(rdb, "test")}
	return fixture{Manager{Store: store.New(rdb, store.Config{Fleet: "test"}), Resolver: resolver, Log: testkit.Log(t)}, t}
}

func manifest(spec string) []byte {
	return []byte("apiVersion: fnfleet.dev/v1alpha1\nkind: Function\nmetadata: {name: fn}\nspec: {" + spec + "}\n")
}

// define has a file define the function fn, and returns the pool of its next job.
func (f fixture) define(spec string) *pool.Pool {
	f.t.Helper()
	testkit.Check(f.t, f.Resolver.Catalog.Sync(f.t.Context(), "file:/functions", testkit.Must(definition.Parse(manifest(spec)))))
	return f.next("")
}

func (f fixture) next(key string) *pool.Pool {
	return testkit.Must(f.Resolver.ForJob(f.t.Context(), resolve.Job{Name: "fn", Key: key}))
}

func (f fixture) list() *fnfleetv1.ListRevisionsResponse {
	return testkit.Must(f.List(f.t.Context(), "fn", func(field string) bool { return strings.Contains(field, "TOKEN") }))
}

func (f fixture) submit(p *pool.Pool) (id string) {
	f.t.Helper()
	id = store.NewJobID(p.ID)
	testkit.Check(f.t, f.Store.Submit(f.t.Context(), store.Submission{
		ID: id, Pool: p, Timeout: time.Hour, Deadline: time.Hour, Retention: store.Retention{MaxBytes: 1 << 20},
	})[0].Err)
	return id
}

func (f fixture) serves(number int32, state string) {
	f.t.Helper()
	if release := f.list().GetRelease(); release.GetRevision() != number || release.GetState() != state {
		f.t.Fatalf("want revision %d in the state %q, got %v", number, state, release)
	}
}

func TestRevisionsSayWhatChanged(t *testing.T) {
	f := newFixture(t)
	f.define("command: [a], env: [{name: TOKEN, value: old}, {name: MODE, value: slow}]")
	f.define("command: [b, '>'], env: [{name: MODE, value: slow}, {name: TOKEN, value: new}], rate: 1/s")
	newest := f.list().GetRevisions()[0]
	var got []string
	for _, c := range newest.GetChanges() {
		got = append(got, c.GetField()+"|"+c.GetBefore()+"|"+c.GetAfter())
	}
	if diff := cmp.Diff([]string{`spec.command|["a"]|["b",">"]`, "spec.env[TOKEN].value|(hidden)|(hidden)", "spec.rate||1/s"}, got); diff != "" {
		t.Error(diff)
	}
	if newest.GetNumber() != 2 || newest.GetBy() != "a file" || newest.GetPercent() != 100 {
		t.Errorf("got %v", newest)
	}
}

func TestTenRevisionsAreKeptAndTheOneThatServesIsAmongThem(t *testing.T) {
	f := newFixture(t)
	for i := range 13 {
		f.define(fmt.Sprintf("command: [v%d], rollout: {steps: [{percent: 5}]}", i+1))
	}
	var got []int32
	for _, r := range f.list().GetRevisions() {
		got = append(got, r.GetNumber())
	}
	if diff := cmp.Diff([]int32{13, 12, 11, 10, 9, 8, 7, 6, 5, 1}, got); diff != "" {
		t.Error(diff)
	}
	if _, err := f.Rollback(t.Context(), "fn", 2, ""); problem.ReasonOf(err) != problem.NotFound {
		t.Errorf("a rollback to a revision that has gone: %v", err)
	}
}

func TestARollbackHoldsUntilTheOwnerChangesTheFunction(t *testing.T) {
	f := newFixture(t)
	good := f.define("command: [good], timeout: 9s")
	bad := f.define("command: [bad], timeout: 1s")
	f.submit(bad)
	if resp := testkit.Must(f.Rollback(t.Context(), "fn", 0, "ann")); resp.GetMoved() != 1 || !strings.Contains(resp.GetRelease().GetMessage(), "by ann") {
		t.Errorf("got %v", resp)
	}
	if p := f.define("command: [bad], timeout: 1s"); p.Runs != good.ID || p.Number != 1 || p.Limits.Timeout != 9*time.Second {
		t.Errorf("after the same file was read again, a job goes to %+v", p)
	}
	testkit.Check(t, f.Tick(t.Context()))
	f.serves(1, fnfleetv1.ReleaseRolledBack)

	// The bad spec comes back with other limits, and so its pool must run that again.
	f.submit(f.define("command: [bad], timeout: 2s"))
	f.serves(3, "")
	if p := testkit.Must(f.Store.Pool(t.Context(), bad.ID)); p.Runs != "" || p.Spec.Command[0] != "bad" {
		t.Errorf("the pool is %+v", p)
	}
	testkit.Must(f.Rollback(t.Context(), "fn", 0, ""))
	f.serves(1, fnfleetv1.ReleaseRolledBack) // not 2, which was rejected
	testkit.Must(f.Rollback(t.Context(), "fn", 3, ""))
	f.serves(3, "")
}

func TestNewJobsQueueBehindMovedOnesUntilThoseHaveStarted(t *testing.T) {
	f := newFixture(t)
	good := f.define("command: [good], cache: {ttl: 1h}")
	f.define("command: [bad], cache: {ttl: 1h}, rollout: {steps: [{percent: 50}]}")
	sides, waiting := map[string]string{}, []string{}
	for key := range strings.SplitSeq("abcdefghijklmnop", "") {
		p := f.next(key)
		sides[key], waiting = p.ID, append(waiting, f.submit(p))
	}
	if moved := testkit.Must(f.Rollback(t.Context(), "fn", 0, "")).GetMoved(); moved == 0 {
		t.Fatal("the canary had no key")
	}
	testkit.Check(t, f.Tick(t.Context()))
	for key, side := range sides {
		if p := f.next(key); p.ID != side || p.Spec.Command[0] != "good" || p.ID != good.ID && p.Limits.CacheTTL != 0 {
			t.Errorf("the jobs of %s wait in %s, and its next goes to %+v", key, side, p)
		}
	}

	for _, id := range waiting {
		testkit.Must(f.Store.Cancel(t.Context(), id, ""))
	}
	testkit.Check(t, f.Tick(t.Context()))
	for key := range sides {
		if p := f.next(key); p.ID != good.ID || p.Limits.CacheTTL == 0 {
			t.Errorf("with no job waiting, the next of %s goes to %+v", key, p)
		}
	}
}

func TestARevisionIsComparedWithTheOneThatServed(t *testing.T) {
	f := newFixture(t)
	f.define("command: [good]")
	f.define("command: [bad]")
	testkit.Must(f.Rollback(t.Context(), "fn", 0, ""))
	f.define("command: [bad], rate: 5/s")
	if got := f.list().GetRevisions()[0].GetChanges(); len(got) != 2 || got[0].GetField() != "spec.command" {
		t.Errorf("the changes are %v", got)
	}
}

func TestJobsOfAnotherProtocolStayOnTheirRevision(t *testing.T) {
	f := newFixture(t)
	f.define("command: [filter], protocol: stdio")
	server := f.define("command: [server], protocol: http, rollout: {steps: [{percent: 5}]}")
	f.serves(2, "")
	f.submit(server)
	if resp := testkit.Must(f.Rollback(t.Context(), "fn", 0, "")); resp.GetMoved() != 0 || resp.GetLeft() != 1 {
		t.Errorf("got %v", resp)
	}
	if p := testkit.Must(f.Store.Pool(t.Context(), server.ID)); p.Runs != "" {
		t.Errorf("the pool is %+v", p)
	}
}

func TestASchedulerCompletesARollbackWhoseDispatcherDied(t *testing.T) {
	f := newFixture(t)
	good, bad := f.define("command: [good]"), f.define("command: [bad]")
	f.submit(bad)
	testkit.Must(f.Resolver.Catalog.Change(t.Context(), testkit.Must(f.Function(t.Context(), "fn")), func(d *catalog.Draft) error {
		d.Revert(d.Find(1), fnfleetv1.ReleaseRolledBack, "")
		d.Move(bad)
		return nil
	}))
	testkit.Check(t, f.Tick(t.Context()))
	if p := testkit.Must(f.Store.Pool(t.Context(), bad.ID)); p.Runs != good.ID || p.Spec.Command[0] != "good" {
		t.Errorf("the pool is %+v", p)
	}
}

func TestKeysStayOnOneSideAndACanaryKeepsThoseItHas(t *testing.T) {
	f := newFixture(t)
	f.define("command: [old]")
	f.define("command: [new], rollout: {steps: [{percent: 20, for: 1h}, {percent: 60}]}")
	canaryKeys := func(least, most int) map[string]bool {
		keys := map[string]bool{}
		for i := range 1000 {
			key := fmt.Sprint("customer-", i)
			if side := f.next(key).Number; side != f.next(key).Number {
				t.Fatalf("the key %s is on both sides", key)
			} else if side == 2 {
				keys[key] = true
			}
		}
		if len(keys) < least || len(keys) > most {
			t.Errorf("the canary has %d of 1000 keys", len(keys))
		}
		return keys
	}
	first := canaryKeys(150, 250)
	testkit.Must(f.Resolver.Catalog.Change(t.Context(), testkit.Must(f.Function(t.Context(), "fn")), func(d *catalog.Draft) error {
		d.Rollout.Since, d.Rollout.Before = time.Now().Add(-time.Hour), &catalog.Counts{}
		return nil
	}))
	testkit.Check(t, f.Tick(t.Context()))
	second := canaryKeys(550, 650)
	for key := range first {
		if !second[key] {
			t.Errorf("the key %s went back to the old revision", key)
		}
	}
	testkit.Must(f.Promote(t.Context(), "fn", ""))
	canaryKeys(1000, 1000)
	if _, err := f.Promote(t.Context(), "fn", ""); problem.ReasonOf(err) != problem.FailedPrecondition {
		t.Errorf("a promotion with no rollout: %v", err)
	}
}

func TestStepsThatMakeNoSenseAreRefused(t *testing.T) {
	for steps, want := range map[string]string{
		"[]":                                     "spec.rollout.steps",
		"[{percent: 0}]":                         "steps[0].percent",
		"[{percent: 50, for: 1m}, {percent: 5}]": "steps[1].percent",
		"[{percent: 5}, {percent: 50}]":          "steps[0].for",
		"[{percent: 5, for: 1ms}]":               "steps[0].for",
	} {
		if _, err := definition.Parse(manifest("command: [a], rollout: {steps: " + steps + "}")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", steps, err)
		}
	}
}
