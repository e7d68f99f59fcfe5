package inflight

import (
	"context"
	"encoding/binary"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// maxParts bounds the messages within a request. Two bytes make an empty one, which takes a hundred in memory.
const maxParts = 50_000

// transport is what the value behind [grpc.ServerTransportStream] has beyond that interface. gRPC's own API reads a
// message whole before it tells its size, and cannot interrupt that. Every test of a call fails if this changes.
type transport interface {
	ReadMessageHeader([]byte) error
	Read(n int) (mem.BufferSlice, error)
	RecvCompress() string
	WriteStatus(*status.Status) error
}

func transportOf(ctx context.Context) transport {
	return grpc.ServerTransportStreamFromContext(ctx).(transport)
}

// receive reads a call's request, once there is room for it.
func (s *Server) receive(ctx context.Context, request any) error {
	stream, timer := transportOf(ctx), s.cutOff(ctx, "the request sent")
	defer timer.Stop()
	var header [5]byte // whether the message is compressed, and its size
	if err := stream.ReadMessageHeader(header[:]); err != nil {
		return unreadable(err)
	}
	timer.Stop() // while the call waits for room
	size := int64(binary.BigEndian.Uint32(header[1:]))
	if size > s.maxMessage {
		return s.tooLarge(size)
	}

	var body io.Reader = &messageReader{stream: stream, size: int(size), pace: pace{extend: func() { timer.Reset(s.StallTimeout) }}}
	if header[0] != 0 {
		compressor := encoding.GetCompressor(stream.RecvCompress())
		if compressor == nil {
			return unreadable(errors.New("it is compressed, and names no encoding"))
		}
		var err error
		if body, err = compressor.Decompress(body); err != nil {
			return unreadable(err)
		}
		size = -1
	}
	wire, err := ReadAll(ctx, body, size, s.maxMessage)
	if errors.Is(err, ErrTooLarge) {
		return s.tooLarge(size)
	} else if err != nil {
		return unreadable(err)
	}

	message := request.(proto.Message)
	if len(wire) > 2*maxParts && countParts(wire, message.ProtoReflect().Descriptor()) > maxParts {
		return problem.Errorf(problem.InvalidArgument, "the request has over %d jobs, headers and other parts", maxParts).
			WithFix("send fewer at a time")
	}
	return unreadable(proto.Unmarshal(wire, message))
}

// unreadable makes err a status, unless it is one or is nil.
func unreadable(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	return problem.Errorf(problem.Internal, "cannot read the request: %v", err)
}

// messageReader reads the body of one message.
type messageReader struct {
	pace
	stream transport
	size   int // of what is still unread
}

func (r *messageReader) Read(p []byte) (int, error) {
	if r.size == 0 {
		return 0, io.EOF
	}
	return r.move(p[:min(len(p), r.size)], func(p []byte) (int, error) {
		data, err := r.stream.Read(len(p))
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		defer data.Free()
		r.size -= data.Len()
		return data.CopyTo(p), err
	})
}

// countParts counts the messages within one, up to where it is malformed. No request's type contains itself.
func countParts(wire []byte, message protoreflect.MessageDescriptor) (parts int) {
	for len(wire) > 0 {
		number, kind, size := protowire.ConsumeField(wire)
		if size < 0 {
			break
		}
		if field := message.Fields().ByNumber(number); field != nil && field.Message() != nil && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(wire)
			value, _ := protowire.ConsumeBytes(wire[tag:])
			parts += 1 + countParts(value, field.Message())
		}
		wire = wire[size:]
	}
	return parts
}
