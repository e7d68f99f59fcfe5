package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/pool"
)

// After a failed start a pool waits this long, doubling each time, before the next.
const (
	firstStartPause   = 250 * time.Millisecond
	longestStartPause = 10 * time.Second
)

// Need is the ground for reserving a pod.
type Need string

const (
	// Demand holds while due jobs exceed the slots that are free or starting.
	Demand Need = "demand"
	// Warm holds while the pool is below its minimum.
	Warm Need = "warm"
	// First holds while the pool has no pod.
	First Need = "first"
	// Adopt always holds: the pod exists already.
	Adopt Need = "adopt"
)

// Refusals of the registry.
var (
	ErrUnneeded = errors.New("the pool needs no further pod")
	ErrPodKnown = errors.New("the pod is in the registry")
	ErrLapsed   = errors.New("the pod's reservation has lapsed")
)

// Reserve enters a pod in the registry as starting, if the need holds and the pool is below its
// maximum. The caller must [Store.Hold] the reservation until the pod is ready or has failed.
func (s *Store) Reserve(ctx context.Context, p *pool.Pool, name string, need Need) error {
	c := call{script: "reserve", pool: p.ID, args: []any{name, NewToken(), string(need), p.Revision, s.cfg.LeaseTTL.Microseconds()}}
	for range openRounds {
		r, err := s.run(ctx, c)
		if err != nil {
			return err
		}
		switch r["verdict"] {
		case "reserved":
			return nil
		case "known":
			return ErrPodKnown
		case "unneeded":
			return ErrUnneeded
		}
		if err := s.Open(ctx, p); err != nil {
			return err
		}
	}
	return errClosed
}

// Hold extends a reservation, or returns [ErrLapsed].
func (s *Store) Hold(ctx context.Context, poolID, name string) error {
	return lapsed(s.run(ctx, call{script: "hold", pool: poolID, args: []any{name, s.cfg.LeaseTTL.Microseconds()}}))
}

// Ready puts a reserved pod to work, or returns [ErrLapsed].
func (s *Store) Ready(ctx context.Context, poolID string, pod Endpoint) error {
	return lapsed(s.run(ctx, call{script: "ready", pool: poolID, args: []any{pod.Name, pod.Address, pod.Secret}}))
}

func lapsed(r record, err error) error {
	if err == nil && !r.has("ok") {
		return ErrLapsed
	}
	return err
}

// FailStart drains a reserved pod that did not start, and backs the pool off. If no pod is ready,
// synchronous jobs fail with the cause, and so do all due jobs if it is permanent.
func (s *Store) FailStart(ctx context.Context, poolID, name string, cause *fnfleetv1.Error, permanent bool) error {
	if permanent {
		return s.failStart(ctx, poolID, name, cause, "permanent")
	}
	return s.failStart(ctx, poolID, name, cause, "passing")
}

// Stall is [Store.FailStart] for a pod that may yet start, and so keeps its reservation.
func (s *Store) Stall(ctx context.Context, poolID, name string, cause *fnfleetv1.Error) error {
	return s.failStart(ctx, poolID, name, cause, "stall")
}

func (s *Store) failStart(ctx context.Context, poolID, name string, cause *fnfleetv1.Error, kind string) error {
	for {
		r, err := s.run(ctx, call{script: "fail_start", pool: poolID, args: []any{
			name, cause.GetReason(), strings.ToValidUTF8(cause.GetMessage(), "\uFFFD"), kind,
			firstStartPause.Microseconds(), longestStartPause.Microseconds(), batchSize,
		}})
		if err != nil || !r.has("more") {
			return err
		}
	}
}

// Evict takes a pod out of service, and reports whether it can be deleted now. If not, the end of its
// last lease says so.
func (s *Store) Evict(ctx context.Context, poolID, name string) (drained bool, err error) {
	r, err := s.run(ctx, call{script: "evict", pool: poolID, args: []any{name}})
	return r.has("drained"), err
}

// Remove forgets a drained pod that has been deleted.
func (s *Store) Remove(ctx context.Context, poolID, name string) error {
	_, err := s.run(ctx, call{script: "remove", pool: poolID, args: []any{name}})
	return err
}

// Collected is the answer of [Store.Collect].
type Collected struct {
	// Drained names the pods to delete.
	Drained []string
	// Revision is that of the limits that were applied.
	Revision int64
}

// Collect deletes a pool's expired results, and drains pods that are surplus or have idled too long.
// A superseded pool keeps no idle pod.
func (s *Store) Collect(ctx context.Context, poolID string, superseded bool) (Collected, error) {
	for {
		r, err := s.run(ctx, call{script: "collect", pool: poolID, args: []any{superseded, batchSize}})
		if err != nil || !r.has("more") {
			return Collected{Drained: r.words("drained"), Revision: r.int("revision")}, err
		}
	}
}

// Status is a pool's load and pods.
type Status struct {
	Queued, Running int64
	// StartError is why the last pod did not start, while none is ready.
	StartError *fnfleetv1.Error
	// Unanswered means that the last call to end did so by its timeout, and cost a server its pod.
	Unanswered bool
	// Pods are in order of name.
	Pods []*fnfleetv1.Pod
}

// Unresponsive explains [Status.Unanswered], and is nil without it.
func (s Status) Unresponsive() *fnfleetv1.Error {
	if !s.Unanswered {
		return nil
	}
	return &fnfleetv1.Error{Reason: fnfleetv1.ReasonTimeout, Message: "its last call got no answer in time, so that pod was replaced; have it answer every request, or raise spec.timeout"}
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
func (s *Store) Statuses(ctx context.Context, pools []Entry) ([]Status, error) {
	calls := make([]call, len(pools))
	for i, p := range pools {
		calls[i] = call{script: "status", pool: p.ID}
	}
	records, err := s.runAll(ctx, calls)
	if err != nil {
		return nil, err
	}
	statuses := make([]Status, len(pools))
	for i, r := range records {
		statuses[i] = Status{Queued: r.int("queued"), Running: r.int("running"), StartError: r.cause(), Unanswered: r.has("unanswered")}
		if statuses[i].Pods, err = decodePods(pools[i], r["pods"]); err != nil {
			return nil, err
		}
	}
	return statuses, nil
}

// Podless returns those of the pools that have no pod.
func (s *Store) Podless(ctx context.Context, poolIDs []string) (podless []string, err error) {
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
	pools, err := s.Awake(ctx)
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

func decodePods(owner Entry, encoded string) ([]*fnfleetv1.Pod, error) {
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
