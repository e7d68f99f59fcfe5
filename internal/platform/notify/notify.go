// Package notify wakes goroutines: across processes through Redis pub/sub, and within one through a [Signal].
// It does not guarantee delivery, so whoever listens must also poll.
package notify

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cenkalti/backoff/v5"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

const (
	pingEvery  = 3 * time.Second
	retryPause = 100 * time.Millisecond
)

// Handlers maps channels to functions that take a message. They must not block.
type Handlers map[string]func(message string)

// Listener is a subscription.
type Listener struct {
	stop context.CancelFunc
	done chan struct{}
}

// Listen subscribes, and returns once Redis has confirmed it. It calls missed whenever it has had to
// subscribe again, as messages in between are lost.
func Listen(ctx context.Context, rdb redis.UniversalClient, handlers Handlers, missed func()) (*Listener, error) {
	channels := slices.Collect(maps.Keys(handlers))
	pubsub, err := redisconn.Await(ctx, func(ctx context.Context) (*redis.PubSub, error) { return subscribe(ctx, rdb, channels) })
	if redis.IsPermissionError(err) {
		return nil, problem.Errorf(problem.Unknown, "subscribe: %w", err).WithFix(redisconn.NeedsRules)
	} else if err != nil {
		return nil, fmt.Errorf("subscribe: %w", err)
	}

	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	l := &Listener{stop: stop, done: make(chan struct{})}
	resubscribe := func() (*redis.PubSub, error) { return subscribe(ctx, rdb, channels) }
	go func() {
		defer close(l.done)
		for {
			receive(ctx, pubsub, handlers)
			if !sleep.For(ctx, retryPause) { // or a server that drops each new subscription would make this loop spin
				return
			}
			pubsub, _ = backoff.Retry(ctx, resubscribe, backoff.WithBackOff(backoff.NewConstantBackOff(retryPause)), backoff.WithMaxElapsedTime(0))
			if pubsub == nil { // ctx has ended
				return
			}
			missed()
		}
	}()
	return l, nil
}

func subscribe(ctx context.Context, rdb redis.UniversalClient, channels []string) (*redis.PubSub, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*pingEvery)
	defer cancel()
	pubsub := rdb.Subscribe(ctx, channels...)
	// One command subscribes to every channel, so all confirmations come before any message.
	for range channels {
		if _, err := pubsub.Receive(ctx); err != nil {
			_ = pubsub.Close()
			return nil, err
		}
	}
	return pubsub, nil
}

// receive hands messages on until ctx ends, or the connection fails or falls silent. The client's own check
// only sends pings, and would listen to a server that has vanished for as long as TCP takes to notice.
func receive(ctx context.Context, pubsub *redis.PubSub, handlers Handlers) {
	var (
		silent   atomic.Int32 // pings due since the last message or pong
		watching sync.WaitGroup
	)
	defer watching.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watching.Go(func() {
		defer func() { _ = pubsub.Close() }()
		for ticks := time.Tick(pingEvery); Signal(nil).Wait(ctx, ticks); {
			if silent.Add(1) > 1 {
				return
			}
			_ = pubsub.Ping(ctx) // a failure shows as silence
		}
	})
	for {
		event, err := pubsub.Receive(ctx)
		if err != nil {
			return
		}
		silent.Store(0)
		if message, ok := event.(*redis.Message); ok {
			handlers[message.Channel](message.Payload)
		}
	}
}

// Close ends the subscription. No handler runs after it returns.
func (l *Listener) Close() {
	l.stop()
	<-l.done
}

// Signal is a wake-up that never blocks its sender. Notifications that have not been received yet count as one.
type Signal chan struct{}

// NewSignal returns a signal with no notification pending.
func NewSignal() Signal { return make(Signal, 1) }

// Notify wakes the goroutine that receives from the signal.
func (s Signal) Notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait waits for a notification or a tick, and reports whether ctx is still live.
func (s Signal) Wait(ctx context.Context, ticks <-chan time.Time) bool {
	select {
	case <-s:
	case <-ticks:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
