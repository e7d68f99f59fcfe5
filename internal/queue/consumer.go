package queue

import (
	"context"
	"log/slog"
	"runtime"
	"sync"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

// Taken is the answer of a [TakeFunc].
type Taken struct {
	// Ticket is the id of the ticket taken, and Message what the dequeue answered. Both are empty
	// if there was none.
	Ticket, Message string
	// Run does the ticket's work, in a goroutine of its own. It must also remove the ticket.
	Run func()
	// Again asks for another take without a ring.
	Again bool
}

// TakeFunc runs asynq's dequeue if it can use a ticket now. Calls never overlap.
type TakeFunc func(dequeue Op) (Taken, error)

// Consumer takes the tickets of one queue.
type Consumer struct {
	gate    *gate
	server  *asynq.Server
	done    sync.Map // ticket id to a channel that closes when its work has ended
	spare   chan func()
	running sync.WaitGroup
	stop    sync.Once
}

// Consume starts a consumer that works on at most concurrency tickets. It waits for a ring.
func Consume(rdb redis.UniversalClient, queue string, concurrency int, take TakeFunc, log *slog.Logger) (*Consumer, error) {
	c := &Consumer{gate: newGate(rdb, queue, log), spare: make(chan func())}
	c.gate.dequeue = func(op Op) (string, bool, error) {
		taken, err := take(op)
		if err == nil && taken.Ticket != "" {
			c.start(taken)
			runtime.Gosched() // the work has a caller waiting; asynq's bookkeeping has none
		}
		return taken.Message, taken.Again, err
	}
	var err error
	c.server, err = c.gate.serve(unacknowledged{c.gate}, asynq.Config{
		Concurrency:     concurrency,
		ShutdownTimeout: time.Second,
		// Tickets are never scheduled, retried or retained by asynq.
		DelayedTaskCheckInterval: time.Hour,
		JanitorInterval:          time.Hour,
	}, c.handle)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// start begins the work at once, on a goroutine that has done such work before if one is free. A new
// one, as asynq's handler is, would have to grow its stack while the caller waits.
func (c *Consumer) start(taken Taken) {
	done := make(chan struct{})
	c.done.Store(taken.Ticket, done)
	work := func() {
		defer close(done)
		taken.Run()
	}
	select {
	case c.spare <- work:
	default:
		c.running.Go(func() {
			work()
			for work := range c.spare {
				work()
			}
		})
	}
}

// handle holds one of asynq's places until the ticket's work has ended.
func (c *Consumer) handle(ctx context.Context, _ *asynq.Task) error {
	ticket, _ := asynq.GetTaskID(ctx)
	if done, ok := c.done.LoadAndDelete(ticket); ok {
		<-done.(chan struct{})
	}
	return nil
}

// Ring says that a take may succeed. It does not block.
func (c *Consumer) Ring() { c.gate.bell.Ring() }

// Stop returns once no take is in progress and none will follow.
func (c *Consumer) Stop() {
	c.stop.Do(func() {
		close(c.gate.closed)
		c.server.Stop()
		close(c.spare)
	})
}

// Close stops the consumer, and waits for the work in hand.
func (c *Consumer) Close() {
	c.Stop()
	c.running.Wait()
	c.server.Shutdown()
}

// unacknowledged answers asynq's acknowledgements itself. The ticket went with its job's outcome, so
// a lost acknowledgement cannot leave it behind.
type unacknowledged struct{ *gate }

func (u unacknowledged) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	if isAck(u.queue, keys) {
		return redis.NewCmdResult("OK", nil)
	}
	return u.gate.EvalSha(ctx, sha, keys, args...)
}
