package image

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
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
