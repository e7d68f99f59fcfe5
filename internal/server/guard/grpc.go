package guard

import (
	"context"
	"errors"
	"io"
	"net"
	"reflect"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/server/access"
)

const (
	healthService = "/grpc.health.v1.Health/"
	// recheckEvery is how often the caller of a stream is identified again.
	recheckEvery = time.Second
)

// ServerOptions guard a gRPC server. They include its only tap handle, which runs before any message is read.
func (g *Guard) ServerOptions() (options []grpc.ServerOption) {
	if g.TLS != nil {
		options = append(options, grpc.Creds(handshaker{credentials.NewTLS(nil), g}))
	}
	switch {
	case g.TLS != nil && g.TLS.Mutual:
		options = append(options, grpc.InTapHandle(g.admitCertified))
	case g.Callers != nil:
		options = append(options, grpc.InTapHandle(g.admitListed), grpc.ChainStreamInterceptor(g.recheck))
	}
	return options
}

func (g *Guard) admitCertified(ctx context.Context, _ *tap.Info) (context.Context, error) {
	if fault := connectionOf(ctx).certificate.Fault; fault != nil {
		return ctx, problem.Errorf(problem.Unauthenticated, "%w", fault).
			WithFix("present one from the authority in the ca.crt of %s", g.TLS.flag)
	}
	return ctx, nil
}

func (g *Guard) admitListed(ctx context.Context, info *tap.Info) (context.Context, error) {
	if strings.HasPrefix(info.FullMethodName, healthService) {
		return ctx, nil
	}
	caller, err := g.identify(info.Header["authorization"], connectionOf(ctx).certificate)
	if err != nil {
		from, _ := peer.FromContext(ctx)
		g.warnOfRefusal("a caller was refused", "caller", from.Addr, "error", err)
		return ctx, err
	}
	return access.With(ctx, caller), nil
}

// recheck ends a stream once its caller is gone from the access file, or has other rights.
func (g *Guard) recheck(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	if strings.HasPrefix(info.FullMethod, healthService) {
		return handle(server, stream)
	}
	ctx, end := context.WithCancelCause(stream.Context())
	defer end(nil)
	go g.endIfRightsChange(ctx, end, metadata.ValueFromIncomingContext(ctx, "authorization"), connectionOf(ctx).certificate)
	err := handle(server, streamWithContext{stream, ctx})
	if cause, ok := status.FromError(context.Cause(ctx)); err != nil && ok && cause != nil {
		return cause.Err()
	}
	return err
}

// endIfRightsChange identifies the caller of ctx again and again, until ctx ends.
func (g *Guard) endIfRightsChange(ctx context.Context, end context.CancelCauseFunc, authorization []string, certificate access.Certificate) {
	for sleep.For(ctx, recheckEvery) {
		caller, err := g.identify(authorization, certificate)
		if err != nil {
			end(err)
		} else if !reflect.DeepEqual(caller, access.From(ctx)) {
			end(problem.Errorf(problem.Unavailable, "the caller's rights have changed").WithFix("call again"))
		}
	}
}

type streamWithContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamWithContext) Context() context.Context { return s.ctx }

// connection is what a handshake has found.
type connection struct {
	credentials.TLSInfo
	certificate access.Certificate
}

func connectionOf(ctx context.Context) connection {
	if p, ok := peer.FromContext(ctx); ok {
		if c, ok := p.AuthInfo.(connection); ok {
			return c
		}
	}
	return connection{certificate: access.Certificate{Fault: access.ErrNoCertificate}}
}

// ServerName returns the TLS server name that a gRPC caller asked for in its handshake, if any.
func ServerName(ctx context.Context) string { return connectionOf(ctx).State.ServerName }

type handshaker struct {
	credentials.TransportCredentials
	guard *Guard
}

func (h handshaker) Clone() credentials.TransportCredentials { return h }

func (h handshaker) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	config, err := h.guard.tlsConfig()
	if err != nil {
		return nil, nil, err
	}
	conn, info, err := credentials.NewTLS(config).ServerHandshake(raw)
	if err != nil {
		if !errors.Is(err, io.EOF) {
			h.guard.handshakeFailed("caller", raw.RemoteAddr(), "error", err)
		}
		return nil, nil, err
	}
	c := connection{TLSInfo: info.(credentials.TLSInfo)}
	c.certificate = h.guard.TLS.verify(&c.State)
	return conn, c, nil
}
