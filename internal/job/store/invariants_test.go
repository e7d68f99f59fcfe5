package store

import (
	"maps"
	"slices"
	"strconv"

	"pgregory.net/rapid"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func (m *model) members(name string) []string {
	return m.rdb.ZRange(m.ctx, m.poolKey(m.pool.ID, name), 0, -1).Val()
}

func (m *model) hash(name string) record {
	return m.rdb.HGetAll(m.ctx, m.poolKey(m.pool.ID, name)).Val()
}

func (m *model) hasLeader(id string) bool {
	return slices.ContainsFunc(m.ids, func(leader string) bool {
		return slices.Contains(m.rdb.LRange(m.ctx, m.poolKey(m.pool.ID, "after:"+leader), 0, -1).Val(), id) && !m.hash("job:"+leader).has("finished")
	})
}

// check reads Redis directly, so that a fault in a script cannot hide itself.
func (m *model) check(t *rapid.T) {
	timers := m.members("timers")
	byState, tasks := map[string][]string{}, map[string][]string{}
	var bytes int64
	for _, id := range m.ids {
		job, r := m.jobs[id], m.hash("job:"+id)
		state := r["state"]
		byState[state] = append(byState[state], id)
		tasks[state] = append(tasks[state], id+"."+r["generation"])
		bytes += r.int("size")

		if job.outcome == nil && r.has("finished") {
			job.outcome = r
		}
		switch {
		case len(r) == 0:
			t.Fatalf("job %s is lost", id)
		case job.outcome != nil && !maps.Equal(job.outcome, map[string]string(r)):
			t.Fatalf("the outcome of job %s changed from %v to %v", id, job.outcome, r)
		case (job.outcome == nil) != slices.Contains(timers, "j"+id):
			t.Fatalf("job %s is %s, and timers are %v", id, state, timers)
		case state == scheduled && r["generation"] == "0" && !r.has("notBefore") && !r.has("flight") && !m.hasLeader(id):
			t.Fatalf("job %s follows no job", id)
		case (state == "running") != (job.current != nil):
			t.Fatalf("job %s is %s, and its current attempt is %v", id, state, job.current)
		case r.int32("attempts") != job.spent || job.spent > m.pool.Limits.MaxAttempts:
			t.Fatalf("job %s has %s attempts, want %d", id, r["attempts"], job.spent)
		}
	}

	for _, state := range []string{scheduled, "queued", "running", "succeeded", "failed", "cancelled"} {
		sameSet(t, "the index of "+state+" jobs", m.members("jobs:"+state), byState[state])
	}
	sameSet(t, "active tasks", m.rdb.LRange(m.ctx, m.asynqKey("active"), 0, -1).Val(), tasks["running"])
	if !m.tampered {
		sameSet(t, "pending tasks", m.rdb.LRange(m.ctx, m.asynqKey("pending"), 0, -1).Val(), tasks["queued"])
	}
	if got := m.hash("pool").int("bytes"); got != bytes {
		t.Fatalf("the pool counts %d bytes and holds %d", got, bytes)
	}
	if len(timers) > 0 && len(testkit.Must(m.ActivePools(m.ctx))) == 0 {
		t.Fatal("the pool is inactive with work to do")
	}
	m.checkPods(t, timers)
}

func (m *model) checkPods(t *rapid.T, timers []string) {
	sameSet(t, "leases", slices.Collect(maps.Keys(m.hash("leases"))), slices.Collect(maps.Keys(m.leases)))
	load := map[string]int{}
	for token := range m.leases {
		load[m.pod[token]]++
		if !slices.Contains(timers, "l"+token) {
			t.Fatalf("lease %s can never lapse", token)
		}
	}

	var ready []string
	for _, name := range m.rdb.SMembers(m.ctx, m.poolKey(m.pool.ID, "pods")).Val() {
		pod := m.hash("pod:" + name)
		if pod["load"] != strconv.Itoa(load[name]) {
			t.Fatalf("pod %s counts %s leases and has %d", name, pod["load"], load[name])
		}
		if (pod["state"] == "starting") != slices.Contains(timers, "p"+name) {
			t.Fatalf("pod %s is %s, and timers are %v", name, pod["state"], timers)
		}
		if pod["state"] == "ready" {
			ready = append(ready, name)
		}
		delete(load, name)
	}
	if len(load) > 0 {
		t.Fatalf("leased pods were removed: %v", load)
	}
	sameSet(t, "ready pods", m.members("ready"), ready)
}

func sameSet(t *rapid.T, what string, got, want []string) {
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
