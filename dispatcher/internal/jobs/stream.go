package jobs

import (
	"bytes"
	"errors"
	"io"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/dispatcher/internal/inflight"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// This file has the gRPC calls that carry an input or an output in parts.

// SubmitStream implements [fnfleetv1.JobsServer].
func (s *Service) SubmitStream(stream fnfleetv1.Jobs_SubmitStreamServer) error {
	spec, body, err := receiveJob(stream.Recv)
	if err != nil {
		return err
	}
	resp, err := s.SubmitFrom(stream.Context(), spec, body)
	if err != nil {
		return err
	}
	return stream.SendAndClose(resp)
}

// RunStream implements [fnfleetv1.JobsServer].
func (s *Service) RunStream(stream fnfleetv1.Jobs_RunStreamServer) error {
	spec, body, err := receiveJob(stream.Recv)
	if err != nil {
		return err
	}
	output, err := s.RunFrom(stream.Context(), spec, body)
	if err != nil {
		return err
	}
	return sendParts(output, 0, func(part *fnfleetv1.Part) error { return stream.Send(&fnfleetv1.RunStreamResponse{Part: part}) })
}

// StreamOutput implements [fnfleetv1.JobsServer].
func (s *Service) StreamOutput(req *fnfleetv1.StreamOutputRequest, stream fnfleetv1.Jobs_StreamOutputServer) error {
	output, err := s.OpenOutput(stream.Context(), req.GetId(), nil)
	if err != nil {
		return err
	}
	if state := output.Job.GetState(); !state.Ended() {
		return problem.Errorf(problem.FailedPrecondition, "job %s is %s and has no output yet", req.GetId(), state.Word()).WithFix("wait for it first")
	}
	return sendParts(output, req.GetOffset(), func(part *fnfleetv1.Part) error { return stream.Send(&fnfleetv1.StreamOutputResponse{Part: part}) })
}

// StreamInput implements [fnfleetv1.JobsServer].
func (s *Service) StreamInput(req *fnfleetv1.StreamInputRequest, stream fnfleetv1.Jobs_StreamInputServer) error {
	kept, err := s.OpenInput(stream.Context(), req.GetId())
	if err != nil {
		return err
	}
	return sendParts(kept, req.GetOffset(), func(part *fnfleetv1.Part) error { return stream.Send(&fnfleetv1.StreamInputResponse{Part: part}) })
}

// sendParts sends the job, and then a payload from an offset.
func sendParts(payload *Payload, offset int64, send func(*fnfleetv1.Part) error) error {
	if offset < 0 || offset > payload.Size() {
		return problem.Errorf(problem.InvalidArgument, "the offset is %d", offset).WithFix("give one from 0 to the size, %d", payload.Size())
	}
	reader := payload.Reader()
	defer func() { _ = reader.Close() }()
	if _, err := reader.Seek(offset, io.SeekStart); err != nil {
		return err
	}
	// A part is so small that it needs no reservation.
	part, buffer := &fnfleetv1.Part{Job: payload.Job, Size: payload.Size()}, make([]byte, min(inflight.Small, payload.Size()-offset))
	for left := payload.Size() - offset; left > 0 || part.GetJob() != nil; part = new(fnfleetv1.Part) {
		part.Data = buffer[:min(left, int64(len(buffer)))]
		if _, err := io.ReadFull(reader, part.GetData()); err != nil {
			return err
		}
		if err := send(part); err != nil {
			return err
		}
		left -= int64(len(part.GetData()))
	}
	return nil
}

// receiveJob reads the first message of a stream, and returns its job with the input apart.
func receiveJob[Request interface{ GetPart() *fnfleetv1.InputPart }](recv func() (Request, error)) (*fnfleetv1.JobSpec, *Body, error) {
	req, err := recv()
	if err != nil {
		return nil, nil, err
	}
	first, size := req.GetPart(), int64(-1)
	if first.GetSpec() == nil || first.GetSize() < 0 {
		return nil, nil, problem.Errorf(problem.InvalidArgument, "the first part has no spec, or a negative size").WithFix("begin the stream with the job")
	}
	if first.Size != nil {
		size = first.GetSize()
	}
	parts := &partReader{size: size, next: func() (*fnfleetv1.InputPart, error) {
		req, err := recv()
		return req.GetPart(), err
	}}
	spec := first.GetSpec()
	parts.data, spec.Input = bytes.Join([][]byte{spec.GetInput(), first.GetData()}, nil), nil
	parts.received = int64(len(parts.data))
	if size == 0 { // nothing would be read, and so nothing checked
		if _, err := parts.Read(nil); !errors.Is(err, io.EOF) {
			return nil, nil, err
		}
	}
	return spec, &Body{Reader: parts, Size: size}, nil
}

// partReader reads the input of a stream. If its size is known, it gives the last bytes only once the stream has ended right behind them.
type partReader struct {
	next           func() (*fnfleetv1.InputPart, error)
	data           []byte
	size, received int64
	ended          bool
}

func (r *partReader) Read(p []byte) (int, error) {
	for !r.ended && (len(r.data) == 0 || r.size >= 0 && r.received >= r.size) {
		part, err := r.next()
		if r.ended = err == io.EOF; err != nil && !r.ended { //nolint:errorlint // a wrapped one is a stream that has broken
			return 0, err
		}
		if len(part.GetData()) > 0 {
			r.data, r.received = part.GetData(), r.received+int64(len(part.GetData()))
		}
		if r.size >= 0 && (r.received > r.size || r.ended && r.received < r.size) {
			r.ended = false
			return 0, problem.Errorf(problem.InvalidArgument, "the input was to have %d bytes, and %d have come", r.size, r.received).
				WithFix("do not change it while it is sent, or give no size")
		}
	}
	if len(r.data) == 0 {
		return 0, io.EOF
	}
	n := copy(p, r.data)
	r.data = r.data[n:]
	return n, nil
}
