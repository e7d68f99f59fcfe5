package store

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"pgregory.net/rapid"

	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func (m *model) members(name string) []string {
	return m.rdb.ZRange(m.ctx, m.poolKey(m.pool.ID, name), 0, -1).Val()
}

func (m *model) hash(name string) record {
	return m.rdb.HGetAll(m.ctx, m.poolKey(m.pool.ID, name)).Val()
}

func (m *model) record(id string) record { return m.rdb.HGetAll(m.ctx, m.recordKey(id)).Val() }

func (m *model) list(name string) []string { return m.rdb.LRange(m.ctx, m.asynqKey(name), 0, -1).Val() }

// grouped returns the tasks of asynq's groups.
func (m *model) grouped() (tasks []string) {
	for _, group := range m.rdb.SMembers(m.ctx, m.asynqKey("groups")).Val() {
		tasks = append(tasks, m.rdb.ZRange(m.ctx, m.asynqKey("g:"+group), 0, -1).Val()...)
	}
	return tasks
}

// pending returns the ids of the jobs that are due.
func (m *model) pending() (ids []string) {
	for _, task := range append(m.list("pending"), m.grouped()...) {
		ids = append(ids, m.pool.ID+"-"+task)
	}
	return ids
}

func (m *model) hasLeader(id string) bool {
	return slices.ContainsFunc(m.ids, func(leader string) bool {
		followers := m.rdb.LRange(m.ctx, m.poolKey(m.pool.ID, "after:"+taskOf(leader)), 0, -1).Val()
		return slices.Contains(followers, taskOf(id)) && !m.record(leader).has("finished")
	})
}

// check reads Redis directly, so that a fault in a script cannot hide itself.
func (m *model) check(t *rapid.T) {
	timers := m.members("due")
	byState, byKind, bytes := map[string][]string{}, map[string][]string{}, map[bool]int64{}
	for _, id := range m.ids {
		job, r, task := m.jobs[id], m.record(id), taskOf(id)
		state, kind := r["state"], cmp.Or(r["outcome"], map[bool]string{false: "open", true: "sync"}[r.has("sync")])
		byState[state], byKind[kind] = append(byState[state], task), append(byKind[kind], task)
		bytes[kind == "failed"] += r.int("size") + r.int("extra") + recordBytes
		for _, entry := range m.members("log:" + task) {
			bytes[kind == "failed"] += int64(len(entry)) + 96 // LOG_ENTRY_BYTES
		}

		if job.outcome == nil && r.has("finished") {
			job.outcome = r
		}
		// Whoever adopts the call of a job that has ended notes that in its record.
		for _, lease := range []string{"token", "call", "worker", "detached"} {
			delete(r, lease)
		}
		switch {
		case len(r) == 0:
			t.Fatalf("job %s is lost", id)
		case job.outcome != nil && !maps.Equal(job.outcome, map[string]string(r)):
			t.Fatalf("the outcome of job %s changed from %v to %v", id, job.outcome, r)
		case (job.outcome == nil) != slices.Contains(timers, "j"+task):
			t.Fatalf("job %s is %s, and timers are %v", id, state, timers)
		case state == "scheduled" && !r.has("notBefore") && !r.has("nextAttempt") && !m.hasLeader(id):
			t.Fatalf("job %s follows no job", id)
		case (state == "active") != (job.current != nil):
			t.Fatalf("job %s is %s, and its current attempt is %v", id, state, job.current)
		case r.int32("attempts") != job.spent || job.spent-job.base > m.pool.Limits.MaxAttempts || r.int32("retries") != job.retries:
			t.Fatalf("job %s has %s attempts and %s retries, want %d and %d", id, r["attempts"], r["retries"], job.spent, job.retries)
		}
	}

	for _, kind := range []string{"open", "sync", "succeeded", "failed", "cancelled"} {
		sameSet(t, "the index of "+kind+" jobs", m.members("index:"+kind), byKind[kind])
	}
	for _, state := range []string{"scheduled", "completed", "archived"} {
		sameSet(t, state+" tasks", m.rdb.ZRange(m.ctx, m.asynqKey(state), 0, -1).Val(), byState[state])
	}
	sameSet(t, "active tasks", m.list("active"), byState["active"])
	if !m.tampered {
		sameSet(t, "pending tasks", m.list("pending"), byState["pending"])
		sameSet(t, "aggregating tasks", m.grouped(), byState["aggregating"])
		var waiting int
		if scanNumbers(m.hash("state")["usage"], &waiting); waiting != len(m.pending())+len(byState["scheduled"]) {
			t.Fatalf("the pool counts %d waiting jobs, and has %v", waiting, byState)
		}
		m.checkBacklog(t)
	}
	if s := m.status(); s.Bytes != bytes[false] || s.FailedBytes != bytes[true] {
		t.Fatalf("the pool counts %d bytes and %d of failures, and holds %v", s.Bytes, s.FailedBytes, bytes)
	}
	if len(timers) > 0 && len(testkit.Must(m.PoolsInUse(m.ctx))) == 0 || len(m.pending()) > 0 && len(testkit.Must(m.ActivePools(m.ctx))) == 0 {
		t.Fatal("the pool is inactive with work to do")
	}
	m.checkPods(t, timers)
}

// checkBacklog requires that due jobs are all counted, and that they ask for a pod just when one of them may start.
func (m *model) checkBacklog(t *rapid.T) {
	due, s := m.pending(), m.status()
	if s.Backlog+s.Limited != int64(len(due)) || m.pool.Limits.Starts == (pool.Starts{}) && s.Limited > 0 {
		t.Fatalf("the pool counts a backlog of %d and %d limited jobs, and %d are due", s.Backlog, s.Limited, len(due))
	}
	if s.Backlog == 0 && slices.ContainsFunc(due, func(id string) bool { return !m.isLimited(m.jobs[id].key) }) {
		t.Fatal("a job may start, and the pool has no backlog")
	}
}

func (m *model) checkPods(t *rapid.T, timers []string) {
	sameSet(t, "leases", slices.Collect(maps.Keys(m.hash("holders"))), slices.Collect(maps.Keys(m.leases)))
	load := map[string]int{}
	var leased []string
	for _, a := range m.attempts {
		if _, holds := m.leases[a.Token]; holds {
			load[a.Pod.Name]++
			leased = append(leased, a.TaskID())
		}
	}
	sameSet(t, "leases that can lapse", m.rdb.ZRange(m.ctx, m.asynqKey("lease"), 0, -1).Val(), leased)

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
