// Package notify listens to Redis pub/sub. A message is only a hint: it can be lost, so whoever
// listens must also be able to find out by looking.
package notify

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// Handlers maps channels to functions that take a message. They must not block.
type Handlers map[string]func(message string)

// Listener is a subscription.
type Listener struct {
	pubsub *redis.PubSub
	done   chan struct{}
}

// Listen subscribes, and returns once Redis has confirmed it. It calls missed whenever it has had to
// subscribe again, as messages in between are lost.
func Listen(ctx context.Context, rdb redis.UniversalClient, handlers Handlers, missed func()) (*Listener, error) {
	channels := slices.Collect(maps.Keys(handlers))
	pubsub := rdb.Subscribe(ctx, channels...)
	// One command subscribes to every channel, so all confirmations come before any message.
	for range channels {
		if _, err := pubsub.ReceiveTimeout(ctx, 10*time.Second); err != nil {
			_ = pubsub.Close()
			return nil, fmt.Errorf("subscribe: %w", err)
		}
	}

	l := &Listener{pubsub: pubsub, done: make(chan struct{})}
	events := pubsub.ChannelWithSubscriptions()
	go func() {
		defer close(l.done)
		for event := range events {
			switch e := event.(type) {
			case *redis.Message:
				handlers[e.Channel](e.Payload)
			case *redis.Subscription:
				if e.Count == len(channels) {
					missed()
				}
			}
		}
	}()
	return l, nil
}

// Close ends the subscription. No handler runs after it returns.
func (l *Listener) Close() {
	_ = l.pubsub.Close()
	<-l.done
}

// Bell is a signal that never blocks its sender. Rings that nobody has heard yet count as one.
type Bell chan struct{}

// NewBell returns a bell that has not rung.
func NewBell() Bell { return make(Bell, 1) }

// Ring wakes the goroutine that receives from the bell.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// Wait waits for a ring or a tick of the slow poll, and reports whether ctx is still live.
func (b Bell) Wait(ctx context.Context, ticks <-chan time.Time) bool {
	select {
	case <-b:
	case <-ticks:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
