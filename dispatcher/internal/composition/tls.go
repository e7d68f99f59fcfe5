package composition

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/fnfleet/fnfleet/internal/certs"
)

// reportEvery spaces the reports of failed handshakes, which a caller repeats without end.
const reportEvery = 10 * time.Second

// MutualTLS returns the options of a server that admits only callers with a certificate from its ca.crt. It reads
// its files for each new connection, and keeps the last valid ones.
//
// A caller's certificate is checked after the handshake, and its calls are refused. Crossplane takes a failed
// handshake for a server that is not up yet, and would wait out its deadline.
func MutualTLS(read func() (certs.Files, error), log *slog.Logger) []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.Creds(&mutual{TransportCredentials: credentials.NewTLS(nil), read: read, warnOfFiles: spaced(log), warnOfHandshake: spaced(log)}),
		// The tap runs before a message is read.
		grpc.InTapHandle(func(ctx context.Context, _ *tap.Info) (context.Context, error) {
			c, ok := callerOf(ctx)
			if !ok || c.refusal != nil {
				return ctx, status.Errorf(codes.Unauthenticated, "%v; present one from the authority in the ca.crt of --crossplane-tls", c.refusal)
			}
			return ctx, nil
		}),
	}
}

type mutual struct {
	credentials.TransportCredentials
	read  func() (certs.Files, error)
	valid atomic.Pointer[tls.Config]
	// These are two, so that one kind of fault cannot hide the other.
	warnOfFiles, warnOfHandshake func(message string, args ...any)
}

// caller is the other end of a connection.
type caller struct {
	credentials.TLSInfo
	refusal error
}

func callerOf(ctx context.Context) (c caller, ok bool) {
	if p, found := peer.FromContext(ctx); found {
		c, ok = p.AuthInfo.(caller)
	}
	return c, ok
}

// serverName is the one that the caller asked for in its handshake, if any.
func serverName(ctx context.Context) string {
	c, _ := callerOf(ctx)
	return c.State.ServerName
}

func (m *mutual) Clone() credentials.TransportCredentials { return m }

func (m *mutual) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	files, err := m.read()
	config, invalid := files.Server()
	if err = cmp.Or(err, invalid); err == nil {
		m.valid.Store(config)
	} else {
		m.warnOfFiles("cannot use the certificates of --crossplane-tls; the last valid ones, if any, stay in force", "error", err)
		if config = m.valid.Load(); config == nil {
			return nil, nil, err
		}
	}

	// A caller that is told which authorities count sends no certificate of another, and could not be told why that fails.
	conn, info, err := credentials.NewTLS(&tls.Config{Certificates: config.Certificates, ClientAuth: tls.RequestClientCert, MinVersion: config.MinVersion}).ServerHandshake(raw)
	if err != nil {
		if !errors.Is(err, io.EOF) {
			m.warnOfHandshake("a handshake failed; callers must use TLS, trust the issuer of tls.crt, and call one of its names",
				"caller", raw.RemoteAddr(), "names", config.Certificates[0].Leaf.DNSNames, "error", err)
		}
		return nil, nil, err
	}
	c := caller{TLSInfo: info.(credentials.TLSInfo)}
	c.refusal = verify(c.State.PeerCertificates, config.ClientCAs)
	return conn, c, nil
}

func verify(chain []*x509.Certificate, authorities *x509.CertPool) error {
	if len(chain) == 0 {
		return errors.New("the caller has no client certificate")
	}
	options := x509.VerifyOptions{Roots: authorities, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	if _, err := chain[0].Verify(options); err != nil {
		return fmt.Errorf("the client certificate is not valid here: %w", err)
	}
	return nil
}

// spaced warns at most once in [reportEvery].
func spaced(log *slog.Logger) func(message string, args ...any) {
	sometimes := &rate.Sometimes{Interval: reportEvery}
	return func(message string, args ...any) { sometimes.Do(func() { log.Warn(message, args...) }) }
}
