package store

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/job/pool"
)

var bindSource, unbindSource = lua("bind"), lua("unbind")

// Key is an idempotency key. It is scoped to the name as submitted and lives outside the pools, so
// that a repeat finds its job even if the name has come to mean something else. Each owner has keys of its own.
type Key struct{ Function, Key, Owner string }

// Binding is what an idempotency key stands for.
type Binding struct {
	Format int64  `json:"v"`
	JobID  string `json:"job"`
	// Request is a hash of the request, keyed with the seal key that KeyID names, if any.
	Request string `json:"request"`
	KeyID   string `json:"key,omitempty"`
	// Pool lets a repeat record the job if the first request got no further than the key.
	Pool *pool.Pool `json:"pool"`

	// key and encoded are the binding as Redis has it.
	key, encoded string
	// TTL is how long the key was bound for, which [Store.Bind] fills in. A repeat that records the job may have other settings.
	TTL time.Duration `json:"ttl,omitempty"`
}

func (s *Store) bindingKey(k Key) string {
	return s.fleetKey(fmt.Sprintf("key:%x", sha256.Sum256(fmt.Appendf(nil, "%q%q%s", k.Function, k.Key, k.Owner))))
}

// Bind binds a key to proposal for ttl unless it is bound, and returns its binding. The job's [Submission.BoundFor]
// must be at least the [Binding.TTL] that it returns.
func (s *Store) Bind(ctx context.Context, k Key, proposal Binding, ttl time.Duration) (Binding, error) {
	proposal.TTL = ttl
	bound, err := s.BindAll(ctx, []Key{k}, []Binding{proposal})
	if err != nil {
		return Binding{}, err
	}
	return bound[0], nil
}

// BindAll is [Store.Bind] for many keys in one round trip. Each proposal has its TTL.
func (s *Store) BindAll(ctx context.Context, keys []Key, proposals []Binding) ([]Binding, error) {
	pipe, answers := s.rdb.Pipeline(), make([]*redis.Cmd, len(keys))
	for i, proposal := range proposals {
		proposal.Format = format
		encoded, err := json.Marshal(proposal)
		if err != nil {
			return nil, fmt.Errorf("encode idempotency key: %w", err)
		}
		answers[i] = pipe.Eval(ctx, bindSource, []string{s.bindingKey(keys[i])}, encoded, max(1, proposal.TTL.Milliseconds()))
	}
	_, _ = pipe.Exec(ctx) // each command holds its own error
	bound, writes := make([]Binding, len(keys)), make([]write, len(keys))
	for i, k := range keys {
		encoded, err := answers[i].Text()
		if bound[i], err = decodeBinding(s.bindingKey(k), encoded, err); err != nil {
			return nil, err
		}
		writes[i] = write{key: bound[i].key, value: encoded}
	}
	// Before any job has them, so that a failover cannot leave a job whose key is free again.
	if err := s.confirm(ctx, writes...); err != nil {
		return nil, fmt.Errorf("idempotency key in Redis: %w", err)
	}
	return bound, nil
}

// Binding returns a key's binding, or [ErrNotFound].
func (s *Store) Binding(ctx context.Context, k Key) (Binding, error) {
	bound, err := s.rdb.Get(ctx, s.bindingKey(k)).Result()
	return decodeBinding(s.bindingKey(k), bound, err)
}

// unbind frees the keys of jobs that were refused, so that a caller who goes on sending new keys to a full function
// does not fill Redis with them. submit.lua has made sure that no repeat which has read such a binding records its job.
func (s *Store) unbind(ctx context.Context, bindings []Binding) {
	pipe := s.rdb.Pipeline()
	for _, b := range bindings {
		pipe.Eval(ctx, unbindSource, []string{b.key}, b.encoded)
	}
	_, _ = pipe.Exec(ctx) // or else the next repeat is refused too, and frees its key
}

func decodeBinding(key, encoded string, err error) (Binding, error) {
	b := Binding{key: key, encoded: encoded}
	if errors.Is(err, redis.Nil) {
		return b, ErrNotFound
	}
	if err == nil {
		err = json.Unmarshal([]byte(encoded), &b)
	}
	if err != nil {
		return b, fmt.Errorf("idempotency key in Redis: %w", err)
	}
	return b, checkFormat(b.Format)
}
