package remote

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/dns"

	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/telemetry/meter"
)

// Endpoints keeps one connection for each pool that has an endpoint. Another target is another pool.
type Endpoints struct {
	labels  *meter.Labels
	calls   *prometheus.CounterVec
	seconds *prometheus.HistogramVec
	bytes   *prometheus.CounterVec
	open    *prometheus.GaugeVec

	mu     sync.Mutex
	byPool map[string]*endpoint
}

type endpoint struct {
	*Conn
	function string
	used     bool // since a sweep began
}

// NewEndpoints returns a set, which must be closed.
func NewEndpoints(m *meter.Meter) *Endpoints {
	made, function := promauto.With(m), []string{"function"}
	e := &Endpoints{
		byPool: map[string]*endpoint{},
		labels: &m.Labels,
		calls: made.NewCounterVec(prometheus.CounterOpts{
			Name: "fnfleet_endpoint_calls_total", Help: "Calls that this worker made to a function's endpoint, by gRPC status code.",
		}, []string{"function", "code"}),
		seconds: made.NewHistogramVec(prometheus.HistogramOpts{
			Name: "fnfleet_endpoint_call_seconds", Help: "How long those calls took.", Buckets: prometheus.ExponentialBuckets(0.001, 4, 9),
		}, function),
		bytes: made.NewCounterVec(prometheus.CounterOpts{
			Name: "fnfleet_endpoint_bytes_total", Help: "The size of their inputs and outputs.",
		}, []string{"function", "direction"}),
		open: made.NewGaugeVec(prometheus.GaugeOpts{
			Name: "fnfleet_endpoint_connections", Help: "Connections that this worker keeps for a function. One spans all addresses of its endpoint.",
		}, function),
	}
	m.Labels.Bound(e.calls, e.seconds, e.bytes)
	return e
}

func (e *Endpoints) conn(p *pool.Pool) (*Conn, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	known := e.byPool[p.Ref()]
	if known == nil {
		conn, err := dialEndpoint(p.Spec.Endpoint)
		if err != nil {
			return nil, err
		}
		known = &endpoint{Conn: conn, function: p.Spec.Function}
		e.byPool[p.Ref()] = known
		e.open.WithLabelValues(known.function).Inc()
	}
	known.used = true
	return known.Conn, nil
}

// Probe fails, with the cause and the fix, unless a pool's endpoint answers.
func (e *Endpoints) Probe(ctx context.Context, p *pool.Pool) error {
	ctx, cancel := context.WithTimeout(ctx, 2*connectTimeout)
	defer cancel()
	conn, err := e.conn(p)
	if err == nil {
		err = conn.Probe(ctx)
	}
	if err == nil {
		return nil
	}
	cause, fix := explainDial(err.Error(), p.Spec.Endpoint.TLS != nil)
	return problem.Errorf(problem.Unknown, "cannot connect to the endpoint %s of function %s: %s", p.Spec.Endpoint.Target, p.Spec.Function, cause).
		WithSpecFix("%s", fix)
}

// Call is [Conn.Call] at a pool's endpoint.
func (e *Endpoints) Call(ctx context.Context, p *pool.Pool, input []byte, maxOutput int64) (Answer, error) {
	conn, err := e.conn(p)
	if err != nil {
		return Answer{}, fmt.Errorf("%w: %w", ErrUnreached, err)
	}
	began, sent := time.Now(), len(input) // the input itself may be dropped during the call
	answer, err := conn.Call(metadata.AppendToOutgoingContext(ctx, pool.CallerKey, p.ID), &p.Spec, input, maxOutput)

	code := answer.Status.Code()
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		code = codes.DeadlineExceeded
	case errors.Is(err, context.Canceled):
		code = codes.Canceled
	case err != nil:
		code = codes.Unavailable
	}
	function := e.labels.Of(p.Spec.Function)
	e.calls.WithLabelValues(function, code.String()).Inc()
	e.seconds.WithLabelValues(function).Observe(time.Since(began).Seconds())
	e.bytes.WithLabelValues(function, "input").Add(float64(sent))
	e.bytes.WithLabelValues(function, "output").Add(float64(len(answer.Output)))
	return answer, err
}

// Sweep closes the connections of the pools that gone picks, unless they are used meanwhile.
func (e *Endpoints) Sweep(gone func(poolIDs []string) []string) {
	e.mu.Lock()
	for _, known := range e.byPool {
		known.used = false
	}
	ids := slices.Collect(maps.Keys(e.byPool))
	e.mu.Unlock()
	if len(ids) == 0 {
		return
	}

	ids = gone(ids)
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, id := range ids {
		if known := e.byPool[id]; known != nil && !known.used {
			_ = known.Close()
			e.open.WithLabelValues(known.function).Dec()
			delete(e.byPool, id)
		}
	}
}

// Close closes every connection, once no call is in progress.
func (e *Endpoints) Close() { e.Sweep(func(all []string) []string { return all }) }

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
		grpc.WithResolvers(pollingDNS{resolver.Get("dns")}),
		grpc.WithDisableServiceConfig(),
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"round_robin": {}}]}`),
	}
	if e.TLS != nil {
		creds = credentials.NewTLS(nil)
		if e.TLS.Dir != "" {
			creds = folderTLS{creds, e.TLS.Dir}
		}
		options = append(options, grpc.WithAuthority(e.TLS.ServerName))
	}
	return dial(target, creds, options...)
}

// pollingDNS is gRPC's DNS resolver, which is asked again every [lookUpEvery].
type pollingDNS struct{ resolver.Builder }

func (b pollingDNS) Build(target resolver.Target, cc resolver.ClientConn, opts resolver.BuildOptions) (resolver.Resolver, error) {
	inner, err := b.Builder.Build(target, cc, opts)
	if err != nil {
		return nil, err
	}
	r := pollingResolver{inner, make(chan struct{})}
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

type pollingResolver struct {
	resolver.Resolver
	closed chan struct{}
}

func (r pollingResolver) Close() {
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
	var config *tls.Config
	if err == nil {
		config, err = files.Client()
	}
	if err != nil {
		return nil, nil, fmt.Errorf("spec.tls.dir: %w", err)
	}
	return credentials.NewTLS(config).ClientHandshake(ctx, authority, conn)
}
