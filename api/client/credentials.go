package client

import (
	"context"
	"crypto/tls"
	"net"
	"net/url"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
)

// ErrPlaintext is the error of a call whose token would have crossed a network in plaintext. Nothing was sent.
var ErrPlaintext = status.Error(codes.Unauthenticated, "the token would leave this machine in plaintext; add client.WithTLS, or use client.WithPlaintextToken")

// WithTLS has [New] connect over TLS. config holds the authorities to trust and any client certificate. If it is
// nil, the system's authorities count.
func WithTLS(config *tls.Config) grpc.DialOption {
	return grpc.WithTransportCredentials(credentials.NewTLS(config))
}

// WithToken has a client send a bearer token with each call. Beyond loopback, that needs TLS.
func WithToken(token string) grpc.DialOption {
	return grpc.WithPerRPCCredentials(bearer{token: token})
}

// WithPlaintextToken is [WithToken] for a network that is encrypted by other means, such as a service mesh.
func WithPlaintextToken(token string) grpc.DialOption {
	return grpc.WithPerRPCCredentials(bearer{token: token, anywhere: true})
}

type bearer struct {
	token    string
	anywhere bool
}

func (bearer) RequireTransportSecurity() bool { return false } // that would rule out loopback

func (b bearer) GetRequestMetadata(ctx context.Context, uri ...string) (map[string]string, error) {
	info, _ := credentials.RequestInfoFromContext(ctx)
	if !b.anywhere && credentials.CheckSecurityLevel(info.AuthInfo, credentials.PrivacyAndIntegrity) != nil && !isLoopback(uri[0]) {
		return nil, ErrPlaintext
	}
	return map[string]string{"authorization": "Bearer " + b.token}, nil
}

// isLoopback goes by the name that was dialled, as the connection's other end may be a proxy.
func isLoopback(uri string) bool {
	u, err := url.Parse(uri)
	return err == nil && (u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback())
}
