package docker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/registry"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// fakeEngine does on cue what a real one does only by chance.
type fakeEngine struct {
	*Backend
	server  *httptest.Server
	events  chan string
	away    atomic.Bool
	refused atomic.Int32 // pings, while it is away
}

func useEngine(t *testing.T, host string) {
	t.Helper()
	t.Setenv("DOCKER_HOST", host)
	t.Setenv("DOCKER_CERT_PATH", "")
	t.Setenv("DOCKER_API_VERSION", "")
}

// openFake returns a backend that has subscribed to an engine whose requests for images go to images.
func openFake(t *testing.T, cfg Config, images http.HandlerFunc) *fakeEngine {
	t.Helper()
	f := &fakeEngine{events: make(chan string)}
	f.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Api-Version", "1.41")
		switch path := strings.TrimPrefix(r.URL.Path, "/v1.41"); {
		case f.away.Load():
			f.refused.Add(1)
			panic(http.ErrAbortHandler)
		case path == "/events":
			for {
				w.(http.Flusher).Flush()
				select {
				case event := <-f.events:
					_, _ = io.WriteString(w, event)
				case <-r.Context().Done():
					return
				}
			}
		case strings.HasPrefix(path, "/images/"):
			images(w, r)
		default:
			_, _ = io.WriteString(w, `{"Os": "linux", "Arch": "amd64", "NCPU": 2}`)
		}
	}))
	t.Cleanup(f.server.Close)
	useEngine(t, "tcp://"+f.server.Listener.Addr().String())
	cfg.Log = testkit.Log(t)
	f.Backend = testkit.Must(Open(t.Context(), cfg))
	t.Cleanup(f.Close)
	f.awaitGeneration(t, 1)
	return f
}

func (f *fakeEngine) awaitGeneration(t *testing.T, want uint64) {
	t.Helper()
	testkit.Eventually(t, "the cache is emptied", func() bool {
		_, generation, _ := f.tags.get(image.Reference{})
		return generation >= want
	})
}

// numbered has the image fn:1 only, and gives it the number of the request as its id.
func numbered(requests *atomic.Int32) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		n := requests.Add(1)
		if strings.Contains(r.URL.Path, "none") {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = fmt.Fprintf(w, `{"Id": "%d", "RepoTags": ["fn:1"], "Os": "linux", "Architecture": "amd64"}`, n)
	}
}

func (f *fakeEngine) wantID(t *testing.T, want string) {
	t.Helper()
	got, err := f.Local(t.Context(), image.Reference{Repository: "fn", Tag: "1"})
	if err != nil || got.Pinned != want {
		t.Fatalf("got %+v, %v; want the id %s", got, err, want)
	}
}

func (f *fakeEngine) wantKind(t *testing.T, repository string, kind error) {
	t.Helper()
	if _, err := f.Local(t.Context(), image.Reference{Repository: repository, Tag: "1"}); !errors.Is(err, kind) {
		t.Errorf("%s: got error %v, want %v", repository, err, kind)
	}
}

func TestOpenWithoutAnEngine(t *testing.T) {
	useEngine(t, "unix://"+filepath.Join(t.TempDir(), "s"))
	_, err := Open(t.Context(), Config{})
	wantError(t, err, "is not running; start it")
}

func TestLocalRemembersUntilAnEvent(t *testing.T) {
	var requests atomic.Int32
	f := openFake(t, Config{}, numbered(&requests))
	for range 2 {
		f.wantID(t, "1")
		f.wantKind(t, "none", image.ErrNotFound)
		f.wantKind(t, "sha256", image.ErrNotFound) // the engine finds an image whose id starts with 1
		f.wantKind(t, "a/../fn", image.ErrNotFound)
	}
	f.events <- "{}\n"
	f.awaitGeneration(t, 2)
	f.wantID(t, "4")
}

func TestLocalForgetsAnAnswerThatAnEventOvertook(t *testing.T) {
	var (
		requests atomic.Int32
		f        *fakeEngine
	)
	f = openFake(t, Config{}, func(w http.ResponseWriter, r *http.Request) {
		if requests.Load() == 0 {
			f.tags.empty()
		}
		numbered(&requests)(w, r)
	})
	f.wantID(t, "1")
	f.wantID(t, "2")
	f.wantID(t, "2")
}

func TestLocalOutlastsTheEngine(t *testing.T) {
	f := openFake(t, Config{}, numbered(new(atomic.Int32)))
	f.wantID(t, "1")

	f.away.Store(true)
	f.server.CloseClientConnections()
	testkit.Eventually(t, "the backend tries again", func() bool { return f.refused.Load() > 0 })
	f.wantID(t, "1")
	f.wantKind(t, "none", image.ErrUnreachable)

	f.away.Store(false)
	f.awaitGeneration(t, 2)
	f.wantID(t, "2")
	f.wantKind(t, "none", image.ErrNotFound)
}

func TestCacheIsBounded(t *testing.T) {
	var c tagCache
	for i := range maxTags + 10 {
		c.put(image.Reference{Tag: fmt.Sprint(i)}, answer{}, 0)
	}
	wantEqual(t, "entries", len(c.answers), maxTags)
}

var private = "registry.example/fn@sha256:" + strings.Repeat("a", 64)

func TestPullIsShared(t *testing.T) {
	var (
		pulls, looks atomic.Int32
		pulled       atomic.Bool
		release      = make(chan struct{})
		keychain     = testkit.Must(image.ParseDockerConfig([]byte(`{"auths": {"registry.example": {"username": "u", "password": "p"}}}`)))
	)
	f := openFake(t, Config{Keychain: keychain}, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			pulls.Add(1)
			wantEqual(t, "credentials", testkit.Must(authconfig.Decode(r.Header.Get(registry.AuthHeader))),
				&registry.AuthConfig{Username: "u", Password: "p", ServerAddress: "registry.example"})
			<-release
			pulled.Store(true)
		} else if looks.Add(1); !pulled.Load() {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = io.WriteString(w, "{}")
	})

	// The one that began the pull gives up, and the others lose nothing.
	var callers sync.WaitGroup
	first, cancel := context.WithCancel(t.Context())
	callers.Go(func() { _, _ = f.ensureImage(first, private) })
	testkit.Eventually(t, "the pull begins", func() bool { return pulls.Load() == 1 })
	cancel()
	callers.Wait()
	before, errs := looks.Load(), make([]error, 4)
	for i := range errs {
		callers.Go(func() { _, errs[i] = f.ensureImage(t.Context(), private) })
	}
	testkit.Eventually(t, "all have missed the image", func() bool { return int(looks.Load()-before) >= len(errs) })
	close(release)
	callers.Wait()
	testkit.Check(t, errors.Join(errs...))
	wantEqual(t, "pulls", pulls.Load(), int32(1))
}

func TestPullFailsInItsStream(t *testing.T) {
	f := openFake(t, Config{Keychain: authn.NewMultiKeychain()}, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = io.WriteString(w, `{"status": "Pulling"} {"errorDetail": {"message": "unauthorized:\nwho are you?"}}`)
	})
	_, err := f.ensureImage(t.Context(), private)
	wantPullFailure(t, err, "who are you?", "--docker-config")
}

func wantPullFailure(t *testing.T, err error, parts ...string) {
	t.Helper()
	if fault, ok := errors.AsType[*problem.Error](err); !ok || !fault.Permanent || fault.Reason != fnfleetv1.ReasonImagePullFailed {
		t.Errorf("got error %#v, want a permanent failure to pull", err)
	}
	wantError(t, err, parts...)
}
