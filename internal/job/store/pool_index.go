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
	"github.com/fnfleet/fnfleet/internal/job/queue"
)

// The fleet's index lists every pool that holds anything, and says when each next needs a visit. An active pool has
// pods, or jobs that are due soon, and is visited at every tick. Any other costs nothing until its next timer or expiry.
//
// The index and a pool are in different Cluster slots and cannot change together. Each entry
// therefore has an epoch, which grows whenever the pool joins. A pool takes work only while it knows
// an epoch newer than the one at which it was last deactivated, and an entry changes to inactive only if its epoch is
// still that one. Whatever the interleaving, a pool with work is active in the index.

const (
	// openRounds bounds how often a caller opens a pool that the scheduler deactivates again.
	openRounds = 5
	// openGrace is how long a pool that was opened stays active with nothing in it.
	openGrace = 10 * time.Second
	// lookahead is how long before its next timer an inactive pool is opened again, so that the timer fires on time.
	lookahead = 5 * time.Second
	// tombstoneTTL is how long a retired pool remembers its epoch.
	tombstoneTTL = 10 * time.Minute
)

var (
	joinScript  = redis.NewScript(lua("index_join"))
	leaveScript = redis.NewScript(lua("index_leave"))
	dueScript   = redis.NewScript(lua("index_due"))

	errClosed = errors.New("the pool closed each time it was opened")
)

// PoolEntry is a pool as the index has it.
type PoolEntry struct {
	ID, Function string
	epoch        string
}

func newEntry(id, value string) PoolEntry {
	epoch, function, _ := strings.Cut(value, " ")
	return PoolEntry{ID: id, Function: function, epoch: epoch}
}

// indexKeys returns the keys of the index, which all its scripts take in this order:
//
//	index         hash: a pool's id to "EPOCH FUNCTION"
//	due           sorted set of pool ids, by when to visit each; 0 for an active one
//	paused        hash: a paused function to "TIME CALLER"
//	waiting       set of the inactive pools that have delayed jobs
//	watched       string: until when somebody watches jobs
//	poolsOf:NAME  set of the function's pools
func (s *Store) indexKeys(function string) []string {
	prefix := "fnfleet:{" + s.cfg.Fleet + "}:"
	return []string{prefix + "index", prefix + "due", prefix + "paused", prefix + "waiting", prefix + "watched", prefix + "poolsOf:" + function}
}

// Places in [Store.indexKeys].
const entriesKey, visitsKey, pausedKey, siblingsKey = 0, 1, 2, 5

// Open makes a pool ready for jobs and pods, and applies its limits unless it has newer ones.
func (s *Store) Open(ctx context.Context, p *pool.Pool) error {
	definition, err := json.Marshal(p)
	if err != nil {
		return fmt.Errorf("encode pool: %w", err)
	}
	joined, err := joinScript.Run(ctx, s.rdb, s.indexKeys(p.Spec.Function), p.ID, p.Spec.Function, s.cfg.MaxPools).Int64Slice()
	if err != nil {
		return fmt.Errorf("index pool in Redis: %w", err)
	}
	epoch, paused, watchedUntil := joined[0], joined[1], joined[2]
	if epoch < 0 {
		return fmt.Errorf("%w (%d)", ErrTooManyPools, s.cfg.MaxPools)
	}
	if err := s.confirm(ctx, write{s.indexKeys("")[entriesKey], p.ID, anyValue}); err != nil {
		return err
	}
	if err := queue.Register(ctx, s.rdb, s.Queue(p.ID)); err != nil {
		return fmt.Errorf("register queue in Redis: %w", err)
	}
	l := p.Limits
	_, err = s.run(ctx, call{script: "open", pool: p.ID, args: []any{
		epoch, definition, p.Spec.Function, p.Spec.Image(), p.Spec.StandIn(), p.Revision,
		l.MinPods, l.MaxPods, l.Concurrency, l.IdleTimeout.Microseconds(), l.MaxCalls, l.MaxQueued, l.Burst, paused, watchedUntil,
		encodeRetry(l.Retry), encodeStarts(l.Starts, p.CommonID()), p.Spec.IsPipeline(), p.Number, s.totalsPrefix(p), p.Canary, p.Runs,
	}})
	if err != nil {
		return err
	}
	return s.ShareLimits(ctx, []PoolEntry{{ID: p.ID, Function: p.Spec.Function}}, openGrace)
}

