package jobs

import (
	"bytes"
	"context"
	"errors"
	"io"

	"google.golang.org/protobuf/types/known/durationpb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/dispatcher/internal/inflight"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/blob"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// Payload is a job with its output, or its input, on the way to a caller. That is in memory, or in a blob which stays until the call ends.
type Payload struct {
	Job    *fnfleetv1.Job
	inline []byte
	blob   *blob.Reader
	size   int64
}

// Size returns the payload's bytes.
func (p *Payload) Size() int64 { return p.size + int64(len(p.inline)) }

// Reader may be called once. A blob that is damaged gives an error, and never other bytes or an early end.
func (p *Payload) Reader() io.ReadSeekCloser {
	if p.blob != nil {
		return p.blob
	}
	return inlineReader{bytes.NewReader(p.inline)}
}

type inlineReader struct{ io.ReadSeeker }

func (inlineReader) Close() error { return nil }

func (s *Service) open(ctx context.Context, job *fnfleetv1.Job, inline []byte, ref *blob.Ref) (*Payload, error) {
	if ref == nil {
		return &Payload{Job: job, inline: inline}, nil
	}
	reader, err := s.cfg.Store.OpenBlob(ctx, ref)
	if err != nil {
		return nil, storeError(ctx, err)
	}
	return &Payload{Job: job, blob: reader, size: ref.Size}, nil
}

// OpenOutput returns a job's output, after a wait unless that is 0. It is empty if the job has not ended, and must be read before ctx ends.
func (s *Service) OpenOutput(ctx context.Context, id string, wait *durationpb.Duration) (_ *Payload, err error) {
	var job *store.Job
	if wait.AsDuration() == 0 {
		job, err = s.get(ctx, &fnfleetv1.GetRequest{Id: id, IncludeOutput: true})
	} else {
		job, err = s.wait(ctx, &fnfleetv1.WaitRequest{Id: id, Timeout: wait, IncludeOutput: true})
	}
	if err == nil {
		err = checkOutput(job)
	}
	if err != nil {
		return nil, err
	}
	return s.openOutput(ctx, job)
}

func (s *Service) openOutput(ctx context.Context, job *store.Job) (*Payload, error) {
	output, err := s.open(ctx, job.Job, job.Output, job.OutputBlob)
	if errors.Is(err, store.ErrBlobGone) {
		return nil, OutputExpired(job.Job)
	}
	return output, err
}

// checkOutput refuses a job that has ended, and whose output is not there to be had.
func checkOutput(job *store.Job) error {
	switch {
	case !job.GetState().Ended():
		return nil
	case job.GetOutputExpired():
		return checkOutputKept(job.Job)
	case !job.HasOutput:
		return problem.Errorf(problem.FailedPrecondition, "the output of job %s went to the caller that waited for it and was not kept", job.GetId()).
			WithFix("submit a job, or give an idempotency key, to keep one")
	}
	return nil
}

// wholeOutput returns a job's output for one message, if it is wanted.
func (s *Service) wholeOutput(ctx context.Context, job *store.Job, wanted bool) ([]byte, error) {
	if !wanted {
		return nil, nil
	}
	if err := checkOutput(job); err != nil {
		return nil, err
	}
	output, err := s.openOutput(ctx, job)
	if err != nil {
		return nil, err
	}
	return s.inOnePiece(ctx, output)
}

// inOnePiece reads a payload for one message, once there is memory for it.
func (s *Service) inOnePiece(ctx context.Context, p *Payload) ([]byte, error) {
	switch {
	case p.blob == nil:
		return p.inline, nil
	case p.size > s.cfg.MaxPayload:
		return nil, notOneMessage("output", p, s.cfg.MaxPayload).
			WithFix("read it with fnfleet result, GET /v1/jobs/ID/output, StreamOutput or the Go client's OpenOutput")
	}
	if err := inflight.Reserve(ctx, p.size, outputWait); err != nil {
		return nil, err
	}
	return readBlob(p.blob, p.size)
}

func notOneMessage(what string, p *Payload, limit int64) *problem.Error {
	return problem.Errorf(fnfleetv1.ReasonOutputTooLarge, "the %s of job %s is %s, and one message may have %s", what, p.Job.GetId(), bytesText(p.Size()), bytesText(limit))
}

// readBlob reads all of a blob, and closes it.
func readBlob(reader *blob.Reader, size int64) ([]byte, error) {
	defer func() { _ = reader.Close() }()
	whole := make([]byte, size)
	_, err := io.ReadFull(reader, whole)
	return whole, err
}
