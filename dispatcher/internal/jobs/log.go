package jobs

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/protocol/joblog"
)

// logPoll is how often a log that is followed is read. Workers append as often, so a notification would save little.
const logPoll = 250 * time.Millisecond

// ReadLog implements [fnfleetv1.JobsServer]. It sends the stream's header once the log is known to exist.
func (s *Service) ReadLog(req *fnfleetv1.ReadLogRequest, stream grpc.ServerStreamingServer[fnfleetv1.ReadLogResponse]) error {
	ctx, id := stream.Context(), req.GetId()
	if err := mayReadData(ctx); err != nil {
		return err
	}
	if req.GetOffset() < 0 {
		return problem.Errorf(problem.InvalidArgument, "the offset is %d", req.GetOffset()).WithFix("give 0, or the next_offset of a response")
	}
	job, err := s.read(ctx, id, store.Summary, "")
	if err != nil {
		return err
	}
	if job.GetOutputExpired() {
		return logExpired(id)
	}
	if err := stream.SendHeader(nil); err != nil {
		return err
	}

	sender := logSender{send: stream.Send, offset: req.GetOffset()}
	for {
		log, err := s.cfg.Store.ReadLog(ctx, id, sender.offset)
		switch {
		case err != nil && (!req.GetFollow() || errors.Is(err, store.ErrNotFound) || errors.Is(err, seal.ErrUnreadable)):
			return s.jobError(ctx, id, err) // a follower outlasts an outage of Redis, as the job does
		case log.Expired:
			return logExpired(id)
		}
		if err := sender.sendParts(log.Parts); err != nil || log.Ended || !req.GetFollow() {
			return err
		}
		if err := s.awaitPoll(ctx); err != nil {
			return err
		}
	}
}

func (s *Service) awaitPoll(ctx context.Context) error {
	select {
	case <-time.After(logPoll):
		return nil
	case <-s.stopping:
		return problem.Errorf(problem.Unavailable, "the dispatcher is stopping").WithFix("read the log again")
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

func logExpired(id string) error {
	return problem.Errorf(fnfleetv1.ReasonOutputExpired, "job %s has ended, and its log has expired", id).
		WithFix("raise spec.keep or --result-ttl to keep logs longer")
}

// logSender sends the parts of a log as one text. It notes what is missing, and begins each attempt on a line of its own.
type logSender struct {
	send    func(*fnfleetv1.ReadLogResponse) error
	offset  int64
	attempt int32
	midLine bool
}

// sendParts joins the parts of one attempt into one response.
func (l *logSender) sendParts(parts []store.LogPart) error {
	var data []byte
	for i, part := range parts {
		if l.midLine && part.Attempt != l.attempt {
			if err := l.send(&fnfleetv1.ReadLogResponse{Data: []byte("\n"), Attempt: l.attempt, NextOffset: l.offset}); err != nil {
				return err
			}
		}
		if part.Offset > l.offset {
			data = append(data, joblog.CutNote(part.Offset-l.offset)...)
		}
		data = append(data, part.Data...)
		l.offset, l.attempt, l.midLine = part.End(), part.Attempt, data[len(data)-1] != '\n'
		if i+1 == len(parts) || parts[i+1].Attempt != part.Attempt {
			if err := l.send(&fnfleetv1.ReadLogResponse{Data: data, Attempt: l.attempt, NextOffset: l.offset}); err != nil {
				return err
			}
			data = nil
		}
	}
	return nil
}
