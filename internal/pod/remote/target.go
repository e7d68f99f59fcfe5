package remote

import (
	"context"
	"fmt"
	"net"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/dns"

	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/certs"
)

// lookUpEvery is how often an endpoint's name is looked up. By itself gRPC does so only when a connection
// breaks, and so never finds the addresses that a busy server gains.
const lookUpEvery = 2 * time.Second

func init() { dns.SetMinResolutionInterval(lookUpEvery / 2) }

func dialEndpoint(e *pool.Endpoint) (*Conn, error) {
	target, creds := e.Target, insecure.NewCredentials()
	if !strings.HasPrefix(target, "dns://") {
		target = "dns:///" + target
	}
	options := []grpc.DialOption{
		grpc.WithResolvers(freshDNS{resolver.Get("dns")}),
		grpc.WithDisableServiceConfig(),
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"round_robin": {}}]}`),
	}
	if e.TLS != nil {
		if creds = credentials.NewTLS(nil); e.TLS.Dir != "" {
			creds = folderTLS{creds, e.TLS.Dir}
		}
		options = append(options, grpc.WithAuthority(e.TLS.ServerName))
	}
	return dial(target, creds, options...)
}

type freshDNS struct{ resolver.Builder }

func (b freshDNS) Build(target resolver.Target, cc resolver.ClientConn, opts resolver.BuildOptions) (resolver.Resolver, error) {
	inner, err := b.Builder.Build(target, cc, opts)
	if err != nil {
		return nil, err
	}
	r := repeating{inner, make(chan struct{})}
	go func() {
		for ticks := time.Tick(lookUpEvery); ; {
			select {
			case <-ticks:
				r.ResolveNow(resolver.ResolveNowOptions{})
			case <-r.closed:
				return
			}
		}
	}()
	return r, nil
}

type repeating struct {
	resolver.Resolver
	closed chan struct{}
}

func (r repeating) Close() {
	close(r.closed)
	r.Resolver.Close()
}

// folderTLS reads its certificates for each handshake, and so follows their renewal.
type folderTLS struct {
	credentials.TransportCredentials
	dir string
}

func (f folderTLS) Clone() credentials.TransportCredentials { return f }

func (f folderTLS) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	files, err := certs.ReadDir(f.dir)
	if err != nil {
		return nil, nil, fmt.Errorf("spec.tls.dir: %w", err)
	}
	config, err := files.Client()
	if err != nil {
		return nil, nil, fmt.Errorf("spec.tls.dir: %w", err)
	}
	return credentials.NewTLS(config).ClientHandshake(ctx, authority, conn)
}
