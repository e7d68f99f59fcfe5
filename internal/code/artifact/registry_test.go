package artifact

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestPushAndPullAddresses(t *testing.T) {
	content := newContent()
	push, pull := serve(t, content, basicAuth), serve(t, content, basicAuth, readOnly)
	internal := func(credentials secret) Config {
		credentials["isInternal"], credentials["registryAddress"] = "true\n", "unused"
		credentials["pushRegAddr"], credentials["pullRegAddr"] = push.host+"\n", pull.host+"\r\n"
		return Config{Secrets: vault{"s": credentials}.read, SecretNames: []string{"s"}, Registries: client(t, "{}", push, pull)}
	}
	for name, cfg := range map[string]Config{
		"flags":             {Push: push.host, Pull: pull.host, Registries: client(t, dockerConfig(push.host, pull.host), push, pull)},
		"password":          internal(secret{"username": "user\n", "password": password + "\n"}),
		".dockerconfigjson": internal(secret{".dockerconfigjson": dockerConfig(push.host, pull.host) + "\n"}),
	} {
		t.Run(name, func(t *testing.T) {
			pull.requests.Store(0)
			ref := put(t, cfg, "aa", []byte(name))
			wantFound(t, cfg, "aa", ref)
			if !strings.HasPrefix(ref, pull.host+"/") || pull.requests.Load() != 0 {
				t.Errorf("got %s, after %d requests to the pull address", ref, pull.requests.Load())
			}
			push.requests.Store(0)
			wantBundle(t, cfg, ref, []byte(name))
			if n := push.requests.Load(); n != 0 {
				t.Errorf("Get sent %d requests to the push address", n)
			}
			wantBundle(t, cfg, strings.Replace(ref, pull.host, push.host, 1), []byte(name))
		})
	}
}

func TestGetFallsBackOnThePushAddress(t *testing.T) {
	var down atomic.Bool
	outage := func(w http.ResponseWriter, _ *http.Request) bool {
		if down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return down.Load()
	}
	push, empty := serve(t, newContent(), outage), serve(t, newContent(), outage)
	cfg := Config{Push: push.host, Pull: empty.host, Registries: client(t, "{}", push, empty)}
	ref := put(t, cfg, "", code)
	wantBundle(t, cfg, ref, code)
	down.Store(true)
	wantNoBundle(t, cfg, ref, image.ErrUnreachable, push.host, empty.host)
}

func TestAChangedSecretCountsAtOnce(t *testing.T) {
	s := serve(t, newContent(), basicAuth)
	stored := vault{"mine": {"registryAddress": s.host, "username": "user", "password": "old"}}
	store := open(Config{Secrets: stored.read, SecretNames: []string{"mine"}, Registries: client(t, "{}", s)})
	_, err := store.Put(t.Context(), "aa", code)
	wantError(t, err, image.ErrDenied, "push to "+s.host, "Secret mine")
	_, err = store.Find(t.Context(), "aa")
	wantError(t, err, image.ErrDenied, "Secret mine")

	stored["mine"]["password"] = password
	_, err = store.Put(t.Context(), "aa", code)
	testkit.Check(t, err)
}

func TestTokensAreAskedForWithTheRightScope(t *testing.T) {
	s := serve(t, newContent(), func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/token" {
			if !basicAuth(w, r) {
				_ = json.NewEncoder(w).Encode(map[string]string{"token": r.FormValue("scope")})
			}
			return true
		}
		switch r.Header.Get("Authorization") {
		case "Bearer repository:fnfleet-test:push,pull":
			return false
		case "Bearer repository:fnfleet-test:pull":
			return readOnly(w, r)
		}
		w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token",service="test"`)
		w.WriteHeader(http.StatusUnauthorized)
		return true
	})
	cfg := Config{Push: s.host, Registries: client(t, dockerConfig(s.host), s)}
	ref := put(t, cfg, "", code)
	wantBundle(t, cfg, ref, code)

	cfg.Registries = client(t, "{}", s)
	wantNoBundle(t, cfg, ref, image.ErrDenied, "pull from", "--docker-config")
}

func TestPlainHTTPMustBeAllowed(t *testing.T) {
	s := serve(t, newContent())
	_, err := open(Config{Push: s.host, Registries: client(t, "{}")}).Put(t.Context(), "", code)
	wantError(t, err, image.ErrUnusable, "--plain-http-registry "+s.host)
}

func TestABundleMayBeLargerThanAnImagesDocuments(t *testing.T) {
	s, large := serve(t, newContent()), bytes.Repeat([]byte("x"), 9<<20)
	cfg := Config{Push: s.host, Registries: client(t, "{}", s)}
	wantBundle(t, cfg, put(t, cfg, "", large), large)
}

func TestGetRefusesWhatARegistryAltered(t *testing.T) {
	s := serve(t, newContent(), func(w http.ResponseWriter, r *http.Request) bool {
		if readsBlob(r) {
			_, _ = w.Write(bytes.ToUpper(otherCode))
		}
		return readsBlob(r)
	})
	cfg := Config{Push: s.host, Registries: client(t, "{}", s)}
	wantNoBundle(t, cfg, put(t, cfg, "", otherCode), ErrDamaged, "digest")
}

func TestManifestsOfOtherWriters(t *testing.T) {
	content := newContent()
	s, elsewhere := serve(t, content), serve(t, newContent())
	cfg := Config{Push: s.host, Registries: client(t, "{}", s, elsewhere)}
	push := func(layers ...v1.Descriptor) (ref string) {
		text := testkit.Must(json.Marshal(v1.Manifest{SchemaVersion: 2, Layers: layers, Config: describe(configType, nil)}))
		req := httptest.NewRequest(http.MethodPut, "/v2/fnfleet-test/manifests/build-aa", bytes.NewReader(text))
		req.Header.Set("Content-Type", string(types.OCIManifestSchema1))
		content.ServeHTTP(httptest.NewRecorder(), req)
		return s.host + "/fnfleet-test@" + digestOf(text).String()
	}
	huge, linked := describe(bundleType, code), describe(bundleType, code)
	huge.Size, linked.URLs = MaxBundle+1, []string{elsewhere.URL}

	wantNoBundle(t, cfg, push(linked), ErrNotFound)
	if elsewhere.requests.Load() != 0 {
		t.Error("a layer's URL was followed")
	}
	wantNoBundle(t, cfg, push(huge), ErrDamaged, "128 MiB")
	wantNoBundle(t, cfg, push(), ErrDamaged, string(bundleType))
	wantNoBundle(t, cfg, push(describe(types.OCILayer, code)), ErrDamaged, string(bundleType))
	wantFound(t, cfg, "aa", "")
}
