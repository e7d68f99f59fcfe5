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

func TestPutPrefersEachPlaceToTheLastAndGetReadsThemAll(t *testing.T) {
	s, stored := serve(t, newContent()), vault{}
	cfg := Config{Redis: testkit.Redis(t), Secrets: stored.read, SecretNames: []string{"users", "operators"}, Registries: client(t, "{}", s)}
	var refs []string
	for _, step := range []struct {
		change func()
		prefix string
	}{
		{func() {}, "redis:sha256:"},
		{func() { cfg.Dir = t.TempDir() }, "dir:sha256:"},
		{func() { cfg.Push = s.host }, s.host + "/fnfleet-test@sha256:"},
		{func() { stored["operators"] = secret{"registryAddress": s.host + "/operators"} }, s.host + "/operators/fnfleet-test@sha256:"},
		{func() { stored["users"] = secret{"registryAddress": s.host + "/users"} }, s.host + "/users/fnfleet-test@sha256:"},
	} {
		step.change()
		wantFound(t, cfg, "aa", "")
		ref := put(t, cfg, "aa", code)
		if !strings.HasPrefix(ref, step.prefix) {
			t.Errorf("got %s; want %s...", ref, step.prefix)
		}
		refs = append(refs, ref)
	}
	for _, ref := range refs {
		wantBundle(t, cfg, ref, code)
	}

	stored["users"] = nil
	for _, ref := range refs[:4] {
		wantBundle(t, cfg, ref, code)
	}
	wantNoBundle(t, cfg, refs[4], errForbidden, "Secret users")
}

func TestGetAsksOnlyTheFleetsPlaces(t *testing.T) {
	own, other := serve(t, newContent()), serve(t, newContent())
	cfg := Config{Push: own.host + "/team", Registries: client(t, "{}", own, other)}
	for _, repository := range []string{other.host + "/team/fnfleet-test", own.host + "/team/fnfleet-other", own.host + "/team/fnfleet-test/below"} {
		wantNoBundle(t, cfg, repository+"@"+noDigest, ErrNotAllowed, own.host+"/team/fnfleet-test)", "--artifact-registry")
	}
	wantNoBundle(t, cfg, "dir:"+noDigest, ErrNotAllowed, "--artifact-dir")
	wantNoBundle(t, cfg, "redis:"+noDigest, ErrNotAllowed)
	if n := own.requests.Load() + other.requests.Load(); n != 0 {
		t.Errorf("%d requests were sent", n)
	}
}

func TestABrokenSecretIsNotPassedOver(t *testing.T) {
	s := serve(t, newContent())
	for part, broken := range map[string]secret{
		"forbidden":             nil,
		"key registryAddress":   {"username": "user", "password": password},
		"no scheme":             {"registryAddress": "http://user:" + password + "@" + s.host},
		"key pushRegAddr":       {"isInternal": "true", "registryAddress": s.host, "pullRegAddr": s.host},
		"key pullRegAddr":       {"isInternal": "true", "pushRegAddr": s.host},
		"username and password": {"registryAddress": s.host, "password": password},
		"not a Docker config":   {"registryAddress": s.host, ".dockerconfigjson": password},
		"no credentials for":    {"registryAddress": s.host, ".dockerconfigjson": dockerConfig("registry.example")},
	} {
		stored := vault{"first": broken, "second": {"registryAddress": s.host}}
		store := open(Config{Secrets: stored.read, SecretNames: []string{"first", "second"}, Push: s.host, Registries: client(t, "{}", s)})
		_, err := store.Put(t.Context(), "aa", code)
		wantError(t, err, nil, "Secret first", "--artifact-secret", part)
		_, err = store.Find(t.Context(), "aa")
		wantError(t, err, nil, part)
	}
	if n := s.requests.Load(); n != 0 {
		t.Errorf("%d requests were sent", n)
	}
}
