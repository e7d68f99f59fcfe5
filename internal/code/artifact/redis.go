package artifact

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// Bundles share Redis's memory, and its one thread, with the fleet's jobs.
const (
	maxRedisBundle = 8 << 20
	maxRedisTotal  = 256 << 20
)

var (
	//go:embed redis.lua
	redisSource string
	redisScript = redis.NewScript(redisSource)
)

// redisPlace keeps bundles in Redis, under keys that start with "fnfleet:{FLEET}:":
//
//	artifact:HEX    hash: the bundle, and a field "key:KEY" for each key that it was put with
//	artifacts       sorted set of digests, by when they were last put or found
//	artifactBytes   hash: what each of them takes, and the total
//	artifactKeys    hash: a key to its digest
type redisPlace struct {
	rdb      redis.UniversalClient
	prefix   string
	maxTotal int
}

func (s *Store) redis() redisPlace {
	return redisPlace{rdb: s.cfg.Redis, prefix: "fnfleet:{" + s.cfg.Fleet + "}:", maxTotal: maxRedisTotal}
}

func (m redisPlace) bundleKey(digest v1.Hash) string { return m.prefix + "artifact:" + digest.Hex }

func (m redisPlace) run(ctx context.Context, action string, digest v1.Hash, args ...any) (done bool, err error) {
	keys := []string{m.bundleKey(digest), m.prefix + "artifacts", m.prefix + "artifactBytes", m.prefix + "artifactKeys"}
	done, err = redisScript.Run(ctx, m.rdb, keys, append([]any{action, digest.Hex}, args...)...).Bool()
	return done, m.explain(err)
}

func (m redisPlace) put(ctx context.Context, key string, bundle []byte) (reference, error) {
	const fix = "store code in a registry, with --artifact-registry"
	if len(bundle) > maxRedisBundle {
		return reference{}, problem.Errorf(ErrTooLarge,
			"the function's code takes %s when compressed, and Redis holds at most %s for one function",
			size(len(bundle)), size(maxRedisBundle)).WithFix(fix)
	}
	ref := reference{inRedis, digestOf(bundle)}
	stored, err := m.run(ctx, "put", ref.digest, key, bundle, m.maxTotal)
	if err == nil && !stored {
		err = problem.Errorf(ErrTooLarge, "the function's code (%s) does not fit in the %s that Redis holds for all functions",
			size(len(bundle)), size(m.maxTotal)).WithFix(fix)
	}
	return ref, err
}

// find reports a damaged bundle as missing, so that it is built again.
func (m redisPlace) find(ctx context.Context, key string) (reference, error) {
	digits, err := m.rdb.HGet(ctx, m.prefix+"artifactKeys", key).Result()
	if errors.Is(err, redis.Nil) {
		return reference{}, keyNotFound(key)
	} else if err != nil {
		return reference{}, m.explain(err)
	}
	ref := reference{inRedis, fromHex(digits)}
	if _, err = m.run(ctx, "touch", ref.digest); err != nil {
		return reference{}, err
	}
	if _, err = m.get(ctx, ref.digest); lost(err) {
		return reference{}, keyNotFound(key)
	}
	return ref, err
}

func (m redisPlace) get(ctx context.Context, digest v1.Hash) ([]byte, error) {
	ref := reference{inRedis, digest}
	bundle, err := m.rdb.HGet(ctx, m.bundleKey(digest), "bundle").Bytes()
	if errors.Is(err, redis.Nil) {
		return nil, ref.missing()
	} else if err != nil {
		return nil, m.explain(err)
	}
	if err := ref.verify(bundle, digest); err != nil {
		return nil, err
	}
	return bundle, nil
}

func (m redisPlace) measure(ctx context.Context, digest v1.Hash) (int64, error) {
	size, err := m.rdb.HStrLen(ctx, m.bundleKey(digest), "bundle").Result()
	if err == nil && size == 0 {
		return 0, reference{inRedis, digest}.missing()
	}
	return size, m.explain(err)
}

// collect lets the script check each bundle's age, because a put or a find may come after the listing.
func (m redisPlace) collect(ctx context.Context, kept map[reference]bool, olderThan time.Duration) error {
	all, err := m.rdb.ZRange(ctx, m.prefix+"artifacts", 0, -1).Result()
	if err != nil {
		return m.explain(err)
	}
	for _, digits := range all { // the oldest first
		if ref := (reference{inRedis, fromHex(digits)}); !kept[ref] {
			if dropped, err := m.run(ctx, "drop", ref.digest, olderThan.Milliseconds()); err != nil || !dropped {
				return err
			}
		}
	}
	return nil
}

func (redisPlace) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot use the artifacts in Redis: %w", err)
}
