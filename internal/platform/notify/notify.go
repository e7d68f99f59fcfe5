// Package notify listens to Redis pub/sub. A message is only a hint: it can be lost, so whoever
// listens must also be able to find out by looking.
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
		return nil, fmt.Errorf("subscribe: %w; %s", err, redisconn.NeedsRules)
	} else if err != nil {
		return nil, fmt.Errorf("subscribe: %w", err)
	}

	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	l := &Listener{stop: stop, done: make(chan struct{})}
	go func() {
		defer close(l.done)
		for {
			if pubsub != nil {
				receive(ctx, pubsub, handlers)
			}
			if !sleep.For(ctx, retryPause) {
				return
			}
			if pubsub, _ = subscribe(ctx, rdb, channels); pubsub != nil {
				missed()
			}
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
		silent   atomic.Int32 // periods since the last word
		watching sync.WaitGroup
	)
	defer watching.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watching.Go(func() {
		defer func() { _ = pubsub.Close() }()
		for ticks := time.Tick(pingEvery); Signal(nil).Wait(ctx, ticks) && silent.Add(1) == 1; {
			_ = pubsub.Ping(ctx) // the silence tells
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

// Signal is a signal that never blocks its sender. Rings that nobody has heard yet count as one.
type Signal chan struct{}

// NewSignal returns a bell that has not rung.
func NewSignal() Signal { return make(Signal, 1) }

// Notify wakes the goroutine that receives from the bell.
func (b Signal) Notify() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// Wait waits for a ring or a tick of the slow poll, and reports whether ctx is still live.
func (b Signal) Wait(ctx context.Context, ticks <-chan time.Time) bool {
	select {
	case <-b:
	case <-ticks:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
