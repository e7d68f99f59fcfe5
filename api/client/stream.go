package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// SubmitStream is [Client.Submit] for an input of any size, which is sent as it is read. If reading fails, there is no job.
// An input over the fleet's limit is refused before it is sent, if it is a file or has a method Len.
func (c *Client) SubmitStream(ctx context.Context, function string, input io.Reader, opts ...JobOption) (*fnfleetv1.SubmitStreamResponse, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stream, err := c.api.SubmitStream(ctx)
	if err != nil {
		return nil, err
	}
	go upload(Spec(function, nil, opts...), input, cancel, stream.CloseSend, func(part *fnfleetv1.InputPart) error {
		return stream.Send(&fnfleetv1.SubmitStreamRequest{Part: part})
	})
	resp := &fnfleetv1.SubmitStreamResponse{}
	if err := stream.RecvMsg(resp); err != nil {
		return nil, uploadError(ctx, err)
	}
	return resp, nil
}

// RunStream is [Client.Run] for an input and an output of any size. It sends the input as [Client.SubmitStream] does, and
// returns once the job has ended.
func (c *Client) RunStream(ctx context.Context, function string, input io.Reader, opts ...JobOption) (*Download, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	stream, err := c.api.RunStream(ctx)
	if err != nil {
		cancel(nil)
		return nil, err
	}
	go upload(Spec(function, nil, opts...), input, cancel, stream.CloseSend, func(part *fnfleetv1.InputPart) error {
		return stream.Send(&fnfleetv1.RunStreamRequest{Part: part})
	})
	d := &Download{ctx: ctx, cancel: cancel, next: partsOf(stream.Recv), isOutput: true}
	return d.begin()
}

// inputError is why an upload was broken off.
type inputError struct{ error }

func (e inputError) Unwrap() error { return e.error }

// upload sends a job and its input. It closes the stream only at the input's end, and otherwise breaks it.
func upload(spec *fnfleetv1.JobSpec, input io.Reader, abort context.CancelCauseFunc, closeSend func() error, send func(*fnfleetv1.InputPart) error) {
	if send(&fnfleetv1.InputPart{Spec: spec, Size: sizeOf(input)}) != nil {
		return // receiving says why
	}
	for buffer := make([]byte, fnfleetv1.MaxPart); ; {
		n, err := input.Read(buffer)
		switch {
		case n > 0 && send(&fnfleetv1.InputPart{Data: buffer[:n]}) != nil:
			return
		case err == io.EOF: // a wrapped one is a fault
			_ = closeSend() // it never fails
			return
		case err != nil:
			abort(inputError{fmt.Errorf("read the input: %w", err)})
			return
		}
	}
}

func uploadError(ctx context.Context, err error) error {
	if unread, ok := errors.AsType[inputError](context.Cause(ctx)); ok {
		return unread
	}
	return err
}

// sizeOf returns how much is left of an input, or nil if that is unknown.
func sizeOf(input io.Reader) *int64 {
	switch input := input.(type) {
	case interface{ Len() int }:
		if n := input.Len(); n >= 0 {
			return new(int64(n))
		}
	case *os.File:
		info, noInfo := input.Stat()
		offset, noOffset := input.Seek(0, io.SeekCurrent)
		// The files of /proc and /sys do not have the size that they state, which is small.
		if noInfo == nil && noOffset == nil && info.Mode().IsRegular() && info.Size()-offset > fnfleetv1.MaxPart {
			return new(info.Size() - offset)
		}
	}
	return nil
}

// Download reads a job's output or input as it comes, and must be closed. Read gives [io.EOF] only when it has all of it. For
// the output of a job that did not succeed, it gives a [*JobError] there.
type Download struct {
	Job *fnfleetv1.Job
	// Size is how many bytes there are in all.
	Size int64

	ctx      context.Context
	cancel   context.CancelCauseFunc
	isOutput bool
	// reopen, unless it is nil, begins a new stream at an offset. next receives from the current one.
	reopen   func(offset int64) (nextPart, error)
	next     nextPart
	data     []byte
	received int64
}

type nextPart func() (*fnfleetv1.Part, error)

func partsOf[Response interface{ GetPart() *fnfleetv1.Part }](recv func() (Response, error)) nextPart {
	return func() (*fnfleetv1.Part, error) {
		resp, err := recv()
		return resp.GetPart(), err
	}
}

// OpenOutput waits for a job to end as [Client.Wait] does, and returns its output, of any size. If the download loses the fleet, it
// tries for up to half a minute to go on where it was.
func (c *Client) OpenOutput(ctx context.Context, id string) (*Download, error) {
	if _, err := c.wait(ctx, id, false); err != nil {
		return nil, err
	}
	return openDownload(ctx, true, func(ctx context.Context, offset int64) (nextPart, error) {
		stream, err := c.api.StreamOutput(ctx, &fnfleetv1.StreamOutputRequest{Id: id, Offset: offset})
		if err != nil {
			return nil, err
		}
		return partsOf(stream.Recv), nil
	})
}

// OpenInput is [Client.Input] for an input of any size. It goes on after a break as [Client.OpenOutput] does.
func (c *Client) OpenInput(ctx context.Context, id string) (*Download, error) {
	return openDownload(ctx, false, func(ctx context.Context, offset int64) (nextPart, error) {
		stream, err := c.api.StreamInput(ctx, &fnfleetv1.StreamInputRequest{Id: id, Offset: offset})
		if err != nil {
			return nil, err
		}
		return partsOf(stream.Recv), nil
	})
}

func openDownload(ctx context.Context, isOutput bool, open func(context.Context, int64) (nextPart, error)) (_ *Download, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	d := &Download{ctx: ctx, cancel: cancel, isOutput: isOutput, reopen: func(offset int64) (nextPart, error) { return open(ctx, offset) }}
	if d.next, err = d.reopen(0); err != nil {
		cancel(nil)
		return nil, err
	}
	return d.begin()
}

// begin receives the first part, which has the job.
func (d *Download) begin() (*Download, error) {
	first, err := d.next()
	if err != nil {
		defer d.cancel(nil)
		return nil, uploadError(d.ctx, err)
	}
	d.Job, d.Size, d.data, d.received = first.GetJob(), first.GetSize(), first.GetData(), int64(len(first.GetData()))
	return d, nil
}

func (d *Download) Read(p []byte) (int, error) {
	for len(d.data) == 0 && d.received < d.Size {
		if err := d.receive(); err != nil {
			return 0, err
		}
	}
	n := copy(p, d.data)
	switch d.data = d.data[n:]; {
	case n > 0 || len(d.data) > 0:
		return n, nil
	case d.isOutput && d.Job.GetState() != fnfleetv1.JobState_JOB_STATE_SUCCEEDED:
		return 0, &JobError{Result{Job: d.Job}}
	}
	return 0, io.EOF
}

func (d *Download) receive() error {
	part, err := d.next()
	for tries := waitRound / retryPause; status.Code(err) == codes.Unavailable && d.reopen != nil && tries > 0; tries-- {
		select {
		case <-time.After(retryPause):
		case <-d.ctx.Done():
		}
		var next nextPart
		if next, err = d.reopen(d.received); err == nil {
			d.next = next
			part, err = next()
		}
	}
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	d.data, d.received = part.GetData(), d.received+int64(len(part.GetData()))
	return err
}

// Close ends the download.
func (d *Download) Close() error {
	d.cancel(nil)
	return nil
}
