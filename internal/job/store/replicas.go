package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
)

// ReplicaWait is how long replicas have to confirm a write.
const ReplicaWait = time.Second

// ErrNotReplicated means that a write is not known to be on enough replicas. It may stand or be lost.
var ErrNotReplicated = errors.New("too few of Redis's replicas have confirmed the write")

var confirmSource = lua("confirm")

// write is a value in Redis that replicas must have before a caller is told of it. See confirm.lua.
type write struct{ key, field, value string }

// anyValue stands for whatever value the field has, as long as it has one.
const anyValue = ""

// jobWrite returns the write which shows that a job exists or, if it has ended, that it has this outcome.
func (s *Store) jobWrite(id string, r record) write {
	if r.has("finished") {
		return write{s.recordKey(id), "finished", r["finished"]}
	}
	return write{s.recordKey(id), "created", anyValue}
}

// confirm returns once [Config.Replicas] replicas have the writes.
//
// WAIT covers the writes of its own connection. The client may have sent a script twice, on two connections and
// even to two masters, so each write is checked and written again right ahead of it.
func (s *Store) confirm(ctx context.Context, writes ...write) error {
	if s.cfg.Replicas == 0 {
		return nil
	}
	byMaster := map[redis.UniversalClient][]write{}
	for _, f := range writes {
		master, err := redisconn.MasterOf(ctx, s.cfg.Confirming, f.key)
		if err != nil {
			return fmt.Errorf("%w: %w", ErrNotReplicated, err)
		}
		byMaster[master] = append(byMaster[master], f)
	}
	for master, writes := range byMaster {
		pipe := master.Pipeline()
		checks := make([]*redis.Cmd, len(writes))
		for i, f := range writes {
			checks[i] = pipe.Eval(ctx, confirmSource, []string{f.key}, f.field, f.value)
		}
		wait := pipe.Do(ctx, "WAIT", s.cfg.Replicas, ReplicaWait.Milliseconds())
		_, err := pipe.Exec(ctx)
		if n, _ := wait.Int(); n < s.cfg.Replicas {
			err = cmp.Or(err, fmt.Errorf("%d of %d within %s", n, s.cfg.Replicas, ReplicaWait))
		}
		for _, check := range checks {
			if stands, _ := check.Bool(); !stands {
				err = cmp.Or(err, errors.New("the master no longer has it"))
			}
		}
		if err != nil {
			return fmt.Errorf("%w: %w", ErrNotReplicated, err)
		}
	}
	return nil
}
