package image

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// lookupTimeout bounds a whole lookup.
const lookupTimeout = 10 * time.Second

// RegistryConfig says how to reach registries.
type RegistryConfig struct {
	DockerConfig string   // --docker-config: a config.json or its folder, read at each lookup; empty for Docker's default
	CAFile       string   // --registry-ca: PEM, trusted in addition to the system's roots
	PlainHTTP    []string // --plain-http-registry: HOST[:PORT] that may be reached without TLS
}

// Registries asks registries about images. It is safe for concurrent use.
type Registries struct {
	keychain  authn.Keychain
	transport *guardedTransport
	helpers   chan struct{} // bounds the reads of the keychain that are under way
}

// NewRegistries checks cfg. It asks no registry.
func NewRegistries(cfg RegistryConfig) (*Registries, error) {
	r := &Registries{keychain: authn.DefaultKeychain, helpers: make(chan struct{}, 16)}
	if cfg.DockerConfig != "" {
		file := fileKeychain(cfg.DockerConfig)
		if _, err := file.load(); err != nil {
			return nil, problem.Errorf(problem.Unknown, "--docker-config: %w", err).
				WithFix("name a config.json as docker login writes it, or its folder")
		}
		r.keychain = file
	}
	roots, err := loadRoots(cfg.CAFile)
	if err != nil {
		return nil, problem.Errorf(problem.Unknown, "--registry-ca: %w", err).WithFix("name a file of PEM certificates")
	}
	r.transport = &guardedTransport{plain: map[string]bool{}, base: &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		TLSClientConfig:     &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: lookupTimeout,
		ForceAttemptHTTP2:   true,
		// Without pings, every later lookup would share a connection that has silently died.
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: lookupTimeout, PingTimeout: lookupTimeout},
		MaxIdleConns:           64,
		IdleConnTimeout:        90 * time.Second,
		MaxResponseHeaderBytes: 256 << 10,
	}}
	for _, host := range cfg.PlainHTTP {
		if !isHost(host) {
			return nil, problem.Errorf(problem.Unknown, "--plain-http-registry %q is not a host", host).
				WithFix("write HOST[:PORT], with no scheme or path")
		}
		r.transport.plain[plainKey(host)] = true
	}
	return r, nil
}

var hostPattern = regexp.MustCompile(`^(\w([\w.-]*\w)?|\[[[:xdigit:]:.]+\])(:\d{1,5})?$`)

func isHost(text string) bool { return hostPattern.MatchString(text) }

// loadRoots returns nil, which means the system's roots, if there is no file.
func loadRoots(file string) (*x509.CertPool, error) {
	if file == "" {
		return nil, nil
	}
	pem, err := os.ReadFile(file) //nolint:gosec // the operator names it
	if err != nil {
		return nil, err
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no certificate", file)
	}
	return roots, nil
}

// Keychain returns the credentials of the Docker config.
func (r *Registries) Keychain() authn.Keychain { return r.keychain }

// FullRepository returns the canonical spelling of HOST/PATH. The host must be written out, even for Docker Hub.
func FullRepository(text string) (repository string, ok bool) {
	first, _, hasPath := strings.Cut(text, "/")
	host, path := locate(text)
	if !hasPath || !IsRepository(text) || host != canonicalHost(first) || !isHost(host) || hasDotSegment(path) {
		return "", false
	}
	return host + "/" + path, true
}

// Access asks to move content to or from a repository.
type Access struct {
	Repository string              // as from [FullRepository]
	Auth       authn.Authenticator // nil for the Docker config's
	Push       bool
	MaxBytes   int64 // of one answer
}

// Transfer is a login to one repository, for content that is too large for a lookup.
type Transfer struct {
	Repository name.Repository
	Puller     *remote.Puller
	Pusher     *remote.Pusher

	session *session
}

// Open logs in.
func (r *Registries) Open(ctx context.Context, access Access) (*Transfer, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	host, path := locate(access.Repository)
	registry, err := r.transport.registry(host)
	if err != nil {
		return nil, malformed(access.Repository)
	}
	repo, auth := registry.Repo(path), access.Auth
	if auth == nil {
		if auth, err = r.configAuth(ctx, repo); err != nil {
			return nil, problem.Errorf(ErrUnusable, "cannot read the Docker config's credentials for %s: %s", host, oneLine(err.Error())).
				WithFix("fix the file or helper of --docker-config")
		}
	}
	scope := transport.PullScope
	if access.Push {
		scope = transport.PushScope
	}
	s := &session{ref: Reference{Repository: access.Repository}, repo: repo, transport: r.transport, sent: auth != authn.Anonymous}
	authorised, err := s.open(ctx, auth, blobTransport{r.transport, access.MaxBytes}, scope)
	if err != nil {
		return nil, err
	}
	pusher, err := remote.NewPusher(remote.WithTransport(authorised),
		remote.WithRetryBackoff(remote.Backoff{Duration: 100 * time.Millisecond, Factor: 3, Steps: 3}))
	if err != nil {
		return nil, s.explain(err, badLogin, nil)
	}
	return &Transfer{Repository: repo, Puller: s.puller, Pusher: pusher, session: s}, nil
}

// Explain gives an error of the puller or the pusher a reason, and a message that holds no credential.
// A 404 gives absent, unless that is nil.
func (t *Transfer) Explain(err, absent error) error {
	return t.session.explain(err, "an answer that cannot be used", absent)
}
