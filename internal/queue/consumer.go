package queue

import (
	"context"
	"log/slog"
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
	runs    sync.Map // ticket id to Taken.Run, on the way from the dequeue to the handler
	running sync.WaitGroup
}

// Consume starts a consumer that works on at most concurrency tickets. It waits for a ring.
func Consume(rdb redis.UniversalClient, queue string, concurrency int, take TakeFunc, log *slog.Logger) (*Consumer, error) {
	c := &Consumer{gate: newGate(rdb, queue, log)}
	c.gate.dequeue = func(op Op) (string, bool, error) {
		taken, err := take(op)
		if err == nil && taken.Ticket != "" {
			c.running.Add(1)
			c.runs.Store(taken.Ticket, taken.Run)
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

func (c *Consumer) handle(ctx context.Context, _ *asynq.Task) error {
	ticket, _ := asynq.GetTaskID(ctx)
	if run, ok := c.runs.LoadAndDelete(ticket); ok {
		defer c.running.Done()
		run.(func())()
	}
	return nil
}

// Ring says that a take may succeed. It does not block.
func (c *Consumer) Ring() { c.gate.bell.Ring() }

// Close stops taking tickets, and waits for the work in hand.
func (c *Consumer) Close() {
	close(c.gate.closed)
	c.server.Stop()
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
