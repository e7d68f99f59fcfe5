package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/membudget"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane"
	"github.com/fnfleet/fnfleet/internal/protocol/evaluatorpb"
)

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

// trip is how far a call got.
type trip struct {
	peer    peer.Peer
	trailer metadata.MD
}

func (t *trip) options() []grpc.CallOption {
	return []grpc.CallOption{grpc.Peer(&t.peer), grpc.Trailer(&t.trailer)}
}

// answered tells an error that the server sent from one that gRPC made up for a broken connection. A status
// that comes in place of a response has the content type among its trailers.
func (t *trip) answered() bool { return len(t.trailer) > 0 }

// overLimit is how gRPC's libraries, in Go and in C, refuse a message.
var overLimit = regexp.MustCompile(`(?i)received message larger than max \((\d+) vs\. (\d+)\)`)

// Call runs a function once. An error means that ctx ended or the connection failed.
func (c *Conn) Call(ctx context.Context, spec *pool.Spec, input []byte, maxOutput int64) (Answer, error) {
	var (
		t      trip
		answer Answer
		sent   = len(input)
		err    error
	)
	// Porch's response holds a log too.
	options := append(t.options(), grpc.MaxCallRecvMsgSize(2*int(maxOutput)))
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
	case t.peer.Addr == nil:
		return Answer{}, fmt.Errorf("%w: %w", ErrUnreached, connectError(err))
	case s.Code() == codes.Unavailable && !t.answered():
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
		// A large request is dropped once it is sent, so another try needs another attempt.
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
