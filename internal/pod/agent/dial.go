package agent

import (
	"context"
	"crypto/x509"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"github.com/fnfleet/fnfleet/internal/platform/certs"
)

// responseWindow is how much of a response gRPC buffers before the caller reads it. The rest waits in the pod, until the
// worker has the memory for it.
const responseWindow = 64 << 10

// Dial returns a connection to the agent at address. With a token that has [TLSPrefix], each end proves in a TLS
// handshake that it has the token, and there is no other way. Any other goes with every request, in plaintext.
func Dial(address, token string) (*grpc.ClientConn, error) {
	security := []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithPerRPCCredentials(credential{authorization: bearer + token})}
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
		grpc.WithMaxHeaderListSize(4*MaxLog), // an error's details travel in a header, and may hold a log
		// A starting pod is polled briskly.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.5, MaxDelay: 25 * time.Millisecond},
			MinConnectTimeout: 5 * time.Second,
		}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingInterval, Timeout: pingInterval / 2}),
		grpc.WithStaticStreamWindowSize(responseWindow),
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
