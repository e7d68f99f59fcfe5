package store

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// A pause belongs to a function's name, and is kept beside the fleet's index. A take cannot read that slot, so each
// pool has a copy. A pool that is in the index when the pause changes is sent the change, and one that joins later
// learns it as it joins. Both carry the index's time, and the pool keeps the later.

// ErrTooManyPaused means that as many functions are paused as the fleet may have pools.
var ErrTooManyPaused = errors.New("too many functions are paused")

var pauseScript = redis.NewScript(lua("index_pause"))

// Pause keeps a function's jobs from being taken. A repeat leaves the pause as it is.
func (s *Store) Pause(ctx context.Context, function, caller string) (*fnfleetv1.PauseInfo, error) {
	return s.spreadPause(ctx, function, "pause", caller)
}

// Resume ends a pause, if there is one.
func (s *Store) Resume(ctx context.Context, function string) error {
	_, err := s.spreadPause(ctx, function, "resume", "")
	return err
}

// SyncPause has a function's pools agree with the index, as they may not if a caller died between the two.
func (s *Store) SyncPause(ctx context.Context, function string) error {
	_, err := s.spreadPause(ctx, function, "", "")
	return err
}

func (s *Store) spreadPause(ctx context.Context, function, action, caller string) (*fnfleetv1.PauseInfo, error) {
	answer, err := pauseScript.Run(ctx, s.rdb, s.indexKeys(), function, action, caller, s.cfg.MaxPools).StringSlice()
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
	all, err := s.rdb.HGetAll(ctx, s.indexKeys()[2]).Result()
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
