package artifact

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

var places = []string{"registry", "folder", "Redis", "embedded Redis"}

// only returns a fleet that has only that place.
func only(t *testing.T, place string) Config {
	t.Helper()
	switch place {
	case "registry":
		s := serve(t, newContent(), basicAuth)
		return Config{Push: s.host + "/team/", Registries: client(t, dockerConfig(s.host), s)}
	case "folder":
		return Config{Dir: filepath.Join(t.TempDir(), "new")}
	case "Redis":
		return Config{Redis: testkit.Redis(t)}
	}
	return Config{Redis: testkit.EmbeddedRedis(t)}
}

func TestBundlesAreStoredByContentAndFoundByKey(t *testing.T) {
	for _, place := range places {
		t.Run(place, func(t *testing.T) {
			cfg := only(t, place)
			wantFound(t, cfg, "aa", "")
			ref := put(t, cfg, "", code)
			testkit.Check(t, Check(ref))
			wantBundle(t, cfg, ref, code)
			wantFound(t, cfg, "aa", "")

			for _, key := range []string{"aa", "aa", strings.Repeat("b", 120)} {
				if again := put(t, cfg, key, code); again != ref {
					t.Errorf("the same bundle is %s and %s", ref, again)
				}
				wantFound(t, cfg, key, ref)
			}

			other := put(t, cfg, "aa", otherCode)
			wantFound(t, cfg, "aa", other)
			wantBundle(t, cfg, other, otherCode)
			wantBundle(t, cfg, ref, code)
			wantNoBundle(t, cfg, ref[:len(ref)-len(noDigest)]+noDigest, ErrNotFound)
		})
	}
}

func TestWritersLoseNothingToEachOther(t *testing.T) {
	for _, place := range places {
		t.Run(place, func(t *testing.T) {
			cfg := only(t, place)
			refs := make([]string, 8)
			var writers sync.WaitGroup
			for i := range refs {
				writers.Go(func() {
					var err error
					if refs[i], err = open(cfg).Put(t.Context(), fmt.Sprint(i), fmt.Append(nil, i/2)); err == nil {
						err = open(cfg).Collect(t.Context(), nil, time.Hour)
					}
					if err != nil {
						t.Error(err)
					}
				})
			}
			writers.Wait()
			for i, ref := range refs {
				wantFound(t, cfg, fmt.Sprint(i), ref)
				wantBundle(t, cfg, ref, fmt.Append(nil, i/2))
			}
		})
	}
}

// backdate makes a bundle two hours old.
func backdate(t *testing.T, cfg Config, ref string) {
	t.Helper()
	then, digest := time.Now().Add(-2*time.Hour), testkit.Must(parse(ref)).digest
	if cfg.Dir != "" {
		testkit.Check(t, os.Chtimes(folder(cfg.Dir).path(blob(digest)), then, then))
	} else if cfg.Redis != nil {
		testkit.Check(t, cfg.Redis.ZAdd(t.Context(), "fnfleet:{test}:artifacts", redis.Z{Score: float64(then.UnixMilli()), Member: digest.Hex}).Err())
	}
}

func TestCollectRemovesOnlyWhatIsOldAndNotKept(t *testing.T) {
	for _, place := range places {
		t.Run(place, func(t *testing.T) {
			cfg := only(t, place)
			testkit.Check(t, open(cfg).Collect(t.Context(), nil, 0))
			const kept, found, putAgain, replaced, unused = "a", "b", "c", "d", "e"
			refs := map[string]string{}
			for _, key := range []string{kept, found, putAgain, replaced, unused} {
				refs[key] = put(t, cfg, key, []byte(key))
				backdate(t, cfg, refs[key])
			}
			wantFound(t, cfg, found, refs[found])
			put(t, cfg, "", []byte(putAgain))
			young := put(t, cfg, replaced, code)

			testkit.Check(t, open(cfg).Collect(t.Context(), []string{"", refs[kept]}, time.Hour))
			for _, key := range []string{kept, found, putAgain} {
				wantBundle(t, cfg, refs[key], []byte(key))
				wantFound(t, cfg, key, refs[key])
			}
			wantFound(t, cfg, replaced, young)
			if cfg.Push != "" {
				wantBundle(t, cfg, refs[unused], []byte(unused))
				return
			}
			wantFound(t, cfg, unused, "")
			wantNoBundle(t, cfg, refs[unused], ErrNotFound)
			wantNoBundle(t, cfg, refs[replaced], ErrNotFound)
		})
	}
}

func TestPutRefusesBadInput(t *testing.T) {
	store := open(Config{Dir: t.TempDir()})
	_, err := store.Put(t.Context(), "", make([]byte, MaxBundle+1))
	wantError(t, err, ErrTooLarge, "128 MiB")
	for _, key := range []string{"../a", "AB", "a\n", strings.Repeat("a", 121)} {
		_, putErr := store.Put(t.Context(), key, code)
		if _, findErr := store.Find(t.Context(), key); putErr == nil || findErr == nil {
			t.Errorf("key %q: %v, %v", key, putErr, findErr)
		}
	}
	_, err = open(Config{}).Put(t.Context(), "", code)
	wantError(t, err, nil, "--artifact-registry")
}

func TestNewNamesTheBadFlag(t *testing.T) {
	for _, c := range []struct{ push, pull, flag string }{
		{"https://registry.example", "", "--artifact-registry must"},
		{"team", "", "--artifact-registry must"},
		{"user:" + password + "@registry.example", "", "--artifact-registry must"},
		{"registry.example/Team", "", "--artifact-registry must"},
		{"registry.example", "registry.example/a:tag", "--artifact-pull-registry must"},
		{"", "registry.example", "give both"},
	} {
		_, err := New(Config{Fleet: "test", Push: c.push, Pull: c.pull, Registries: client(t, "{}")})
		wantError(t, err, nil, c.flag)
	}
}

func TestCheck(t *testing.T) {
	for _, place := range []string{"dir:", "redis:", "registry.example/a/b@", "redis:5000/ab@", "localhost/ab@", "docker.io/a/b@", "[::1]:5000/ab@"} {
		testkit.Check(t, Check(place+noDigest))
	}
	for _, ref := range []string{
		"", noDigest, "dir:", "dir:sha256:../index.json", "dir:" + noDigest + "\n", "dir:" + noDigest[:70], "file:" + noDigest,
		"redis@" + noDigest, "team/a@" + noDigest, "registry.example@" + noDigest, "registry.example/a:tag", "registry.example/a:tag@" + noDigest,
		"registry.example/a/../b@" + noDigest, "https://registry.example/a@" + noDigest, "user@registry.example/a@" + noDigest,
	} {
		wantError(t, Check(ref), ErrMalformed)
		wantNoBundle(t, Config{}, ref, ErrMalformed)
	}
}
