// Package sleep has a pause that a context can end. It is for polling loops; retries use the backoff library.
package sleep

import (
	"context"
	"time"
)

// For waits until d has passed or ctx ends, and reports whether ctx is still live.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
