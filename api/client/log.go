package client

import (
	"context"
	"errors"
	"io"
	"iter"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// LogPart is the next bytes of a job's log. It need not end with a line.
type LogPart struct {
	Data []byte
	// Attempt is the one that printed it, counted from 1.
	Attempt int32
}

// Log yields what a job has printed so far, in all its attempts. An error ends the sequence.
func (c *Client) Log(ctx context.Context, id string) iter.Seq2[LogPart, error] {
	return func(yield func(LogPart, error) bool) {
		if _, err := c.readLog(ctx, &fnfleetv1.ReadLogRequest{Id: id}, yield); err != nil {
			yield(LogPart{}, err)
		}
	}
}

// FollowLog is [Client.Log] that goes on until the job has ended, and yields each byte once. If it loses the fleet, as
// during a restart, it tries again for up to half a minute.
func (c *Client) FollowLog(ctx context.Context, id string) iter.Seq2[LogPart, error] {
	return func(yield func(LogPart, error) bool) {
		req := &fnfleetv1.ReadLogRequest{Id: id, Follow: true}
		for triesLeft := 0; ; triesLeft-- {
			began, err := c.readLog(ctx, req, yield)
			if began {
				triesLeft = int(waitRound / retryPause)
			}
			if err == nil {
				return
			}
			if status.Code(err) != codes.Unavailable || triesLeft == 0 {
				yield(LogPart{}, err)
				return
			}
			select {
			case <-time.After(retryPause):
			case <-ctx.Done():
			}
		}
	}
}

// readLog passes one stream to yield, and moves the offset of req along. It reports whether the fleet accepted the request.
func (c *Client) readLog(ctx context.Context, req *fnfleetv1.ReadLogRequest, yield func(LogPart, error) bool) (began bool, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.api.ReadLog(ctx, req)
	if err != nil {
		return false, err
	}
	header, _ := stream.Header() // if the stream has failed, Recv says why
	for {
		resp, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return true, nil
		} else if err != nil {
			return header != nil, err
		}
		req.Offset = resp.GetNextOffset()
		if !yield(LogPart{Data: resp.GetData(), Attempt: resp.GetAttempt()}, nil) {
			return true, nil
		}
	}
}
