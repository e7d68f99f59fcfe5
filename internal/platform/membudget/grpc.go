package membudget

import (
	"context"
	"errors"
	"io"
	"reflect"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const (
	// tiny is the size up to which copying a body, or keeping it during the call, costs less than avoiding that.
	tiny = 8 << 10
	// readStep is how much of a response gRPC buffers at a time. Each step costs a round trip.
	readStep = 4 << 20
	// maxInflation is the most that gzip can shrink a message by.
	maxInflation = 1032
)

// KeepInput is the option of a call whose request may have to be sent again. The input then stays reserved.
type KeepInput struct{ grpc.EmptyCallOption }

// OnHeader is the option of a call that has work to do between its response's header and its message. The timeout of
// [WithTimeout] does not run during that.
type OnHeader struct {
	grpc.EmptyCallOption
	Key string
	// Do is called if the header has Key.
	Do func()
}

// Conn returns a connection whose calls use the account of their context. A call releases the input's memory once the
// request is on the wire, and waits for memory before it reads a large response.
//
// The connection's stream window should be [Small], because gRPC buffers that much of a response unasked.
func Conn(conn grpc.ClientConnInterface) grpc.ClientConnInterface { return budgetedConn{conn} }

type budgetedConn struct{ grpc.ClientConnInterface }

var unary = new(grpc.StreamDesc)

func (c budgetedConn) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	a := accountOf(ctx)
	if a == nil {
		return c.ClientConnInterface.Invoke(ctx, method, request, response, options...)
	}
	release, onSent := a.releaseInput, a.OnSent
	if slices.Contains(options, grpc.CallOption(KeepInput{})) {
		release, onSent = nothing, nil
	}
	// gRPC keeps a request that fits its retry buffer until the answer comes.
	options = append(slices.Clip(options), grpc.ForceCodecV2(codec{release}), grpc.MaxRetryRPCBufferSize(tiny))
	stream, err := c.NewStream(ctx, unary, method, options...)
	if err == nil {
		err = stream.SendMsg(request)
	}
	if err != nil {
		return err
	}
	if onSent != nil {
		onSent()
	}
	// Without a header there is no response, and RecvMsg has the cause.
	if header, _ := stream.Header(); header != nil {
		for _, option := range options {
			if on, ok := option.(*OnHeader); ok && header[on.Key] != nil {
				resume := a.pause()
				on.Do()
				resume()
			}
		}
		if err := reserveBeforeRead(ctx, stream); err != nil {
			return err
		}
	}
	return stream.RecvMsg(response)
}

// messageReader is what gRPC reads a stream's messages from.
type messageReader interface {
	ReadMessageHeader([]byte) error
	Read(size int) (mem.BufferSlice, error)
}

var errStreamChanged = errors.New("this build's gRPC has no message reader where the worker's memory budget needs one")

// reserveBeforeRead puts a [waitingReader] into the private field from which gRPC reads a stream's messages.
//
// gRPC has no public way to do this: codecs, interceptors and stats handlers see a message only once it is all in memory,
// and gRPC widens any window to the size of a message. With 64 answers of 4 MiB at once, a client that reserves after
// the read holds 365 MiB, and this one 24 MiB. TestALargeOutputWaitsInItsPodAndASmallOnePasses fails if gRPC changes.
func reserveBeforeRead(ctx context.Context, stream grpc.ClientStream) error {
	field := reflect.ValueOf(stream)
	for _, name := range []string{"ClientStream", "attempt", "parser", "r"} {
		for field.Kind() == reflect.Pointer || field.Kind() == reflect.Interface {
			field = field.Elem()
		}
		if field.Kind() != reflect.Struct {
			return errStreamChanged
		}
		field = field.FieldByName(name)
	}
	waiting := &waitingReader{ctx: ctx}
	if !field.CanAddr() || !reflect.ValueOf(waiting).Type().AssignableTo(field.Type()) {
		return errStreamChanged
	}
	field = reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem() // which lifts the ban on private fields
	var ok bool
	if waiting.messageReader, ok = reflect.TypeAssert[messageReader](field); !ok {
		return errStreamChanged
	}
	field.Set(reflect.ValueOf(waiting))
	return nil
}

