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
	"github.com/fnfleet/fnfleet/internal/job/pool"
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
	ErrBlocked  = fmt.Errorf("%w yet, as its function's other pools have them", ErrUnneeded)
	ErrPodKnown = errors.New("the pod is in the registry")
	ErrLapsed   = errors.New("the pod's reservation has lapsed")
)

// Reserve enters a pod in the registry as starting, if the need holds and the function is below its maximum. It gives
// [ErrBlocked] if only its other pools stand in the way. The caller must renew the reservation until the pod is ready or
// has failed.
func (s *Store) Reserve(ctx context.Context, p *pool.Pool, name string, need Need) error {
	claimant := NewToken()
	if need == Adopt || !sharesLimits(p.Spec.Function) || p.Spec.Builtin != "" {
		return s.reserve(ctx, p, name, claimant, need, false)
	}
	// Pools cannot change together. So each counts the others' pods after it has reserved, and gives up if they are too many:
	// of two that race, at least one sees the other. The first count only spares a reservation that would be given up.
	for _, onlyAsk := range []bool{true, false} {
		if err := s.reserve(ctx, p, name, claimant, need, onlyAsk); err != nil {
			return err
		}
		switch fits, isNewest, err := s.podFits(ctx, p, !onlyAsk); {
		case err != nil:
			return err // a reservation lapses by itself
		case !fits && need == Warm && onlyAsk:
			return ErrUnneeded // a pod that would only idle is not taken from a pool with work
		case !fits:
			r, err := s.run(ctx, call{script: "block", pool: p.ID, args: []any{name, claimant, blockedPause.Microseconds(), wantTTL.Milliseconds(), isNewest}})
			if r.has("yields") {
				return ErrUnneeded
			}
			return cmp.Or(err, ErrBlocked)
		}
	}
	return nil
}

func (s *Store) reserve(ctx context.Context, p *pool.Pool, name, claimant string, need Need, onlyAsk bool) error {
	c := call{script: "reserve", pool: p.ID, args: []any{name, claimant, string(need), p.Revision, s.cfg.LeaseTTL.Microseconds(), onlyAsk, p.Runs}}
	for range openRounds {
		r, err := s.run(ctx, c)
		if err != nil {
			return err
		}
		switch r["verdict"] {
		case "reserved", "needed":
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

// RenewReservation extends a reservation, or returns [ErrLapsed].
func (s *Store) RenewReservation(ctx context.Context, poolID, name string) error {
	return lapsed(s.run(ctx, call{script: "renew_reservation", pool: poolID, args: []any{name, s.cfg.LeaseTTL.Microseconds()}}))
}

// Ready puts a reserved pod to work, or returns [ErrLapsed].
func (s *Store) Ready(ctx context.Context, poolID string, pod Endpoint) error {
	return lapsed(s.run(ctx, call{script: "ready", pool: poolID, args: []any{pod.Name, pod.Address, pod.Secret, pod.Attachable}}))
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
			name, cause.GetReason(), strings.ToValidUTF8(cause.GetMessage(), "\uFFFD"), cause.GetTimedOut(), kind,
			firstStartPause.Microseconds(), longestStartPause.Microseconds(), stepSize,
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

// Superseded describes the function of a pool that takes no new jobs. Revision is 0 if that has been deleted.
type Superseded struct {
	Function string
	Revision int64
	Limits   pool.Limits
}

// Collect deletes a pool's expired results, and drains pods that are surplus or have idled too long. by is nil for a pool
// that takes new jobs. Any other keeps no idle pod, and follows the retries and the limits on starts that its function has now.
func (s *Store) Collect(ctx context.Context, poolID string, by *Superseded) (Collected, error) {
	args := []any{false, stepSize, 0, "", ""}
	if by != nil {
		common := (&pool.Pool{ID: poolID, Spec: pool.Spec{Function: by.Function}}).CommonID()
		args = []any{true, stepSize, by.Revision, encodeRetry(by.Limits.Retry), encodeStarts(by.Limits.Starts, common)}
	}
	for {
		r, err := s.run(ctx, call{script: "collect", pool: poolID, args: args})
		if err != nil || !r.has("more") {
			return Collected{Drained: r.words("drained"), Revision: r.int("revision")}, err
		}
	}
}

// Transfer moves a ready pod of a generic pool into the place of a reservation, which then has the pod's name. It
// gives [ErrNotFound] if there is no such pod.
//
// The two pools cannot change together, so the pod is reserved in one or both at every moment. If the caller dies
// between the steps, a reservation lapses and the pod is deleted.
func (s *Store) Transfer(ctx context.Context, genericID, poolID, reserved string) (Endpoint, error) {
	claimant, ttl := NewToken(), s.cfg.LeaseTTL.Microseconds()
	r, err := s.run(ctx, call{script: "claim", pool: genericID, args: []any{claimant, ttl}})
	if err != nil {
		return Endpoint{}, err
	}
	if !r.has("name") {
		return Endpoint{}, ErrNotFound
	}
	pod := Endpoint{Name: r["name"], Address: r["address"], Secret: r["secret"], Attachable: r["attachable"] == "1"}
	if err := lapsed(s.run(ctx, call{script: "rename", pool: poolID, args: []any{reserved, pod.Name, ttl}})); err != nil {
		return Endpoint{}, err
	}
	_, err = s.run(ctx, call{script: "yield", pool: genericID, args: []any{pod.Name, claimant}})
	return pod, err
}

// PoolsWithoutPods returns those of the pools that have no pod. Each is named by its id or its [pool.Pool.Ref].
func (s *Store) PoolsWithoutPods(ctx context.Context, poolIDs []string) (podless []string, err error) {
	pipe := s.rdb.Pipeline()
	found := make([]*redis.IntCmd, len(poolIDs))
	for i, id := range poolIDs {
		found[i] = pipe.Exists(ctx, s.poolKey(poolOf(id), "pods"))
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

// maxLeases bounds those of a pool that [Store.AddLeases] reads.
const maxLeases = 1000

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
