package artifact

import (
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestPutPrefersEachPlaceToTheLastAndGetReadsThemAll(t *testing.T) {
	s, held := serve(t, newContent()), vault{}
	cfg := Config{Redis: testkit.Redis(t), Secrets: held.read, SecretNames: []string{"users", "operators"}, Registries: client(t, "{}", s)}
	var refs []string
	for _, step := range []struct {
		change func()
		prefix string
	}{
		{func() {}, "redis:sha256:"},
		{func() { cfg.Dir = t.TempDir() }, "dir:sha256:"},
		{func() { cfg.Push = s.host }, s.host + "/fnfleet-test@sha256:"},
		{func() { held["operators"] = secret{"registryAddress": s.host + "/operators"} }, s.host + "/operators/fnfleet-test@sha256:"},
		{func() { held["users"] = secret{"registryAddress": s.host + "/users"} }, s.host + "/users/fnfleet-test@sha256:"},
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

	held["users"] = nil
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
		held := vault{"first": broken, "second": {"registryAddress": s.host}}
		store := open(Config{Secrets: held.read, SecretNames: []string{"first", "second"}, Push: s.host, Registries: client(t, "{}", s)})
		_, err := store.Put(t.Context(), "aa", code)
		wantError(t, err, nil, "Secret first", "--artifact-secret", part)
		_, err = store.Find(t.Context(), "aa")
		wantError(t, err, nil, part)
	}
	if n := s.requests.Load(); n != 0 {
		t.Errorf("%d requests were sent", n)
	}
}
