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

// slowAfter is when a task's work is shown to asynq, whose heartbeat then extends the task's lease of 30 s.
// Most work has ended by then, and is spared three of asynq's goroutines.
const slowAfter = time.Second

// maxIdle bounds the goroutines that a consumer keeps for its next tasks. A worker may have hundreds of consumers.
const maxIdle = 4

// Task is a job's asynq task, once it has been dequeued.
type Task struct {
	// Message is what the dequeue answered.
	ID, Message string
	// Run does the task's work, in a goroutine of its own. It must also remove the task. It says
	// whether to take again without a notification.
	Run func() (again bool)
}

// TakeFunc runs asynq's dequeue for each task that it can use now, up to capacity. It says whether to take
// again without a notification. Calls never overlap.
type TakeFunc func(dequeue Script, capacity int) (tasks []Task, again bool, err error)

// Consumer takes the tasks of one queue.
type Consumer struct {
	wrapper *wrapper
	server  *asynq.Server
	done    sync.Map // the id of a slow task to a channel that closes when its work has ended

	// capacity is how many more tasks it can work on. full means that a take waits for one to end.
	capacity atomic.Int64
	full     atomic.Bool

	handOff chan Task
	idle    atomic.Int32 // the goroutines that wait at handOff
	running sync.WaitGroup
	stop    sync.Once
}

// Consume starts a consumer that works on at most concurrency tasks. It waits for a notification.
func Consume(rdb redis.UniversalClient, queue string, concurrency int, take TakeFunc, log *slog.Logger) (*Consumer, error) {
	c := &Consumer{wrapper: newWrapper(rdb, queue, log), handOff: make(chan Task)}
	c.capacity.Store(int64(concurrency))
	c.wrapper.dequeue = func(op Script) (string, bool, error) {
		c.full.Store(true) // first, so that work which ends from here on wakes the wrapper
		capacity := c.capacity.Load()
		if capacity == 0 {
			return "", false, nil
		}
		c.full.Store(false)
		tasks, again, err := take(op, int(capacity))
		for _, t := range tasks {
			c.start(t)
		}
		runtime.Gosched() // the work has callers waiting; the next take has none yet
		return "", again, err
	}
	var err error
	c.server, err = c.wrapper.serve(unacknowledged{c.wrapper}, asynq.Config{
		Concurrency:     concurrency,
		ShutdownTimeout: time.Second,
		// Tasks are never scheduled, retried or retained by asynq.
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
func (c *Consumer) start(t Task) {
	c.capacity.Add(-1)
	select {
	case c.handOff <- t:
	default:
		c.running.Go(func() {
			for ok := true; ok; t, ok = c.next() {
				c.work(t)
			}
		})
	}
}

// next waits for another task, unless enough goroutines do.
func (c *Consumer) next() (t Task, ok bool) {
	defer c.idle.Add(-1)
	if c.idle.Add(1) <= maxIdle {
		t, ok = <-c.handOff
	}
	return t, ok
}

func (c *Consumer) work(t Task) {
	done := make(chan struct{})
	slow := time.AfterFunc(slowAfter, func() {
		c.done.Store(t.ID, done)
		select {
		case c.wrapper.taken <- t.Message:
		case <-done:
			c.done.Delete(t.ID)
		}
	})
	again := t.Run()
	slow.Stop()
	close(done)
	c.capacity.Add(1)
	if c.full.Load() || again {
		c.Notify()
	}
}

// handle holds one of asynq's places until a slow task's work has ended.
func (c *Consumer) handle(ctx context.Context, _ *asynq.Task) error {
	task, _ := asynq.GetTaskID(ctx)
	if done, ok := c.done.LoadAndDelete(task); ok {
		<-done.(chan struct{})
	}
	return nil
}

// Notify says that a take may succeed. It does not block.
func (c *Consumer) Notify() { c.wrapper.wakeUp.Notify() }

// Stop returns once no take is in progress and none will follow.
func (c *Consumer) Stop() {
	c.stop.Do(func() {
		close(c.wrapper.closed)
		c.server.Stop()
		close(c.handOff)
	})
}

// Close stops the consumer, and waits for the tasks in progress.
func (c *Consumer) Close() {
	c.Stop()
	c.running.Wait()
	c.server.Shutdown()
}

// unacknowledged answers asynq's acknowledgements itself. The task went with its job's outcome, so
// a lost acknowledgement cannot leave it behind.
type unacknowledged struct{ *wrapper }

func (u unacknowledged) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	if isAck(u.queue, keys) {
		return redis.NewCmdResult("OK", nil)
	}
	return u.wrapper.EvalSha(ctx, sha, keys, args...)
}
