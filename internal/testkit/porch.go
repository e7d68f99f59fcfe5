package testkit

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"
)

// Evaluate calls as Porch does. It writes fields by number (input, image, tag) and reads them the same
// way (output, log), so that it shares no definition with the server.
func Evaluate(ctx context.Context, conn *grpc.ClientConn, fields ...string) (reply map[protowire.Number]string, err error) {
	var wire []byte
	for i, field := range fields {
		wire = protowire.AppendString(protowire.AppendTag(wire, protowire.Number(i+1), protowire.BytesType), field)
	}
	var req, resp emptypb.Empty
	req.ProtoReflect().SetUnknown(wire)
	err = conn.Invoke(ctx, "/evaluator.FunctionEvaluator/EvaluateFunction", &req, &resp)

	reply = map[protowire.Number]string{}
	for wire = resp.ProtoReflect().GetUnknown(); len(wire) > 0; {
		number, _, tagSize := protowire.ConsumeTag(wire)
		value, size := protowire.ConsumeString(wire[tagSize:])
		reply[number], wire = value, wire[tagSize+size:]
	}
	return reply, err
}
