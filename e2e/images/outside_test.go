//go:build e2e

package images

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/registry"

	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/imagekit"
)

const user, password = "robot", "hunter2"

var quiet = log.New(io.Discard, "", 0)

// outside is what a fleet under test meets beyond itself: registries, and barriers for its functions.
type outside struct {
	// host is this machine's address as containers reach it, and prefix this run's part of REGISTRY.
	host, prefix string
	// store takes pushes, which every testRegistry then serves.
	store                                              string
	trusted, untrusted, private, locked, flaky, fickle *testRegistry
	barrierURL                                         string
	barriers                                           sync.Map
	node                                               sync.Once
}

// testRegistry is a registry that a test controls. Its name is localhost:PORT, which runtimes pull from over plain
// HTTP with no setting. In the fleet's containers that name also leads to this machine, and there to TLS
// if the registry has a certificate.
type testRegistry struct {
	name, ca string
	// status, unless it is 0, is the answer to everything in a repository.
	status   atomic.Int32
	requests atomic.Int64
}

func newOutside(tb testing.TB) *outside {
	tb.Helper()
	o := &outside{prefix: imagekit.Registry(tb) + "/" + unique("e2e")}
	o.host, _, _ = net.SplitHostPort(imagekit.Registry(tb))
	images := registry.New(registry.Logger(quiet))
	o.store = o.serve(tb, "127.0.0.1:0", images, nil)
	guarded := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if u, p, _ := r.BasicAuth(); u != user || p != password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		images.ServeHTTP(w, r)
	})
	o.trusted, o.untrusted = o.newRegistry(tb, images, true), o.newRegistry(tb, images, true)
	o.private, o.locked = o.newRegistry(tb, guarded, false), o.newRegistry(tb, guarded, false)
	o.flaky, o.fickle = o.newRegistry(tb, images, false), o.newRegistry(tb, images, false)
	o.barrierURL = "http://" + o.serve(tb, o.host+":0", http.HandlerFunc(o.pass), nil)
	return o
}

func (o *outside) serve(tb testing.TB, address string, handler http.Handler, certificate *tls.Certificate) string {
	tb.Helper()
	server := &httptest.Server{Listener: testkit.Must(net.Listen("tcp", address)), Config: &http.Server{Handler: handler, ErrorLog: quiet}}
	if certificate != nil {
		server.TLS = &tls.Config{Certificates: []tls.Certificate{*certificate}}
		server.StartTLS()
	} else {
		server.Start()
	}
	tb.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.Listener.Addr().String()
}

func (o *outside) newRegistry(tb testing.TB, images http.Handler, secure bool) *testRegistry {
	tb.Helper()
	f := &testRegistry{}
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.requests.Add(1)
		if status := int(f.status.Load()); status != 0 && r.URL.Path != "/v2/" {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(status)
			if status == http.StatusNotFound {
				_, _ = io.WriteString(w, `{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}`)
			}
			return
		}
		images.ServeHTTP(w, r)
	})
	var certificate *tls.Certificate
	if secure {
		key := testkit.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
		self := &x509.Certificate{DNSNames: []string{"localhost"}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
		der := testkit.Must(x509.CreateCertificate(rand.Reader, self, self, key.Public(), key))
		certificate, f.ca = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	_, port, _ := net.SplitHostPort(o.serve(tb, "127.0.0.1:0", handler, nil))
	o.serve(tb, net.JoinHostPort(o.host, port), handler, certificate)
	f.name = "localhost:" + port
	return f
}

// settings keep a fleet to these registries. It also needs o.trusted's certificate, and o.dockerConfig.
func (o *outside) settings(alsoAllowed ...string) []string {
	plain := []string{o.private.name, o.locked.name, o.flaky.name, o.fickle.name}
	registry, _, _ := strings.Cut(o.prefix, "/")
	return []string{
		"FNFLEET_DEFAULT_IMAGE_PREFIX=" + o.prefix,
		"FNFLEET_ALLOW_IMAGE=" + strings.Join(append(append(alsoAllowed, o.prefix, o.trusted.name, o.untrusted.name), plain...), ","),
		"FNFLEET_PLAIN_HTTP_REGISTRY=" + strings.Join(append(plain, registry), ","),
		"FNFLEET_TAG_REFRESH=2s",
		"FNFLEET_RUNTIME_IMAGE=nodejs=node:test,python=python:test",
	}
}

// dockerConfig has the right password for o.private, and a wrong one for o.locked.
func (o *outside) dockerConfig() string {
	return fmt.Sprintf(`{"auths": {%s, %s}}`, login(o.private, password), login(o.locked, "wrong"))
}

func login(f *testRegistry, password string) string {
	return fmt.Sprintf(`%q: {"auth": %q}`, f.name, base64.StdEncoding.EncodeToString([]byte(user+":"+password)))
}

// shell is an image that runs its input as a script, and has says as $SAYS. No node has it yet.
func shell(says string) imagekit.Spec {
	return imagekit.Spec{Entrypoint: []string{"sh"}, Env: []string{"SAYS=" + says, "UNIQUE=" + rand.Text()}}
}

// push puts an image in REGISTRY, under the default prefix.
func (o *outside) push(tb testing.TB, name string, spec imagekit.Spec) (pinned string) {
	tb.Helper()
	return imagekit.Push(tb, o.prefix+"/"+name, spec)
}

// pushTo returns the image's names in a registry.
func (o *outside) pushTo(tb testing.TB, f *testRegistry, spec imagekit.Spec) (tagged, pinned string) {
	tb.Helper()
	name := "/" + unique("fn") + ":v1"
	return f.name + name, f.name + strings.TrimPrefix(imagekit.Push(tb, o.store+name, spec), o.store)
}

// barrier blocks the calls whose script runs its command, until it is opened.
type barrier struct {
	command string
	arrived chan struct{}
	opened  chan struct{}
}

func (o *outside) newBarrier() *barrier {
	path := "/" + rand.Text()
	g := &barrier{command: "wget -qO /dev/null " + o.barrierURL + path, arrived: make(chan struct{}, 100), opened: make(chan struct{})}
	o.barriers.Store(path, g)
	return g
}

func (o *outside) pass(_ http.ResponseWriter, r *http.Request) {
	if g, ok := o.barriers.Load(r.URL.Path); ok {
		g.(*barrier).arrived <- struct{}{}
		select {
		case <-g.(*barrier).opened:
		case <-r.Context().Done():
		}
	}
}

func (g *barrier) awaitCall(tb testing.TB) {
	tb.Helper()
	await(tb, "a call is at the barrier", func() bool { return len(g.arrived) > 0 })
	<-g.arrived
}

func (g *barrier) open() { close(g.opened) }
