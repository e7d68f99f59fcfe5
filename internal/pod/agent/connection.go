package agent

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/protocol/joblog"
)

const (
	// TLSPrefix before a token has [Dial] use TLS. The pod registry stores the token of a container with it.
	TLSPrefix = "tls:"
	// serverName is the name in an agent's certificate.
	serverName = "agent.fnfleet.invalid"
	// responseWindow is how much of a response gRPC buffers before the caller reads it. The rest waits in the pod, until
	// the worker has the memory for it.
	responseWindow = 64 << 10
	// streamWindow is how much of a streamed output may be on its way.
	streamWindow = 1 << 20
)

// Dial returns a connection to the agent at address. With a token that has [TLSPrefix], each end proves in a TLS
// handshake that it has the token. Any other token is sent with each request in plaintext, which is only for loopback.
func Dial(address, token string) (*grpc.ClientConn, error) {
	return dial(address, token, responseWindow)
}

// DialForStream is [Dial] for one streamed input or output, which must neither wait for each round trip nor hold up other calls.
func DialForStream(address, token string) (*grpc.ClientConn, error) {
	return dial(address, token, streamWindow)
}

func dial(address, token string, streamWindow int32) (*grpc.ClientConn, error) {
	security := []grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithPerRPCCredentials(credential{authorization: bearer + token}),
	}
	if token, secure := strings.CutPrefix(token, TLSPrefix); secure {
		config, err := tlsConfig(token, x509.ExtKeyUsageClientAuth, certs.Files.Client)
		if err != nil {
			return nil, err
		}
		security = []grpc.DialOption{grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithAuthority(serverName)}
	}
	conn, err := grpc.NewClient("passthrough:///"+address, append(security,
		grpc.WithNoProxy(),
		grpc.WithDisableRetry(),
		grpc.WithMaxHeaderListSize(4*joblog.Max), // an error's details travel in a header, and may hold a log
		// A short backoff, so that a starting pod is called as soon as it listens.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.5, MaxDelay: 25 * time.Millisecond},
			MinConnectTimeout: 5 * time.Second,
		}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingInterval, Timeout: pingInterval / 2}),
		grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithStaticConnWindowSize(window),
	)...)
	if err != nil {
		return nil, fmt.Errorf("dial pod at %s: %w", address, err)
	}
	return conn, nil
}

type credential map[string]string

func (c credential) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return c, nil
}

func (credential) RequireTransportSecurity() bool { return false }

// tlsConfig returns the configuration of one end, worker or agent, from an authority that the token derives. The
// function's own server gets certificates of a different authority, so that it cannot pass for either end.
func tlsConfig(token string, usage x509.ExtKeyUsage, end func(certs.Files) (*tls.Config, error)) (*tls.Config, error) {
	authority, err := certs.Derive(serverName + " " + token)
	if err != nil {
		return nil, err
	}
	files, err := authority.Issue(usage, serverName)
	if err != nil {
		return nil, err
	}
	config, err := end(files)
	if err != nil {
		return nil, err
	}
	config.MinVersion, config.SessionTicketsDisabled, config.DynamicRecordSizingDisabled = tls.VersionTLS13, true, true
	return config, nil
}

const (
	// tlsHandshakeByte is the first byte that a TLS client sends. HTTP/2's is 'P'.
	tlsHandshakeByte = 0x16
	// headerSize is the size of a TLS record's header, whose last two bytes are the length of the record's body.
	headerSize = 5
	// handshakeTimeout is how long a new connection has for its handshake.
	handshakeTimeout = 10 * time.Second
)

// relay lets the agent and the function's own gRPC server share the pod's one port. The agent takes plaintext, and TLS
// that names [serverName]. Other TLS connections are piped to the function's server, still encrypted.
type relay struct {
	credentials.TransportCredentials // of plaintext

	ctx    context.Context
	secure credentials.TransportCredentials
	server func() *Server
}

func newRelay(ctx context.Context, token string) *relay {
	// An agent that is called in plaintext never makes keys.
	config := sync.OnceValues(func() (*tls.Config, error) { return tlsConfig(token, x509.ExtKeyUsageServerAuth, certs.Files.Server) })
	lazy := &tls.Config{MinVersion: tls.VersionTLS13, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return config() }}
	noServer := func() *Server { return nil }
	return &relay{TransportCredentials: insecure.NewCredentials(), ctx: ctx, secure: credentials.NewTLS(lazy), server: noServer}
}

// ServerHandshake implements [credentials.TransportCredentials].
func (r *relay) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	unwatch := context.AfterFunc(r.ctx, func() { _ = conn.Close() })
	defer unwatch()
	header := peek(conn, headerSize)
	if header == nil {
		return nil, nil, io.EOF
	}
	if header[0] != tlsHandshakeByte {
		return r.TransportCredentials.ServerHandshake(conn)
	}
	// The name is in the clear in the first record. A false one gains nothing, as both servers demand a certificate.
	server := r.server()
	if server == nil || bytes.Contains(peek(conn, headerSize+int(binary.BigEndian.Uint16(header[3:]))), []byte(serverName)) {
		return r.secure.ServerHandshake(conn)
	}
	if function, err := new(net.Dialer).DialContext(r.ctx, "tcp", server.Address); err == nil {
		_ = conn.SetDeadline(time.Time{})
		go pipe(function, conn)
		pipe(conn, function)
	}
	return nil, nil, io.EOF
}

func pipe(to, from net.Conn) {
	_, _ = io.Copy(to, from) // either end's error reaches the other as a closed connection
	_ = to.Close()
}

// peek returns a connection's first bytes and leaves them in the socket. If they do not come, it returns nil and
// closes the connection.
func peek(conn net.Conn, size int) []byte {
	buffer, n := make([]byte, size), 0
	if raw, err := conn.(syscall.Conn).SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool {
			n, _, err = syscall.Recvfrom(int(fd), buffer, syscall.MSG_PEEK)
			return !errors.Is(err, syscall.EAGAIN) && (n <= 0 || n == size)
		})
	}
	if n < size {
		_ = conn.Close()
		return nil
	}
	return buffer
}
