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

// fact is something that a caller is about to be told, as a value in Redis. See confirm.lua.
type fact struct{ key, field, value string }

// anyValue is that of a fact which says only that there is one.
const anyValue = ""

// jobFact is that a job exists or, if it has ended, that it has this outcome.
func (s *Store) jobFact(id string, r record) fact {
	if r.has("finished") {
		return fact{s.poolKey(poolOf(id), "job:"+id), "finished", r["finished"]}
	}
	return fact{s.poolKey(poolOf(id), "job:"+id), "id", anyValue}
}

// confirm returns once [Config.Replicas] replicas have the facts.
//
// WAIT covers the writes of its own connection. The client may have sent a script twice, on two connections and
// even to two masters, so each fact is checked and written again right ahead of it.
func (s *Store) confirm(ctx context.Context, facts ...fact) error {
	if s.cfg.Replicas == 0 {
		return nil
	}
	byMaster := map[redis.UniversalClient][]fact{}
	for _, f := range facts {
		master, err := redisconn.MasterOf(ctx, s.cfg.Confirming, f.key)
		if err != nil {
			return fmt.Errorf("%w: %w", ErrNotReplicated, err)
		}
		byMaster[master] = append(byMaster[master], f)
	}
	for master, facts := range byMaster {
		pipe := master.Pipeline()
		checks := make([]*redis.Cmd, len(facts))
		for i, f := range facts {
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
