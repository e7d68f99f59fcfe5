package catalog_test

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestPoolIDHashesOnlyWhatRuns(t *testing.T) {
	c := catalog.New(testkit.Redis(t), fleet)
	for name, tc := range map[string]struct {
		spec string
		same bool
	}{
		"job limits":      {"command: [cat, a], timeout: 5s, maxAttempts: 1, maxQueued: 1", true},
		"pod limits":      {"command: [cat, a], pods: {min: 1, max: 9, concurrency: 9, idleTimeout: 1s, maxCalls: 9}", true},
		"match rules":     {"command: [cat, a], matches: [{image: example.com/fn}]", true},
		"the program":     {"command: [tac, a]", false},
		"how words split": {"command: [cat a]", false},
		"the environment": {"command: [cat, a], env: [{name: A}]", false},
		"the folder":      {"command: [cat, a], workingDir: /srv", false},
		"the protocol":    {"command: [cat, a], protocol: stdio, startAhead: true", false},
		"starting ahead":  {"command: [cat, a], startAhead: false", false},
	} {
		t.Run(name, func(t *testing.T) {
			before := put(t, c, function("fn", "command: [cat, a]")).Pool
			after := put(t, c, function("fn", tc.spec)).Pool
			if same := after.ID == before.ID; same != tc.same {
				t.Errorf("the id went from %s to %s; want the same: %t", before.ID, after.ID, tc.same)
			}
			if after.Revision <= before.Revision {
				t.Errorf("the revision went from %d to %d", before.Revision, after.Revision)
			}
			if current := testkit.Must(c.Refresh(t.Context())).ByPool(before.ID) != nil; current != tc.same {
				t.Errorf("the first pool is current: %t, want %t", current, tc.same)
			}
		})
	}
}

// A release that changes this id replaces every pool, with its warm pods, in every fleet.
func TestGoldenPool(t *testing.T) {
	got := put(t, catalog.New(testkit.Redis(t), fleet), function("shout", `protocol: stdio, command: [tr, a-z, A-Z], env: [{name: LANG, value: C}],
		workingDir: /srv, startAhead: true, timeout: 1s, maxAttempts: 2, maxQueued: 3, pods: {min: 4, max: 5, concurrency: 6, idleTimeout: 7s, maxCalls: 8}`)).Pool
	want := &pool.Pool{
		ID:       "4f3a59866d3f71f8",
		Spec:     pool.Spec{Function: "shout", Protocol: "stdio", Command: []string{"tr", "a-z", "A-Z"}, Env: []string{"LANG=C"}, WorkingDir: "/srv", StartAhead: true},
		Limits:   pool.Limits{Timeout: time.Second, MaxAttempts: 2, MaxQueued: 3, MinPods: 4, MaxPods: 5, Concurrency: 6, IdleTimeout: 7 * time.Second, MaxCalls: 8},
		Revision: got.Revision,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("pool (-want +got):\n%s", diff)
	}
}
