package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/job/pool"
)

// A function's limits hold across its pools, of which it has several while jobs of earlier revisions remain. A script
// works on one pool, so this file reads them all and tells each of the others. Only limits.lua counts in keys that they share.

const (
	// blockedPause is how soon a pool that was refused a pod asks again, and wantTTL how long the others count its need.
	blockedPause, wantTTL = 200 * time.Millisecond, 3 * time.Second
	// podSlice is how long a pool has a pod at least, where its function has more pools with work than it may have pods.
	podSlice = 5 * time.Second
)

// Retention says how long ended jobs are kept, and in how much space.
type Retention struct {
	// Succeeded is also for cancelled jobs.
	Succeeded, Failed time.Duration
	// FailedAtLeast is the age from which failures yield, oldest first, when they fill their budget.
	FailedAtLeast time.Duration
	// MaxBytes bounds what a function's unfinished jobs and results take. Failures have a quarter of that besides.
	MaxBytes int64
}

func (r Retention) encode() string {
	return micros(r.Succeeded) + " " + micros(r.Failed) + " " + micros(r.FailedAtLeast) + " " + strconv.FormatInt(r.MaxBytes, 10)
}

// Retain applies retention settings to pools, as a submission does. A shorter time also applies to what they have stored.
func (s *Store) Retain(ctx context.Context, pools []PoolEntry, retention Retention) error {
	records, err := s.runOnPools(ctx, pools, "retain", retention.encode())
	for i, r := range records {
		if r.has("reopen") {
			err = errors.Join(err, s.reopen(ctx, pools[i].ID))
		}
	}
	return err
}

func encodeRetry(r pool.Retry) string {
	if r == (pool.Retry{}) {
		return ""
	}
	return fmt.Sprint(r.Max, r.Backoff.Microseconds(), r.MaxBackoff.Microseconds())
}

// encodeStarts rounds intervals up, so that no rate is exceeded.
func encodeStarts(s pool.Starts, commonID string) string {
	if s == (pool.Starts{}) {
		return ""
	}
	roundUp := func(d time.Duration) int64 { return (d + time.Microsecond - 1).Microseconds() }
	return fmt.Sprintf("%d %d %d %d %s", roundUp(s.Interval), roundUp(s.KeyInterval), s.KeyConcurrency, s.KeyMaxQueued, commonID)
}

// sharesLimits is false for the names under which the fleet keeps unrelated pools of its own.
func sharesLimits(function string) bool { return !pool.IsGeneric(function) && !pool.IsBuild(function) }

// sibling is what one of a function's pools holds.
type sibling struct {
	id                      string
	revision, maxPods, pods int64
	active, superseded      bool
	// cannotStart means that it has no ready pod, and its last start has failed.
	cannotStart bool
	// wantsSince is when it was first refused a pod that it still needs, or math.MaxInt64.
	wantsSince                                     int64
	waiting, queuedBytes, resultBytes, failedBytes int64
}

// siblings returns the pools of each function that has more than one, from the oldest revision to the newest.
func (s *Store) siblings(ctx context.Context, functions ...string) (all [][]sibling, err error) {
	pipe := s.rdb.Pipeline()
	members := make([]*redis.StringSliceCmd, len(functions))
	for i, function := range functions {
		members[i] = pipe.SMembers(ctx, s.indexKeys(function)[siblingsKey])
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, fmt.Errorf("list a function's pools in Redis: %w", err)
	}
	for _, ids := range members {
		if len(ids.Val()) > 1 {
			pools, err := s.readSiblings(ctx, ids.Val())
			if err != nil {
				return nil, err
			}
			all = append(all, pools)
		}
	}
	return all, nil
}

func (s *Store) readSiblings(ctx context.Context, ids []string) ([]sibling, error) {
	pipe := s.rdb.Pipeline()
	states, pods, wants := make([]*redis.SliceCmd, len(ids)), make([]*redis.IntCmd, len(ids)), make([]*redis.SliceCmd, len(ids))
	ready := make([]*redis.IntCmd, len(ids))
	for i, id := range ids {
		states[i], ready[i] = pipe.HMGet(ctx, s.poolKey(id, "state"), "limits", "usage", "flags", "startReason"), pipe.ZCard(ctx, s.poolKey(id, "ready"))
		pods[i], wants[i] = pipe.SCard(ctx, s.poolKey(id, "pods")), pipe.MGet(ctx, s.poolKey(id, "wantsPod"))
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, fmt.Errorf("read a function's pools in Redis: %w", err)
	}
	pools := make([]sibling, len(ids))
	for i, id := range ids {
		p := sibling{id: id, pods: pods[i].Val(), wantsSince: math.MaxInt64}
		var skip, joined, left int64
		scanNumbers(states[i].Val()[0], &p.maxPods, &skip, &skip, &skip, &skip, &p.revision, &joined, &left)
		scanNumbers(states[i].Val()[1], &p.waiting, &p.queuedBytes, &p.resultBytes, &p.failedBytes)
		scanNumbers(wants[i].Val()[0], &p.wantsSince)
		flags, _ := states[i].Val()[2].(string)
		var known struct{ Superseded bool }
		_ = json.Unmarshal([]byte(flags), &known) // a pool with no flags has no such field
		p.active, p.superseded, p.cannotStart = joined > left, known.Superseded, states[i].Val()[3] != nil && ready[i].Val() == 0
		pools[i] = p
	}
	slices.SortFunc(pools, func(a, b sibling) int { return cmp.Or(cmp.Compare(a.revision, b.revision), cmp.Compare(a.id, b.id)) })
	return pools, nil
}

