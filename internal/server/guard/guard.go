// Package guard protects a role's listeners. It encrypts their connections, authenticates a caller before any body is
// read, and keeps other sites' web pages out. What a caller may then do is for the service to decide.
package guard

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/server/access"
)

// reportEvery limits the rate of warnings, as a caller can repeat a fault without end.
const reportEvery = 10 * time.Second

// Config describes a guard.
type Config struct {
	// TLS is nil for plaintext.
	TLS *TLS
	// Callers is nil to admit anyone that TLS does.
	Callers *access.CallerList
	Hosts   Hosts
	Log     *slog.Logger
}

// Guard protects one or more listeners.
type Guard struct {
	Config
	// Each has its own rate limit, so that one kind of fault cannot hide the other.
	warnOfHandshake, warnOfRefusal func(message string, args ...any)
}

// New returns a guard.
func New(cfg Config) *Guard {
	return &Guard{Config: cfg, warnOfHandshake: rateLimitedWarn(cfg.Log), warnOfRefusal: rateLimitedWarn(cfg.Log)}
}

// identify returns the caller of a request with these values of the header Authorization.
func (g *Guard) identify(authorization []string, certificate access.Certificate) (access.Caller, error) {
	if len(authorization) == 0 {
		return g.Callers.Identify("", certificate)
	}
	words := strings.Fields(strings.Join(authorization, " "))
	if len(words) != 2 || !strings.EqualFold(words[0], "Bearer") {
		return access.Caller{}, problem.Errorf(problem.Unauthenticated, "the header Authorization is not a bearer token").
			WithFix(`send it once, as "Bearer TOKEN"`)
	}
	return g.Callers.Identify(words[1], certificate)
}

// rateLimitedWarn warns at most once in [reportEvery].
func rateLimitedWarn(log *slog.Logger) func(message string, args ...any) {
	sometimes := &rate.Sometimes{Interval: reportEvery}
	return func(message string, args ...any) { sometimes.Do(func() { log.Warn(message, args...) }) }
}

// TLS is a server's certificates. It reads its files for each new connection.
type TLS struct {
	// Mutual demands of every gRPC call a certificate from ca.crt, whatever its name.
	Mutual bool

	flag  string
	read  func() (certs.Files, error)
	valid atomic.Pointer[loaded]
	warn  func(message string, args ...any)
}

type loaded struct {
	files certs.Files
	pair  tls.Certificate
	// clients is nil without ca.crt.
	clients *x509.CertPool
}

// NewTLS returns the certificates that a flag names.
func NewTLS(flag string, read func() (certs.Files, error), log *slog.Logger) *TLS {
	return &TLS{flag: flag, read: read, warn: rateLimitedWarn(log)}
}

// Load puts the files in force. An invalid certificate or key leaves the last valid pair, so that a renewal cannot take
// the fleet down. The callers' authorities are always those that can be read now, so that no fault keeps a removed one trusted.
func (t *TLS) Load() error {
	files, unreadable := t.read()
	last := t.valid.Load()
	if unreadable == nil && last != nil && last.files != nil && maps.EqualFunc(files, last.files, bytes.Equal) {
		return nil
	}
	var noPair, noCA error
	next := &loaded{files: files}
	next.pair, noPair = files.Pair()
	if t.Mutual || len(files[certs.CAFile]) > 0 {
		next.clients, noCA = files.Authorities()
	}
	err := cmp.Or(unreadable, noPair, noCA)
	if err != nil && last == nil {
		return err
	}
	if err != nil {
		next.files = nil // so that the next call reports the fault again
	}
	if noPair != nil {
		next.pair = last.pair
	}
	t.valid.Store(next)
	return err
}

// HasAuthorities says whether clients' certificates can be checked. t may be nil.
func (t *TLS) HasAuthorities() bool { return t != nil && t.valid.Load().clients != nil }

// tlsConfig returns the configuration of a new connection.
//
// A client's certificate is only asked for, and [TLS.verify] checks it later. So a probe needs none, and a refusal can say why:
// Crossplane takes a failed handshake for a server that is not up yet, and would wait out its deadline.
func (g *Guard) tlsConfig() (*tls.Config, error) {
	err := g.TLS.Load()
	if err != nil {
		g.TLS.warn("cannot use the certificates of "+g.TLS.flag+"; the last valid tls.crt and tls.key, if any, stay in force", "error", err)
	}
	valid := g.TLS.valid.Load()
	if valid == nil {
		return nil, err
	}
	config := &tls.Config{Certificates: []tls.Certificate{valid.pair}, MinVersion: tls.VersionTLS12}
	// ClientCAs stays unset. With it, a client would withhold a certificate from another authority, and could not be told why.
	if g.TLS.Mutual || g.Callers != nil {
		config.ClientAuth = tls.RequestClientCert
	}
	return config, nil
}

func (g *Guard) handshakeFailed(args ...any) {
	if valid := g.TLS.valid.Load(); valid != nil {
		g.warnOfHandshake("a handshake failed; callers must use TLS, trust the issuer of tls.crt, and call one of its names",
			append(args, "names", valid.pair.Leaf.DNSNames)...)
	}
}

// verify checks the certificate of a connection, whose state is nil if it is plaintext.
func (t *TLS) verify(state *tls.ConnectionState) access.Certificate {
	if state == nil || len(state.PeerCertificates) == 0 {
		return access.Certificate{Fault: access.ErrNoCertificate}
	}
	options := x509.VerifyOptions{
		Roots: t.valid.Load().clients, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if options.Roots == nil { // which would mean the system's
		return access.Certificate{Fault: errors.New("no client certificate is valid here, as the fleet has no ca.crt")}
	}
	for _, intermediate := range state.PeerCertificates[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	if _, err := state.PeerCertificates[0].Verify(options); err != nil {
		return access.Certificate{Fault: fmt.Errorf("the client certificate is not valid here: %w", err)}
	}
	return access.Certificate{Leaf: state.PeerCertificates[0]}
}
