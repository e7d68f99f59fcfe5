package image

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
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
	keychain authn.Keychain
	wire     *wire
	helpers  chan struct{} // bounds the reads of the keychain that are under way
}

// NewRegistries checks cfg. It asks no registry.
func NewRegistries(cfg RegistryConfig) (*Registries, error) {
	r := &Registries{keychain: authn.DefaultKeychain, helpers: make(chan struct{}, 16)}
	if cfg.DockerConfig != "" {
		file := fileKeychain(cfg.DockerConfig)
		if _, err := file.load(); err != nil {
			return nil, fmt.Errorf("--docker-config: %w; name a config.json as docker login writes it, or its folder", err)
		}
		r.keychain = file
	}
	roots, err := loadRoots(cfg.CAFile)
	if err != nil {
		return nil, fmt.Errorf("--registry-ca: %w; name a file of PEM certificates", err)
	}
	r.wire = &wire{plain: map[string]bool{}, base: &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		TLSClientConfig:     &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: lookupTimeout,
		ForceAttemptHTTP2:   true,
		// Every later lookup would share a connection that has silently died.
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: lookupTimeout, PingTimeout: lookupTimeout},
		MaxIdleConns:           64,
		IdleConnTimeout:        90 * time.Second,
		MaxResponseHeaderBytes: 256 << 10,
	}}
	for _, host := range cfg.PlainHTTP {
		if !isHost(host) {
			return nil, fmt.Errorf("--plain-http-registry %q is not a host; write HOST[:PORT], with no scheme or path", host)
		}
		r.wire.plain[plainKey(host)] = true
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

// ask runs question with each credential of req in turn, and then with the Docker config's or none.
func (r *Registries) ask(ctx context.Context, req Request, question func(*session) error) error {
	repo, err := r.repository(req.Ref)
	if err != nil {
		return err
	}
	auths, absent, err := requestAuths(ctx, req, repo)
	if err != nil {
		return err
	}

	var refusal error
	for i := 0; i <= len(auths); i++ {
		s := &session{ref: req.Ref, repo: repo, wire: r.wire, sent: len(auths) > 0}
		var auth authn.Authenticator
		var unread error
		if i < len(auths) {
			auth = auths[i]
		} else if auth, unread = r.configAuth(ctx, repo); unread != nil {
			auth = authn.Anonymous // a public image needs no credentials
		}
		s.sent = s.sent || auth != authn.Anonymous

		if err = s.open(ctx, auth); err == nil {
			err = question(s)
		}
		// Some registries hide what a caller may not see, so others may find what this one did not.
		missing := errors.Is(err, ErrNotFound)
		switch {
		case !missing && !errors.Is(err, ErrDenied):
			return err
		case unread != nil && !errors.Is(refusal, ErrNotFound):
			refusal = Errorf(ErrDenied, "image %s may need the Docker config's credentials, which could not be read and were not sent: %s; mend the file or helper of --docker-config, or use imagePullSecrets",
				req.Ref, tame(unread.Error()))
		case refusal == nil, missing && auth != authn.Anonymous:
			refusal = err
		}
	}
	if absent != "" && errors.Is(refusal, ErrDenied) {
		return Errorf(ErrDenied, "there is no %s, and %v", absent, refusal)
	}
	return refusal
}

func (r *Registries) repository(ref Reference) (name.Repository, error) {
	host, path := locate(ref.Repository)
	if _, err := Parse(ref.String()); err != nil {
		return name.Repository{}, err
	}
	if wanders(path) || !isHost(host) || ref.Tag+ref.Range+ref.Digest == "" {
		return name.Repository{}, Errorf(ErrMalformed, "%q names no image that a registry could hold; write REGISTRY/PATH:TAG", ref)
	}
	registry, err := r.wire.registry(host)
	if err != nil {
		return name.Repository{}, malformed(ref.String())
	}
	return registry.Repo(path), nil
}

// requestAuths returns what the keychains of req hold for repo, and the first of them that is absent.
func requestAuths(ctx context.Context, req Request, repo name.Repository) (auths []authn.Authenticator, absent Absent, err error) {
	if req.Keychains == nil {
		return nil, "", nil
	}
	fail := func(err error) error {
		switch kind := kindOf(err); {
		case kind == nil:
			return Errorf(ErrUnreachable, "cannot get the credentials for image %s: %s; check its imagePullSecrets", req.Ref, tame(err.Error()))
		case errors.Is(kind, ErrNotFound): // it would pass for the image being gone, and drop the pin
			return Errorf(ErrDenied, "%s", err.Error())
		}
		return err
	}
	keychains, err := req.Keychains(ctx)
	if err != nil {
		return nil, "", fail(err)
	}
	for _, keychain := range keychains {
		if missing, ok := keychain.(Absent); ok && absent == "" {
			absent = missing
		}
		auth, err := authn.Resolve(ctx, keychain, repo)
		if err != nil {
			return nil, "", fail(err)
		}
		if auth != authn.Anonymous {
			auths = append(auths, auth)
		}
	}
	return auths, absent, nil
}

// configAuth asks the Docker config. Its library cannot stop a helper that hangs, so one is left behind,
// in time to try without it.
func (r *Registries) configAuth(ctx context.Context, repo name.Repository) (authn.Authenticator, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout/2)
	defer cancel()
	late := errors.New("its credential helper does not answer")
	select {
	case r.helpers <- struct{}{}:
	case <-ctx.Done():
		return nil, late
	}
	var auth authn.Authenticator
	done := make(chan error, 1)
	go func() {
		defer func() { <-r.helpers }()
		var err error
		auth, err = r.keychain.Resolve(repo)
		done <- err
	}()
	select {
	case err := <-done:
		if err != nil {
			cause, _, _ := strings.Cut(err.Error(), ", out:") // a helper's output follows, and may hold anything
			return nil, errors.New(cause)
		}
		return auth, nil
	case <-ctx.Done():
		return nil, late
	}
}