// olderThan returns the ids of the pools whose jobs go before p's own of the same key and priority. One that cannot start must not
// hold up its fix.
func olderThan(p sibling, pools []sibling) []string {
	ids := []string{}
	for _, other := range pools {
		isOlder := other.revision < p.revision || other.revision == p.revision && other.superseded && !p.superseded
		if isOlder && other.active && !other.cannotStart && pool.ShareASlot(p.id, other.id) {
			ids = append(ids, other.id)
		}
	}
	return ids
}

// scanNumbers reads a packed field. An absent one leaves the numbers as they are.
func scanNumbers(field any, numbers ...any) {
	if text, ok := field.(string); ok {
		_, _ = fmt.Sscan(text, numbers...) // a script wrote it
	}
}

// podFits reports whether a pool may have another pod, or with reserved the one that it has just reserved. Pools that
// need one and have fewer go first, and so do those with as many that have waited longer.
func (s *Store) podFits(ctx context.Context, p *pool.Pool, reserved bool) (fits, isNewest bool, err error) {
	own, pools, err := s.placeAmongSiblings(ctx, p)
	if err != nil || pools == nil {
		return true, true, err
	}
	newest := pools[len(pools)-1]
	free := newest.maxPods
	for _, other := range pools {
		goesFirst := other.pods < own.pods || other.pods == own.pods && other.wantsSince < own.wantsSince
		if free -= other.pods; !reserved && other.wantsSince != math.MaxInt64 && goesFirst {
			free--
		}
	}
	return free > 0 || reserved && free == 0, newest.id == p.ID, nil
}

// placeAmongSiblings returns a pool and all those of its function, or nil for them if it is the only one.
func (s *Store) placeAmongSiblings(ctx context.Context, p *pool.Pool) (own sibling, pools []sibling, err error) {
	all, err := s.siblings(ctx, p.Spec.Function)
	if len(all) == 0 {
		return own, nil, err
	}
	if i := slices.IndexFunc(all[0], func(other sibling) bool { return other.id == p.ID }); i >= 0 {
		own = all[0][i]
	}
	return own, all[0], nil
}

// Preempt follows [ErrBlocked]. It drains a pod of the function's pool that has the most, if that has more than its
// share, or has had its turn while p has none. It names the pod if that can be deleted now.
func (s *Store) Preempt(ctx context.Context, p *pool.Pool) (poolID, pod string, err error) {
	own, pools, err := s.placeAmongSiblings(ctx, p)
	if pools == nil {
		return "", "", err
	}
	largest, slice := slices.MaxFunc(pools, func(a, b sibling) int { return cmp.Compare(a.pods, b.pods) }), podSlice
	switch {
	case largest.pods >= own.pods+2:
		slice = 0
	case own.pods > 0 || largest.pods == 0:
		return "", "", nil
	}
	r, err := s.run(ctx, call{script: "preempt", pool: largest.id, args: []any{slice.Microseconds(), own.revision > largest.revision}})
	return largest.id, r["drained"], err
}

// ShareLimits tells the pools of some pools' functions what the others hold, so that spec.maxQueued and the limits on
// space apply to their sum. That counts for ttl.
func (s *Store) ShareLimits(ctx context.Context, of []PoolEntry, ttl time.Duration) error {
	functions := map[string]bool{}
	for _, e := range of {
		if sharesLimits(e.Function) {
			functions[e.Function] = true
		}
	}
	all, err := s.siblings(ctx, slices.Collect(maps.Keys(functions))...)
	if err != nil {
		return err
	}
	var calls []call
	for _, pools := range all {
		var total sibling
		for _, p := range pools {
			total.waiting, total.queuedBytes = total.waiting+p.waiting, total.queuedBytes+p.queuedBytes
			total.resultBytes, total.failedBytes = total.resultBytes+p.resultBytes, total.failedBytes+p.failedBytes
		}
		newest, failedOlder := pools[len(pools)-1], int64(0)
		for _, p := range pools {
			// Of the inactive pools, only the one with the oldest failures has anything to do: they yield first.
			if p.active || p.failedBytes > 0 && failedOlder == 0 {
				others, _ := json.Marshal(map[string]any{ // numbers and text always encode
					"waiting": total.waiting - p.waiting, "queuedBytes": total.queuedBytes - p.queuedBytes, "resultBytes": total.resultBytes - p.resultBytes,
					"failedOlder": failedOlder, "failedNewer": total.failedBytes - failedOlder - p.failedBytes, "older": olderThan(p, pools),
				})
				calls = append(calls, call{script: "share", pool: p.id, args: []any{others, ttl.Microseconds(), newest.maxPods, newest.revision, stepSize}})
			}
			failedOlder += p.failedBytes
		}
	}
	_, err = s.runAll(ctx, calls)
	return err
}
