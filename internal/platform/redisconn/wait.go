package redisconn

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

const waitPause = time.Second

type patienceKey struct{}

type patience struct {
	until time.Time
	log   *slog.Logger
}

// WithWait gives a process that is starting time for Redis to answer. Redis can go away again between any two
// steps of the start, so each of them goes through [Await].
func WithWait(ctx context.Context, wait time.Duration, log *slog.Logger) context.Context {
	return context.WithValue(ctx, patienceKey{}, patience{time.Now().Add(wait), log})
}

// Await repeats a step that Redis fails, for as long as [WithWait] allows.
func Await[T any](ctx context.Context, step func(context.Context) (T, error)) (T, error) {
	p, _ := ctx.Value(patienceKey{}).(patience)
	for {
		result, err := step(ctx)
		if !mayPass(err) || !time.Now().Before(p.until) {
			return result, err
		}
		p.log.Info("waiting for Redis", "error", err)
		if !sleep.For(ctx, waitPause) {
			return result, err
		}
	}
}

// connectError is whatever keeps a client from its first answer.
type connectError struct{ error }

func (e connectError) Unwrap() error { return e.error }

// mayPass reports whether Redis may yet answer otherwise. It will not grant a user what it has refused.
func mayPass(err error) bool {
	return errors.As(err, new(connectError)) || errors.As(err, new(redis.Error)) && !redis.IsPermissionError(err) ||
		errors.As(err, new(net.Error)) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