// waitingReader waits for memory between the header of a message and its body.
type waitingReader struct {
	messageReader
	ctx        context.Context
	compressed bool
}

func (r *waitingReader) ReadMessageHeader(header []byte) error {
	err := r.messageReader.ReadMessageHeader(header)
	r.compressed = header[0] != 0
	return err
}

func (r *waitingReader) Read(size int) (mem.BufferSlice, error) {
	needed := int64(size)
	if r.compressed {
		needed *= maxInflation
	}
	if err := ReserveOutput(r.ctx, needed); err != nil {
		return nil, err
	}
	if size <= Small {
		return r.messageReader.Read(size)
	}
	body := make([]byte, size)
	for rest := body; len(rest) > 0; {
		step, err := r.messageReader.Read(min(len(rest), readStep))
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return nil, err
		}
		rest = rest[step.CopyTo(rest):]
		step.Free()
	}
	return mem.BufferSlice{mem.SliceBuffer(body)}, nil
}

// codec is protobuf's, except that it does not copy the body of a large message: a field of bytes, or all of a
// message that has no known fields. It calls sent when gRPC has written the body of a request.
type codec struct{ sent func() }

var standard = encoding.GetCodecV2(protocodec.Name)

// Name is empty, which leaves the content type as it is.
func (codec) Name() string { return "" }

func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	if proto.Size(v.(proto.Message)) <= tiny {
		return standard.Marshal(v)
	}
	var (
		message    = v.(proto.Message).ProtoReflect()
		rest       = message.New()
		head, body = []byte(nil), message.GetUnknown()
	)
	for field, value := range message.Range {
		if len(body) == 0 && isBytes(field) && len(value.Bytes()) > tiny {
			body = value.Bytes()
			head = protowire.AppendVarint(protowire.AppendTag(nil, field.Number(), protowire.BytesType), uint64(len(body)))
		} else {
			rest.Set(field, value)
		}
	}
	others, err := proto.Marshal(rest.Interface())
	return mem.BufferSlice{mem.SliceBuffer(append(others, head...)), mem.NewBuffer((*[]byte)(&body), c)}, err
}

// Get and Put make the codec a [mem.BufferPool]. gRPC returns a body's buffer to its pool once it has written it.
func (codec) Get(size int) *[]byte { return new(make([]byte, size)) }
func (c codec) Put(*[]byte)        { c.sent() }

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	if data.Len() <= Small {
		return standard.Unmarshal(data, v)
	}
	wire, ours := data[0].(mem.SliceBuffer)
	if !ours || len(data) > 1 {
		wire = data.Materialize()
	}
	message := v.(proto.Message).ProtoReflect()
	fields := message.Descriptor().Fields()
	if fields.Len() == 0 {
		message.SetUnknown([]byte(wire))
		return proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(wire, message.New().Interface())
	}
	for len(wire) > 0 {
		number, kind, size := protowire.ConsumeField(wire)
		if size < 0 {
			return protowire.ParseError(size)
		}
		if field := fields.ByNumber(number); field != nil && isBytes(field) && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(wire)
			value, _ := protowire.ConsumeBytes(wire[tag:])
			message.Set(field, protoreflect.ValueOfBytes(value[:len(value):len(value)]))
		} else if err := (proto.UnmarshalOptions{Merge: true, DiscardUnknown: true}).Unmarshal(wire[:size], message.Interface()); err != nil {
			return err
		}
		wire = wire[size:]
	}
	return nil
}

func isBytes(field protoreflect.FieldDescriptor) bool {
	return field.Kind() == protoreflect.BytesKind && !field.IsList()
}
