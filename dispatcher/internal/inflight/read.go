package inflight

import (
	"context"
	"errors"
	"io"
)

// ErrTooLarge is the error of a body that is over its limit.
var ErrTooLarge = errors.New("the body is too large")

// ReadAll reserves room for a body, and then reads it. If its size is -1, for unknown, the room grows with it.
func ReadAll(ctx context.Context, r io.Reader, size, limit int64) ([]byte, error) {
	if size > limit {
		return nil, ErrTooLarge
	}
	if size >= 0 {
		if err := Reserve(ctx, size, ShortWait); err != nil {
			return nil, err
		}
		body := make([]byte, size)
		_, err := io.ReadFull(r, body)
		return body, err
	}

	var body []byte
	for _, room := range []int64{min(Small, limit), min(medium, limit), limit} {
		if err := Reserve(ctx, room, ShortWait); err != nil {
			return nil, err
		}
		more, err := io.ReadAll(io.LimitReader(r, room+1-int64(len(body))))
		if body = append(body, more...); err != nil || int64(len(body)) <= room {
			return body, err
		}
		if room == limit {
			break
		}
	}
	return nil, ErrTooLarge
}

// pace cuts a body into steps, and extends a deadline as each begins.
type pace struct {
	extend func()
	left   int
}

// move passes as much of p to do as the step has left.
func (s *pace) move(p []byte, do func([]byte) (int, error)) (int, error) {
	if s.left == 0 {
		s.left = step
		s.extend()
	}
	n, err := do(p[:min(len(p), s.left)])
	s.left -= n
	return n, err
}
