package inflight

import (
	"context"
	"encoding/binary"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// maxPart bounds a message of a transfer after its first. It is a part's data, and some room for its fields.
const maxPart = fnfleetv1.MaxPart + 1<<10

func (s *Server) transferring(desc grpc.StreamDesc) grpc.StreamHandler {
	return func(service any, stream grpc.ServerStream) error {
		ctx, c, err := s.enterGRPC(stream.Context())
		if err != nil {
			return err
		}
		defer c.leave()
		return desc.Handler(service, &transfer{ServerStream: stream, server: s, ctx: ctx, call: c})
	}
}

// transfer is a stream of parts. Its handler reserves the memory for them, and its caller must keep them moving.
type transfer struct {
	grpc.ServerStream
	server *Server
	ctx    context.Context
	call   grpcCall
	begun  bool
	// moved is the bytes of the current step, and waited how long the caller has taken for them.
	moved  int
	waited time.Duration
}

func (t *transfer) Context() context.Context { return t.ctx }

// paced ends the call if move, together with those before it, takes too long for a step.
func (t *transfer) paced(what string, m any, move func() error) error {
	began := time.Now()
	defer time.AfterFunc(t.call.StallTimeout-t.waited, func() { _ = t.call.stream.WriteStatus(status.Convert(t.call.stalled(what))) }).Stop()
	err := move()
	if t.moved, t.waited = t.moved+proto.Size(m.(proto.Message)), t.waited+time.Since(began); t.moved >= step || err != nil {
		t.moved, t.waited = 0, 0
	}
	return err
}

func (t *transfer) SendMsg(m any) error {
	return t.paced("the caller read", m, func() error { return t.ServerStream.SendMsg(m) })
}

// RecvMsg reads the first message as any request is read. It gives [io.EOF] only if the caller has closed its side.
func (t *transfer) RecvMsg(m any) error {
	if !t.begun {
		t.begun = true
		return t.server.receive(t.ctx, t.call, m)
	}
	return t.paced("the request sent", m, func() error {
		var header [5]byte                                                    // whether the message is compressed, and its size
		if err := t.call.stream.ReadMessageHeader(header[:]); err == io.EOF { //nolint:errorlint // gRPC does not wrap it
			return err
		} else if err != nil {
			return unreadable(err)
		}
		size := int(binary.BigEndian.Uint32(header[1:]))
		if size > maxPart || header[0] != 0 {
			return problem.Errorf(problem.InvalidArgument, "a part of the input is compressed, or over 256 KiB").WithFix("send it in smaller parts, as it is")
		}
		wire := make([]byte, size)
		if _, err := io.ReadFull(&messageReader{stream: t.call.stream, size: size, pace: pace{extend: func() {}}}, wire); err != nil {
			return unreadable(err)
		}
		return unreadable(proto.Unmarshal(wire, m.(proto.Message)))
	})
}
