package artifact

import (
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestRedisBoundsEachBundle(t *testing.T) {
	cfg, large := Config{Redis: testkit.Redis(t)}, make([]byte, maxRedisBundle+1)
	wantBundle(t, cfg, put(t, cfg, "", large[1:]), large[1:])
	_, err := open(cfg).Put(t.Context(), "", large)
	wantError(t, err, ErrTooLarge, "--artifact-registry")
}

func TestRedisBoundsTheTotal(t *testing.T) {
	store := open(Config{Redis: testkit.Redis(t)})
	small := store.redis()
	small.maxTotal = 10
	add := func(bundle string) error {
		_, err := small.put(t.Context(), "aa", []byte(bundle))
		return err
	}
	for _, bundle := range []string{"123456", "123456", "1234", "1234"} {
		testkit.Check(t, add(bundle))
	}
	wantError(t, add("1"), ErrTooLarge, "--artifact-registry")

	testkit.Check(t, store.Collect(t.Context(), []string{"redis:" + digestOf([]byte("1234")).String()}, 0))
	wantError(t, add("1234567"), ErrTooLarge)
	testkit.Check(t, add("abcdef"))
}

func TestRedisKeysBelongToTheFleet(t *testing.T) {
	rdb := testkit.Redis(t)
	cfg, neighbour := Config{Redis: rdb}, Config{Redis: rdb, Fleet: "other"}
	ref := put(t, cfg, "aa", code)
	for _, key := range rdb.Keys(t.Context(), "*").Val() {
		if !strings.HasPrefix(key, "fnfleet:{test}:") {
			t.Errorf("key %s is outside the fleet's slot", key)
		}
	}
	wantNoBundle(t, neighbour, ref, ErrNotFound)
	testkit.Check(t, open(neighbour).Collect(t.Context(), nil, 0))
	wantFound(t, cfg, "aa", ref)

	testkit.Check(t, open(cfg).Collect(t.Context(), nil, 0))
	if left := rdb.Keys(t.Context(), "*").Val(); len(left) != 0 {
		t.Errorf("%v are left", left)
	}
}

func TestRedisLosesOrAltersABundle(t *testing.T) {
	cfg := Config{Redis: testkit.Redis(t)}
	ref, key := put(t, cfg, "aa", code), open(cfg).redis().bundleKey(digestOf(code))
	testkit.Check(t, cfg.Redis.HSet(t.Context(), key, "bundle", otherCode).Err())
	wantNoBundle(t, cfg, ref, ErrDamaged)
	wantFound(t, cfg, "aa", "")
	testkit.Check(t, cfg.Redis.Del(t.Context(), key).Err())
	wantFound(t, cfg, "aa", "")
	wantBundle(t, cfg, put(t, cfg, "aa", code), code)
}
