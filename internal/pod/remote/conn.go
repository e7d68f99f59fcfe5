// Package remote calls functions that are gRPC servers, in a pod of the fleet's or at an endpoint that someone else runs.
// It owns their connections and certificates. It does not start the servers, or decide what an answer means for a job.
package remote

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/platform/membudget"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane"
	"github.com/fnfleet/fnfleet/internal/protocol/evaluatorpb"
)

const (
	connectTimeout = 5 * time.Second
	// deadPeerTimeout is how long a server's machine may leave data or TCP's probes unanswered.
	deadPeerTimeout = 15 * time.Second
	// pingInterval is the time between two of gRPC's own pings. By default, a server hangs up on more than one in five minutes.
	pingInterval = 6 * time.Minute
	// window is HTTP/2's flow-control window for a whole connection. A fixed one spares each call the pings that size it.
	window = 4 << 20
)

// Conn is a connection to a function's server.
type Conn struct {
	*grpc.ClientConn
	// service is the version of Crossplane's service that worked last, or nil.
	service atomic.Pointer[string]
}

func dial(target string, creds credentials.TransportCredentials, options ...grpc.DialOption) (*Conn, error) {
	dialer := net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: deadPeerTimeout / 3, Interval: deadPeerTimeout / 3, Count: 2}}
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
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingInterval, Timeout: deadPeerTimeout}),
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
	var progress callProgress
	err := c.Invoke(ctx, "/grpc.health.v1.Health/Check", &emptypb.Empty{}, &emptypb.Empty{}, progress.options()...)
	switch status.Code(err) {
	case codes.DeadlineExceeded, codes.Canceled:
		return errors.New("it did not answer")
	case codes.Unavailable:
		if !progress.answered() {
			return connectError(err)
		}
	default:
	}
	return nil
}

// ErrUnreached marks a call that never left this process, so the function cannot have run.
var ErrUnreached = errors.New("cannot connect")

// Answer is what a server said.
type Answer struct {
	Output, Log []byte
	// Status is nil for OK. Its message is the function's own, and may quote the input.
	Status *status.Status
	// InputLimit is the server's, if it refused the request for its size.
	InputLimit int64
	// TooLarge means that the output was over the caller's limit.
	TooLarge bool
}

// callProgress records whether a call reached a server, and whether the server answered.
type callProgress struct {
	peer    peer.Peer
	trailer metadata.MD
}

func (p *callProgress) options() []grpc.CallOption {
	return []grpc.CallOption{grpc.Peer(&p.peer), grpc.Trailer(&p.trailer)}
}

// answered tells an error that the server sent from one that gRPC made up for a broken connection. A status
// that comes in place of a response has the content type among its trailers.
func (p *callProgress) answered() bool { return len(p.trailer) > 0 }

// Call runs a function once. An error means that ctx ended or the connection failed.
func (c *Conn) Call(ctx context.Context, spec *pool.Spec, input []byte, maxOutput int64) (Answer, error) {
	var (
		progress callProgress
		answer   Answer
		sent     = len(input)
		err      error
	)
	// Porch's response holds a log too.
	options := append(progress.options(), grpc.MaxCallRecvMsgSize(2*int(maxOutput)))
	if spec.Protocol == v1alpha1.ProtocolCrossplane {
		answer.Output, err = c.runFunction(ctx, input, options)
	} else {
		req := &evaluatorpb.EvaluateFunctionRequest{ResourceList: input, Image: cmp.Or(spec.Endpoint.Image, spec.Function)}
		var resp *evaluatorpb.EvaluateFunctionResponse
		sent = proto.Size(req)
		resp, err = evaluatorpb.NewFunctionEvaluatorClient(membudget.Conn(c)).EvaluateFunction(ctx, req, options...)
		answer.Output, answer.Log = resp.GetResourceList(), resp.GetLog()
	}

	s := status.Convert(err)
	sizes := overLimit.FindStringSubmatch(s.Message())
	switch {
	case int64(len(answer.Output)) > maxOutput:
		return Answer{TooLarge: true, Log: answer.Log}, nil
	case err == nil:
		return answer, nil
	case ctx.Err() != nil:
		return Answer{}, ctx.Err()
	case errors.Is(err, ErrUnreached):
		return Answer{}, err
	case progress.peer.Addr == nil:
		return Answer{}, fmt.Errorf("%w: %w", ErrUnreached, connectError(err))
	case s.Code() == codes.Unavailable && !progress.answered():
		return Answer{}, connectError(err)
	case s.Code() == codes.ResourceExhausted && sizes != nil && sizes[1] == strconv.Itoa(sent):
		answer.InputLimit, _ = strconv.ParseInt(sizes[2], 10, 64)
	case s.Code() == codes.ResourceExhausted && sizes != nil && sizes[2] == strconv.FormatInt(2*maxOutput, 10):
		answer.TooLarge = true
	}
	answer.Status = s
	return answer, nil
}

