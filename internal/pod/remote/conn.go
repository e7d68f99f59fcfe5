// Package remote calls functions that are gRPC servers: one in a pod of the fleet's, or one at an endpoint that
// someone else runs.
package remote

import (
	"context"
	"errors"
	"net"
	"regexp"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/fnfleet/fnfleet/internal/platform/membudget"
)

const (
	connectTimeout = 5 * time.Second
	// silenceLimit is how long a server's machine may leave data or TCP's probes unanswered.
	silenceLimit = 15 * time.Second
	// rarely is the time between two of gRPC's own pings. By default, a server hangs up on more than one in five minutes.
	rarely = 6 * time.Minute
	// window is HTTP/2's flow-control window for a whole connection. A fixed one spares each call the pings that size it.
	window = 4 << 20
)

// Conn is a connection to a function's server.
type Conn struct {
	*grpc.ClientConn
	// service is the version of Crossplane's that worked last, or nil.
	service atomic.Pointer[string]
}

func dial(target string, creds credentials.TransportCredentials, options ...grpc.DialOption) (*Conn, error) {
	dialer := net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: silenceLimit / 3, Interval: silenceLimit / 3, Count: 2}}
	conn, err := grpc.NewClient(target, append(options,
		grpc.WithTransportCredentials(creds),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return dialer.DialContext(ctx, "tcp", address)
		}),
		grpc.WithDisableRetry(),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 2, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: connectTimeout,
		}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: rarely, Timeout: silenceLimit}),
		grpc.WithStaticStreamWindowSize(membudget.Small),
		grpc.WithStaticConnWindowSize(window),
	)...)
	if err != nil {
		return nil, err
	}
	return &Conn{ClientConn: conn}, nil
}

// Probe fails unless the server answers. Few functions have a health service, so its refusal is an answer too.
func (c *Conn) Probe(ctx context.Context) error {
	var t trip
	err := c.Invoke(ctx, "/grpc.health.v1.Health/Check", &emptypb.Empty{}, &emptypb.Empty{}, t.options()...)
	switch status.Code(err) {
	case codes.DeadlineExceeded, codes.Canceled:
		return errors.New("it did not answer")
	case codes.Unavailable:
		if !t.answered() {
			return connectError(err)
		}
	default:
	}
	return nil
}

var transportWords = regexp.MustCompile(`(last )?connection error: |desc = |transport: |authentication handshake failed: |Error while dialing: |dial tcp |error reading server preface: |\\?"`)

// connectError strips gRPC's layers from a failure to connect.
func connectError(err error) error {
	return errors.New(transportWords.ReplaceAllString(status.Convert(err).Message(), ""))
}
