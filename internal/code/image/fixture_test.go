package image

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"go.uber.org/goleak"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

const (
	password = "s3cret-password"
	amd64    = "linux/amd64"
)

func TestMain(m *testing.M) {
	home := testkit.Must(os.MkdirTemp("", "image-test"))
	for _, name := range []string{"HOME", "DOCKER_CONFIG", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "REGISTRY_AUTH_FILE"} {
		_ = os.Setenv(name, home)
	}
	_ = os.Unsetenv("DOCKER_AUTH_CONFIG")
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		_ = os.RemoveAll(home)
		os.Exit(code)
	}))
}

func parse(text string) Reference { return testkit.Must(Parse(text)) }

// wantError also checks what holds for every message.
func wantError(t *testing.T, err, kind error, parts ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got %v; want %q", err, kind)
	}
	text := err.Error()
	if len(text) > 600 || strings.ContainsFunc(text, unicode.IsControl) || strings.Contains(text, password) || !strings.Contains(text, "; ") {
		t.Errorf("%q is not fit for a caller", text)
	}
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q lacks %q", text, part)
		}
	}
}

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	file := filepath.Join(dir, name)
	testkit.Check(t, os.WriteFile(file, []byte(content), 0o700))
	return file
}

func dockerConfig(host, password string) string {
	return fmt.Sprintf(`{"auths": {%q: {"username": "user", "password": %q}}}`, host, password)
}

func secrets(configs ...string) func(context.Context) ([]authn.Keychain, error) {
	return func(context.Context) (keychains []authn.Keychain, _ error) {
		for _, config := range configs {
			keychains = append(keychains, testkit.Must(ParseDockerConfig([]byte(config))))
		}
		return keychains, nil
	}
}

// interceptor stands before a registry, and reports whether it has answered.
type interceptor func(http.ResponseWriter, *http.Request) bool

// server is a registry on loopback with the one repository "fn".
type server struct {
	*httptest.Server
	t     *testing.T
	host  string
	inner http.Handler

	mu          sync.Mutex
	interceptor interceptor
	requests    []string
}

func serve(t *testing.T, secure bool) *server {
	t.Helper()
	quiet := log.New(io.Discard, "", 0)
	s := &server{t: t, inner: registry.New(registry.Logger(quiet))}
	s.Server = httptest.NewUnstartedServer(s)
	s.Config.ErrorLog = quiet
	if secure {
		s.StartTLS()
	} else {
		s.Start()
	}
	t.Cleanup(s.Close)
	s.host = s.Listener.Addr().String()
	return s
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	s.requests = append(s.requests, r.Method+" "+r.URL.Path)
	interceptor := s.interceptor
	s.mu.Unlock()
	if interceptor == nil || !interceptor(w, r) {
		s.inner.ServeHTTP(w, r)
	}
}

func (s *server) set(g interceptor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.interceptor = g
}

func (s *server) count(part string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(s.requests), func(r string) bool { return !strings.Contains(r, part) }))
}

func (s *server) request(suffix string) Request {
	return Request{Ref: parse(s.host + "/fn" + suffix), Platform: amd64}
}

// registries returns a client that trusts s if it has a certificate.
func (s *server) registries(cfg RegistryConfig) *Registries {
	if s.TLS != nil {
		cfg.CAFile = write(s.t, s.t.TempDir(), "ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw})))
	}
	return testkit.Must(NewRegistries(cfg))
}

type object = map[string]any

func (s *server) call(method, path string, kind types.MediaType, body string) {
	req, rec := httptest.NewRequest(method, "/v2/fn/"+path, strings.NewReader(body)), httptest.NewRecorder()
	req.Header.Set("Content-Type", string(kind))
	if s.inner.ServeHTTP(rec, req); rec.Code >= 300 {
		s.t.Fatalf("%s %s: %s", method, path, rec.Body)
	}
}

func describe(kind types.MediaType, content object) (descriptor object, body string) {
	data := testkit.Must(json.Marshal(content))
	return object{"mediaType": kind, "size": len(data), "digest": fmt.Sprintf("sha256:%x", sha256.Sum256(data))}, string(data)
}

func (s *server) manifest(tag string, kind types.MediaType, content object) object {
	content["schemaVersion"] = 2
	descriptor, body := describe(kind, content)
	s.call(http.MethodPut, "manifests/"+tag, kind, body)
	return descriptor
}

// artifact pushes a manifest whose layer is not there, so that reading it would fail.
func (s *server) artifact(tag string, kind types.MediaType, config object) object {
	descriptor, body := describe(kind, config)
	s.call(http.MethodPost, fmt.Sprint("blobs/uploads/?digest=", descriptor["digest"]), kind, body)
	return s.manifest(tag, types.OCIManifestSchema1, object{"config": descriptor, "layers": []object{{"digest": digest, "size": 1}}})
}

// pushFor pushes an image that tests tell from others by its user.
func (s *server) pushFor(tag, user, platform string) object {
	parts := strings.Split(platform+"/", "/")
	descriptor := s.artifact(tag, types.OCIConfigJSON, object{"os": parts[0], "architecture": parts[1], "variant": parts[2],
		"config": object{"User": user, "Entrypoint": []string{"/fn"}, "Cmd": []string{"-v"}}})
	descriptor["platform"] = object{"os": parts[0], "architecture": parts[1], "variant": parts[2]}
	return descriptor
}

func (s *server) push(tag, user string) (digest string) {
	return fmt.Sprint(s.pushFor(tag, user, amd64)["digest"])
}

func (s *server) remove(tag string) { s.call(http.MethodDelete, "manifests/"+tag, "", "") }

func status(code int) interceptor {
	return func(w http.ResponseWriter, _ *http.Request) bool {
		http.Error(w, "\x1b[2J\n"+strings.Repeat(password, 1000), code)
		return true
	}
}

func on(part string, g interceptor) interceptor {
	return func(w http.ResponseWriter, r *http.Request) bool {
		return strings.Contains(r.URL.Path, part) && g(w, r)
	}
}

// hang holds requests until release is closed, or for ever if it is nil.
func hang(release chan struct{}) interceptor {
	return func(_ http.ResponseWriter, r *http.Request) bool {
		select {
		case <-release:
			return false
		case <-r.Context().Done():
			return true
		}
	}
}

func basicAuth(w http.ResponseWriter, r *http.Request) bool {
	if _, got, _ := r.BasicAuth(); got == password {
		return false
	}
	w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
	return status(http.StatusUnauthorized)(w, r)
}

func tokenAuth(realm string) interceptor {
	return func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/token" {
			if !basicAuth(w, r) {
				_, _ = io.WriteString(w, `{"token": "pass"}`)
			}
			return true
		}
		if r.Header.Get("Authorization") == "Bearer pass" {
			return false
		}
		w.Header().Set("WWW-Authenticate", `Bearer realm="`+realm+`/token",service="test"`)
		return status(http.StatusUnauthorized)(w, r)
	}
}
