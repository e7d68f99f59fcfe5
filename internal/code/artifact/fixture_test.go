package artifact

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"unicode"

	ocitest "github.com/google/go-containerregistry/pkg/registry"
	"go.uber.org/goleak"

	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/platform/secrets"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

const password = "s3cret-password"

var (
	code      = []byte("some code \x00\xff")
	otherCode = []byte("other code")
	noDigest  = "sha256:" + strings.Repeat("0", 64)
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// gate stands before a registry, and reports whether it has answered.
type gate func(http.ResponseWriter, *http.Request) bool

// server is one address of a registry.
type server struct {
	*httptest.Server
	host     string
	requests atomic.Int64
}

func newContent() http.Handler { return ocitest.New(ocitest.Logger(log.New(io.Discard, "", 0))) }

func serve(t *testing.T, content http.Handler, gates ...gate) *server {
	t.Helper()
	s := &server{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		for _, answered := range gates {
			if answered(w, r) {
				return
			}
		}
		content.ServeHTTP(w, r)
	}))
	t.Cleanup(s.Close)
	s.host = s.Listener.Addr().String()
	return s
}

func basicAuth(w http.ResponseWriter, r *http.Request) bool {
	user, got, _ := r.BasicAuth()
	if user == "user" && got == password {
		return false
	}
	w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
	http.Error(w, "not "+password, http.StatusUnauthorized)
	return true
}

func readOnly(w http.ResponseWriter, r *http.Request) bool {
	if r.Method == http.MethodGet || r.Method == http.MethodHead {
		return false
	}
	w.WriteHeader(http.StatusForbidden)
	return true
}

func readsBlob(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/blobs/")
}

func dockerConfig(hosts ...string) string {
	var entries []string
	for _, host := range hosts {
		entries = append(entries, fmt.Sprintf(`%q: {"username": "user", "password": %q}`, host, password))
	}
	return `{"auths": {` + strings.Join(entries, ",") + `}}`
}

// client may reach the servers without TLS, and has config as its Docker config.
func client(t *testing.T, config string, servers ...*server) *image.Registries {
	t.Helper()
	cfg := image.RegistryConfig{DockerConfig: filepath.Join(t.TempDir(), "config.json")}
	testkit.Check(t, os.WriteFile(cfg.DockerConfig, []byte(config), 0o600))
	for _, s := range servers {
		cfg.PlainHTTP = append(cfg.PlainHTTP, s.host)
	}
	return testkit.Must(image.NewRegistries(cfg))
}

type secret = map[string]string

// vault holds Secrets by name. A nil one exists and cannot be read.
type vault map[string]secret

var errForbidden = errors.New("forbidden; grant it")

func (v vault) read(_ context.Context, name string) (map[string][]byte, error) {
	values, ok := v[name]
	if !ok {
		return nil, secrets.ErrNotFound
	} else if values == nil {
		return nil, errForbidden
	}
	data := map[string][]byte{}
	for key, value := range values {
		data[key] = []byte(value)
	}
	return data, nil
}

// open returns a store with an empty cache.
func open(cfg Config) *Store {
	if cfg.Fleet == "" {
		cfg.Fleet = "test"
	}
	return testkit.Must(New(cfg))
}

func put(t *testing.T, cfg Config, key string, bundle []byte) string {
	t.Helper()
	ref, err := open(cfg).Put(t.Context(), key, bundle)
	testkit.Check(t, err)
	return ref
}

func wantBundle(t *testing.T, cfg Config, ref string, want []byte) {
	t.Helper()
	if got, err := open(cfg).Get(t.Context(), ref); err != nil || !bytes.Equal(got, want) {
		t.Errorf("Get(%s) = %.40q, %v; want %.40q", ref, got, err, want)
	}
}

func wantFound(t *testing.T, cfg Config, key, want string) {
	t.Helper()
	got, err := open(cfg).Find(t.Context(), key)
	if got != want || errors.Is(err, ErrNotFound) != (want == "") {
		t.Errorf("Find(%s) = %q, %v; want %q", key, got, err, want)
	}
}

func wantNoBundle(t *testing.T, cfg Config, ref string, kind error, parts ...string) {
	t.Helper()
	_, err := open(cfg).Get(t.Context(), ref)
	wantError(t, err, kind, parts...)
}

// wantError takes any kind for nil. It also checks what holds for every message.
func wantError(t *testing.T, err, kind error, parts ...string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) {
		t.Fatalf("got %v; want an error of the kind %v", err, kind)
	}
	text := err.Error()
	if strings.ContainsFunc(text, unicode.IsControl) || strings.Contains(text, password) || !strings.Contains(text, "; ") {
		t.Errorf("%q is not fit for a user", text)
	}
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q lacks %q", text, part)
		}
	}
}