// reopen is [Store.Open] for a pool as Redis has it.
func (s *Store) reopen(ctx context.Context, poolID string) error {
	p, err := s.Pool(ctx, poolID)
	if err != nil {
		return err
	}
	return s.Open(ctx, p)
}

// Reindex opens a pool that has jobs and is not in the index. Only a cluster in which one node has
// lost writes can have such a pool.
func (s *Store) Reindex(ctx context.Context, p *pool.Pool) error {
	pipe := s.rdb.Pipeline()
	busy, visit := pipe.Exists(ctx, s.poolKey(p.ID, "due")), pipe.ZScore(ctx, s.indexKeys("")[visitsKey], p.ID)
	if _, err := pipe.Exec(ctx); err != nil && !errors.Is(err, redis.Nil) {
		return fmt.Errorf("read the index in Redis: %w", err)
	}
	if busy.Val() == 0 || visit.Err() == nil {
		return nil
	}
	return s.Open(ctx, p)
}

// Deactivate marks a pool inactive if it has no pod and no job that is due soon, and removes it from the index once it
// holds nothing.
func (s *Store) Deactivate(ctx context.Context, e PoolEntry) error {
	r, err := s.run(ctx, call{script: "deactivate", pool: e.ID, args: []any{
		e.epoch, s.openGrace.Microseconds(), tombstoneTTL.Milliseconds(), (2 * lookahead).Microseconds(), stepSize,
	}})
	if err != nil || !r.has("inactive") {
		return err
	}
	retired, err := leaveScript.Run(ctx, s.rdb, s.indexKeys(e.Function), e.ID, e.epoch, r.int("wake"), r.has("waiting")).Bool()
	if err == nil && retired {
		err = queue.Unregister(ctx, s.rdb, s.Queue(e.ID))
	}
	if err != nil {
		return fmt.Errorf("deactivate pool in Redis: %w", err)
	}
	return nil
}

// Pool returns a pool's definition, or [ErrNotFound].
func (s *Store) Pool(ctx context.Context, id string) (*pool.Pool, error) {
	return s.readPool(ctx, id, "definition")
}

// PoolAs is [Store.Pool] as it was while it had a [pool.Pool.Runs].
func (s *Store) PoolAs(ctx context.Context, id, runs string) (*pool.Pool, error) {
	p, err := s.Pool(ctx, id)
	if err != nil || p.Runs == runs {
		return p, err
	}
	if was, err := s.readPool(ctx, id, "was:"+runs); !errors.Is(err, ErrNotFound) {
		return was, err
	}
	return p, nil
}

func (s *Store) readPool(ctx context.Context, id, field string) (*pool.Pool, error) {
	values, err := s.rdb.HMGet(ctx, s.poolKey(id, "state"), "v", field).Result()
	if err != nil {
		return nil, fmt.Errorf("read pool in Redis: %w", err)
	}
	var version int64
	scanNumbers(values[0], &version)
	definition, _ := values[1].(string)
	if definition == "" {
		return nil, ErrNotFound
	}
	if err := checkFormat(version); err != nil {
		return nil, err
	}
	var p pool.Pool
	if err := json.Unmarshal([]byte(definition), &p); err != nil {
		return nil, fmt.Errorf("decode pool %s: %w", id, err)
	}
	return &p, nil
}

// Pools returns every pool of a function, or with "" of all, in order of function and id.
func (s *Store) Pools(ctx context.Context, function string) ([]PoolEntry, error) {
	all, err := s.rdb.HGetAll(ctx, s.indexKeys("")[entriesKey]).Result()
	if err != nil {
		return nil, fmt.Errorf("list pools in Redis: %w", err)
	}
	var entries []PoolEntry
	for id, value := range all {
		entries = append(entries, newEntry(id, value))
	}
	return selectPools(entries, function), nil
}

func selectPools(entries []PoolEntry, function string) []PoolEntry {
	entries = slices.DeleteFunc(entries, func(e PoolEntry) bool { return function != "" && e.Function != function })
	slices.SortFunc(entries, func(a, b PoolEntry) int { return cmp.Or(cmp.Compare(a.Function, b.Function), cmp.Compare(a.ID, b.ID)) })
	return entries
}

