package store

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// maxLeases bounds those of a pool that [Store.AddLeases] reads.
const maxLeases = 1000

// Status is a pool's load and pods.
type Status struct {
	Queued, Running int64
	// Backlog is the queued jobs that are due, and BacklogAge how long the first in line has been.
	Backlog    int64
	BacklogAge time.Duration
	// StartError is why the last pod did not start, while none is ready.
	StartError *fnfleetv1.Error
	// Unanswered means that the last call to end was one that a server did not answer within its timeout.
	Unanswered bool
	// Pods are in order of name.
	Pods []*fnfleetv1.Pod
}

// Unresponsive explains [Status.Unanswered], and is nil without it.
func (s Status) Unresponsive() *fnfleetv1.Error {
	if !s.Unanswered {
		return nil
	}
	return &fnfleetv1.Error{Reason: fnfleetv1.ReasonTimeout, Message: "its last call got no answer in time; have it answer every request, or raise spec.timeout"}
}

// ReadyPods counts the pods that take calls.
func (s Status) ReadyPods() (n int32) {
	for _, pod := range s.Pods {
		if pod.GetState() == fnfleetv1.PodState_POD_STATE_READY {
			n++
		}
	}
	return n
}

// Statuses returns the status of each pool, in order.
func (s *Store) Statuses(ctx context.Context, pools []PoolEntry) ([]Status, error) {
	calls := make([]call, len(pools))
	for i, p := range pools {
		calls[i] = call{script: "status", pool: p.ID}
	}
	records, err := s.runAll(ctx, calls)
	if err != nil {
		return nil, err
	}
	statuses := make([]Status, len(pools))
	for i, p := range pools {
		r := records[i]
		statuses[i] = Status{
			Queued: r.int("queued"), Running: r.int("running"), Backlog: r.int("backlog"), BacklogAge: r.duration("waited"),
			StartError: r.cause(), Unanswered: r.has("unanswered"),
		}
		if statuses[i].Pods, err = decodePods(p, r["pods"]); err != nil {
			return nil, err
		}
	}
	return statuses, nil
}

// PoolsWithoutPods returns those of the pools that have no pod.
func (s *Store) PoolsWithoutPods(ctx context.Context, poolIDs []string) (podless []string, err error) {
	pipe := s.rdb.Pipeline()
	found := make([]*redis.IntCmd, len(poolIDs))
	for i, id := range poolIDs {
		found[i] = pipe.Exists(ctx, s.poolKey(id, "pods"))
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, fmt.Errorf("count pods in Redis: %w", err)
	}
	for i, id := range poolIDs {
		if found[i].Val() == 0 {
			podless = append(podless, id)
		}
	}
	return podless, nil
}

// Pods returns the pods of a function, or with "" of all, in order of function.
func (s *Store) Pods(ctx context.Context, function string) ([]*fnfleetv1.Pod, error) {
	pools, err := s.ActivePools(ctx)
	if err != nil {
		return nil, err
	}
	statuses, err := s.Statuses(ctx, selectPools(pools, function))
	var pods []*fnfleetv1.Pod
	for _, status := range statuses {
		pods = append(pods, status.Pods...)
	}
	return pods, err
}

func decodePods(owner PoolEntry, encoded string) ([]*fnfleetv1.Pod, error) {
	var records [][]string
	if err := json.Unmarshal([]byte(encoded), &records); err != nil {
		return nil, fmt.Errorf("pods of pool %s: %w", owner.ID, err)
	}
	var pods []*fnfleetv1.Pod
	for _, flat := range records {
		r := newRecord(flat)
		if err := checkFormat(r.int("v")); err != nil {
			return nil, err
		}
		pod := &fnfleetv1.Pod{
			Name:      r["name"],
			Function:  owner.Function,
			Pool:      owner.ID,
			State:     fnfleetv1.ParsePodState(r["state"]),
			Address:   r["address"],
			Leases:    r.int32("load"),
			Calls:     r.int("calls"),
			CreatedAt: r.timestamp("created"),
		}
		if pod.GetState() == fnfleetv1.PodState_POD_STATE_READY && pod.GetLeases() == 0 {
			pod.IdleSince = r.timestamp("released")
		}
		pods = append(pods, pod)
	}
	slices.SortFunc(pods, func(a, b *fnfleetv1.Pod) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return pods, nil
}

// AddLeases says who holds the slots of pods.
func (s *Store) AddLeases(ctx context.Context, pods []*fnfleetv1.Pod) error {
	var calls []call
	byName, asked := map[string]*fnfleetv1.Pod{}, map[string]bool{}
	for _, pod := range pods {
		if byName[pod.GetPool()+pod.GetName()] = pod; pod.GetLeases() > 0 && !asked[pod.GetPool()] {
			calls, asked[pod.GetPool()] = append(calls, call{script: "leases", pool: pod.GetPool(), args: []any{maxLeases}}), true
		}
	}
	answers, err := s.runAll(ctx, calls)
	for i, answer := range answers {
		var leases []record
		if err := json.Unmarshal([]byte(answer["leases"]), &leases); err != nil {
			return fmt.Errorf("leases of pool %s: %w", calls[i].pool, err)
		}
		slices.SortFunc(leases, func(a, b record) int { return cmp.Compare(a.int("started"), b.int("started")) })
		for _, r := range leases {
			if pod := byName[calls[i].pool+r["pod"]]; pod != nil {
				pod.Held = append(pod.Held, &fnfleetv1.Lease{Job: r["job"], Worker: r["worker"], Since: r.timestamp("started")})
			}
		}
	}
	return err
}

// Backlog is the due jobs of a pool.
type Backlog struct {
	PoolEntry
	Jobs int64
	// Paused is the pool's own copy of its function's pause.
	Paused bool
}

// Backlogs returns that of each pool, in order. It runs no script, and so suits a poll.
func (s *Store) Backlogs(ctx context.Context, pools []PoolEntry) ([]Backlog, error) {
	pipe := s.rdb.Pipeline()
	counts, paused := make([]*redis.IntCmd, len(pools)), make([]*redis.BoolCmd, len(pools))
	for i, e := range pools {
		counts[i], paused[i] = pipe.ZCard(ctx, s.poolKey(e.ID, "jobs:queued")), pipe.HExists(ctx, s.poolKey(e.ID, "pool"), "paused")
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, fmt.Errorf("count jobs in Redis: %w", err)
	}
	backlogs := make([]Backlog, len(pools))
	for i, e := range pools {
		backlogs[i] = Backlog{PoolEntry: e, Jobs: counts[i].Val(), Paused: paused[i].Val()}
	}
	return backlogs, nil
}

// Backlogged returns the ids of the pools that have due jobs, paused or not: their deadlines need a worker too.
func (s *Store) Backlogged(ctx context.Context) (ids []string, err error) {
	awake, err := s.ActivePools(ctx)
	if err != nil {
		return nil, err
	}
	backlogs, err := s.Backlogs(ctx, awake)
	for _, b := range backlogs {
		if b.Jobs > 0 {
			ids = append(ids, b.ID)
		}
	}
	return ids, err
}
