// Package sleep waits between two tries.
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
