package agent

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/fnfleet/fnfleet/internal/platform/certs"
)

const (
	// tlsHandshake is the first byte that a TLS client sends. HTTP/2's is 'P'.
	tlsHandshake = 0x16
	// headerSize is that of a TLS record. The header ends with the length of the rest.
	headerSize = 5
	// silenceLimit is how long a new connection has for its handshake.
	silenceLimit = 10 * time.Second
)

// relay sorts the connections to a pod's port. Those in plaintext, and those in TLS that name the agent, are the
// agent's. The others are for the function's own server, which so needs no port of the pod's, and whose calls the
// agent cannot read.
type relay struct {
	credentials.TransportCredentials // of plaintext

	ctx    context.Context
	secure credentials.TransportCredentials
	server func() *Server
}

func newRelay(ctx context.Context, token string) *relay {
	// An agent that is called in plaintext never makes keys.
	config := sync.OnceValues(func() (*tls.Config, error) { return tlsConfig(token, x509.ExtKeyUsageServerAuth, certs.Files.Server) })
	return &relay{
		TransportCredentials: insecure.NewCredentials(), ctx: ctx, server: func() *Server { return nil },
		secure: credentials.NewTLS(&tls.Config{MinVersion: tls.VersionTLS13, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return config() }}),
	}
}

// ServerHandshake implements [credentials.TransportCredentials].
func (r *relay) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	unwatch := context.AfterFunc(r.ctx, func() { _ = conn.Close() })
	defer unwatch()
	header := peek(conn, headerSize)
	if header == nil {
		return nil, nil, io.EOF
	}
	if header[0] != tlsHandshake {
		return r.TransportCredentials.ServerHandshake(conn)
	}
	// The name is in the clear in the first record. A client that misleads gains nothing: both servers check it.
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
