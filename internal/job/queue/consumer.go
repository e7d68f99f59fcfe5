package queue

import (
	"context"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

// slowAfter is when a ticket's work is shown to asynq, whose heartbeat then extends the ticket's lease of 30 s.
// Most work has ended by then, and is spared three of asynq's goroutines.
const slowAfter = time.Second

// maxSpares bounds the goroutines that a consumer keeps for its next tickets. A worker may have hundreds of consumers.
const maxSpares = 4

// Ticket is one that has been taken.
type Ticket struct {
	// Message is what the dequeue answered.
	ID, Message string
	// Run does the ticket's work, in a goroutine of its own. It must also remove the ticket. It says
	// whether to take again without a ring.
	Run func() (again bool)
}

// TakeFunc runs asynq's dequeue for each ticket that it can use now, up to room. It says whether to take
// again without a ring. Calls never overlap.
type TakeFunc func(dequeue Script, room int) (tickets []Ticket, again bool, err error)

// Consumer takes the tickets of one queue.
type Consumer struct {
	gate   *gate
	server *asynq.Server
	done   sync.Map // the id of a slow ticket to a channel that closes when its work has ended

	// room is for how many more tickets it can work on. full means that a take waits for some.
	room atomic.Int64
	full atomic.Bool

	spare   chan Ticket
	spares  atomic.Int32 // the goroutines that wait at spare
	running sync.WaitGroup
	stop    sync.Once
}

// Consume starts a consumer that works on at most concurrency tickets. It waits for a ring.
func Consume(rdb redis.UniversalClient, queue string, concurrency int, take TakeFunc, log *slog.Logger) (*Consumer, error) {
	c := &Consumer{gate: newGate(rdb, queue, log), spare: make(chan Ticket)}
	c.room.Store(int64(concurrency))
	c.gate.dequeue = func(op Script) (string, bool, error) {
		c.full.Store(true) // first, so that work which ends from here on rings
		room := c.room.Load()
		if room == 0 {
			return "", false, nil
		}
		c.full.Store(false)
		tickets, again, err := take(op, int(room))
		for _, t := range tickets {
			c.start(t)
		}
		runtime.Gosched() // the work has callers waiting; the next take has none yet
		return "", again, err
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
// one would have to grow its stack while the caller waits.
func (c *Consumer) start(t Ticket) {
	c.room.Add(-1)
	select {
	case c.spare <- t:
	default:
		c.running.Go(func() {
			for ok := true; ok; t, ok = c.next() {
				c.work(t)
			}
		})
	}
}

// next waits for another ticket, unless enough goroutines do.
func (c *Consumer) next() (t Ticket, ok bool) {
	defer c.spares.Add(-1)
	if c.spares.Add(1) <= maxSpares {
		t, ok = <-c.spare
	}
	return t, ok
}

func (c *Consumer) work(t Ticket) {
	done := make(chan struct{})
	slow := time.AfterFunc(slowAfter, func() {
		c.done.Store(t.ID, done)
		select {
		case c.gate.taken <- t.Message:
		case <-done:
			c.done.Delete(t.ID)
		}
	})
	again := t.Run()
	slow.Stop()
	close(done)
	c.room.Add(1)
	if c.full.Load() || again {
		c.Notify()
	}
}

// handle holds one of asynq's places until a slow ticket's work has ended.
func (c *Consumer) handle(ctx context.Context, _ *asynq.Task) error {
	ticket, _ := asynq.GetTaskID(ctx)
	if done, ok := c.done.LoadAndDelete(ticket); ok {
		<-done.(chan struct{})
	}
	return nil
}

// Notify says that a take may succeed. It does not block.
func (c *Consumer) Notify() { c.gate.bell.Notify() }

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