// runFunction uses the version of the protocol that worked last, or else tries each.
func (c *Conn) runFunction(ctx context.Context, request []byte, options []grpc.CallOption) (response []byte, err error) {
	if service := c.service.Load(); service != nil && len(request) > membudget.Small {
		// A large request is freed once it is sent, so only a new attempt of the job can try the other version.
		if response, err = c.runFunctionOf(ctx, *service, request, options); status.Code(err) == codes.Unimplemented {
			c.service.Store(nil)
			return nil, fmt.Errorf("%w: the server no longer has %s", ErrUnreached, *service)
		}
		return response, err
	}
	services := crossplane.Services
	if last := c.service.Load(); last != nil && *last != services[0] {
		slices.Reverse(services[:])
	}
	for _, service := range services {
		response, err = c.runFunctionOf(ctx, service, request, append(options, membudget.KeepInput{}))
		if status.Code(err) != codes.Unimplemented {
			if err == nil {
				c.service.Store(&service)
			}
			break
		}
	}
	return response, err
}

func (c *Conn) runFunctionOf(ctx context.Context, service string, request []byte, options []grpc.CallOption) ([]byte, error) {
	answer := crossplane.Raw(nil)
	err := membudget.Conn(c).Invoke(ctx, "/"+service+"/"+crossplane.Method, crossplane.Raw(request), answer, options...)
	return crossplane.Bytes(answer), err
}

// podName is the name in every pod's certificate.
const podName = "function"

// issue returns a certificate from the authority that a pod's secret derives. So it is useless at any other pod, and
// whoever may lease the pod can issue one.
func issue(secret string, usage x509.ExtKeyUsage, name string) (certs.Files, error) {
	authority, err := certs.Derive(secret)
	if err != nil {
		return nil, err
	}
	return authority.Issue(usage, name)
}

// Port returns where a pool's server listens in its pod, or 0 if the agent chooses.
func Port(spec *pool.Spec) int32 {
	if spec.Container == nil {
		return 0
	}
	return cmp.Or(spec.Port, crossplane.Port)
}

// ServerOf returns what the agent of a pod needs to start a pool's server.
func ServerOf(spec *pool.Spec, secret string) (*agentpb.Server, error) {
	files, err := issue(secret, x509.ExtKeyUsageServerAuth, podName)
	return &agentpb.Server{Port: Port(spec), AddressFlag: crossplane.AddressFlag, Files: files, FilesVariable: crossplane.CertsVariable}, err
}

// DialPod returns a connection to the server in a pod.
func DialPod(address, secret string) (*Conn, error) {
	files, err := issue(secret, x509.ExtKeyUsageClientAuth, "worker")
	if err != nil {
		return nil, err
	}
	config, err := files.Client()
	if err != nil {
		return nil, err
	}
	return dial("passthrough:///"+address, credentials.NewTLS(config), grpc.WithAuthority(podName))
}