// ActivePools returns the pools that may have pods, or jobs that are due.
func (s *Store) ActivePools(ctx context.Context) ([]PoolEntry, error) { return s.due(ctx, 0, false) }

// PoolsInUse returns the pools that may have pods or unfinished jobs, delayed ones included.
func (s *Store) PoolsInUse(ctx context.Context) ([]PoolEntry, error) { return s.due(ctx, 0, true) }

// DuePools returns the pools that the scheduler must visit: the active ones, and those with a timer or an expiry soon.
func (s *Store) DuePools(ctx context.Context) ([]PoolEntry, error) {
	return s.due(ctx, lookahead, false)
}

func (s *Store) due(ctx context.Context, within time.Duration, withWaiting bool) ([]PoolEntry, error) {
	flat, err := dueScript.Run(ctx, s.rdb, s.indexKeys(""), within.Microseconds(), withWaiting).StringSlice()
	if err != nil {
		return nil, fmt.Errorf("list pools in Redis: %w", err)
	}
	var entries []PoolEntry
	for pair := range slices.Chunk(flat, 2) {
		entries = append(entries, newEntry(pair[0], pair[1]))
	}
	return entries, nil
}

// A pause belongs to a function's name, and is kept beside the fleet's index. A take cannot read that slot, so each
// pool has a copy. A pool that is in the index when the pause changes is sent the change, and one that joins later
// learns it as it joins. Both carry the index's time, and the pool keeps the later.

// ErrTooManyPaused means that as many functions are paused as the fleet may have pools.
var ErrTooManyPaused = errors.New("too many functions are paused")

var pauseScript = redis.NewScript(lua("index_pause"))

// Pause keeps a function's jobs from being taken. A repeat leaves the pause as it is.
func (s *Store) Pause(ctx context.Context, function, caller string) (*fnfleetv1.PauseInfo, error) {
	return s.applyPause(ctx, function, "pause", caller)
}

// Resume ends a pause, if there is one.
func (s *Store) Resume(ctx context.Context, function string) error {
	_, err := s.applyPause(ctx, function, "resume", "")
	return err
}

// SyncPause has a function's pools agree with the index, which they do not if a caller died between changing the two.
func (s *Store) SyncPause(ctx context.Context, function string) error {
	_, err := s.applyPause(ctx, function, "", "")
	return err
}

func (s *Store) applyPause(ctx context.Context, function, action, caller string) (*fnfleetv1.PauseInfo, error) {
	answer, err := pauseScript.Run(ctx, s.rdb, s.indexKeys(function), function, action, caller, s.cfg.MaxPools).StringSlice()
	if err != nil {
		return nil, fmt.Errorf("pause in Redis: %w", err)
	}
	if len(answer) == 0 {
		return nil, fmt.Errorf("%w (%d)", ErrTooManyPaused, s.cfg.MaxPools)
	}
	asOf, pause, pools := answer[0], answer[1], answer[2:]
	calls := make([]call, len(pools))
	for i, id := range pools {
		calls[i] = call{script: "pause", pool: id, args: []any{pause != "", asOf, tombstoneTTL.Milliseconds()}}
	}
	if _, err := s.runAll(ctx, calls); err != nil || pause == "" {
		return nil, err
	}
	return decodePause(pause), nil
}

// Pauses returns those in force, by function.
func (s *Store) Pauses(ctx context.Context) (map[string]*fnfleetv1.PauseInfo, error) {
	all, err := s.rdb.HGetAll(ctx, s.indexKeys("")[pausedKey]).Result()
	if err != nil {
		return nil, fmt.Errorf("list pauses in Redis: %w", err)
	}
	pauses := make(map[string]*fnfleetv1.PauseInfo, len(all))
	for function, value := range all {
		pauses[function] = decodePause(value)
	}
	return pauses, nil
}

func decodePause(value string) *fnfleetv1.PauseInfo {
	since, by, _ := strings.Cut(value, " ")
	return &fnfleetv1.PauseInfo{Since: record{"since": since}.timestamp("since"), By: by}
}
