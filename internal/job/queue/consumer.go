package queue

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

// Task is a job's asynq task, once it has been taken.
type Task struct {
	ID string
	// Run is the task's handler. It must also record the task's end. It says whether to take again without a notification.
	Run func() (again bool)
}

// TakeFunc takes the tasks that it can run now, up to capacity. It says whether to take again without a notification.
// Calls never overlap.
type TakeFunc func(capacity int) (tasks []Task, again bool, err error)

// Consumer is the asynq server of one pool's queue.
type Consumer struct {
	wrapper *wrapper
	server  *asynq.Server
	take    TakeFunc

	// capacity is how many more tasks it can work on. full means that a take waits for one to end.
	capacity atomic.Int64
	full     atomic.Bool

	mu sync.Mutex
	// taken holds the tasks whose handler has not begun. A job that loses its lease can be there twice.
	taken   map[string][]Task
	running sync.WaitGroup
	stop    sync.Once
}

// Consume starts a consumer that works on at most concurrency tasks. It waits for a notification.
func Consume(rdb redis.UniversalClient, queue string, concurrency int, take TakeFunc, log *slog.Logger) (*Consumer, error) {
	c := &Consumer{wrapper: newWrapper(rdb, queue, log), take: take, taken: map[string][]Task{}}
	c.capacity.Store(int64(concurrency))
	c.wrapper.dequeue = c.dequeue
	var err error
	c.server, err = c.wrapper.serve(readOnlyQueue{c.wrapper}, asynq.Config{
		Concurrency:              concurrency,
		ShutdownTimeout:          time.Second,
		DelayedTaskCheckInterval: time.Hour,
		JanitorInterval:          time.Hour,
	}, c.handle)
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Consumer) dequeue(Script) (messages []string, again bool, err error) {
	c.full.Store(true) // first, so that a task which ends from here on wakes the wrapper
	capacity := c.capacity.Load()
	if capacity == 0 {
		return nil, false, nil
	}
	c.full.Store(false)
	tasks, again, err := c.take(int(capacity))
	c.capacity.Add(-int64(len(tasks)))
	c.running.Add(len(tasks))

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range tasks {
		c.taken[t.ID], messages = append(c.taken[t.ID], t), append(messages, message(c.wrapper.queue, t.ID))
	}
	return messages, again, err
}

// handle is asynq's handler, and runs every job.
func (c *Consumer) handle(ctx context.Context, _ *asynq.Task) error {
	defer c.running.Done()
	id, _ := asynq.GetTaskID(ctx)
	c.mu.Lock()
	task := c.taken[id][0]
	if c.taken[id] = c.taken[id][1:]; len(c.taken[id]) == 0 {
		delete(c.taken, id)
	}
	c.mu.Unlock()

	again := task.Run()
	c.capacity.Add(1)
	if c.full.Load() || again {
		c.Notify()
	}
	return nil
}

// Notify says that a take may succeed. It does not block.
func (c *Consumer) Notify() { c.wrapper.wakeUp.Notify() }

// Stop returns once no take is in progress and none will follow, and the server has all that was taken.
func (c *Consumer) Stop() {
	c.stop.Do(func() {
		close(c.wrapper.closed)
		<-c.wrapper.emptied
		c.server.Stop()
	})
}

// Close stops the consumer, and waits for the tasks in progress.
func (c *Consumer) Close() {
	c.Stop()
	c.running.Wait()
	c.server.Shutdown()
}

// readOnlyQueue keeps asynq's server from changing a pool's queue. A task changes only together with its job and its
// pod, in the store's scripts, so acknowledgements, lease extensions and housekeeping are answered here. The server's
// heartbeat, which has keys of its own, does reach Redis.
type readOnlyQueue struct{ *wrapper }

func (q readOnlyQueue) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	if len(keys) > 0 && strings.HasPrefix(keys[0], key(q.queue, "")) && !isDequeue(q.queue, keys) {
		return redis.NewCmdResult([]any{}, nil)
	}
	return q.wrapper.EvalSha(ctx, sha, keys, args...)
}

func (readOnlyQueue) ZAddXX(context.Context, string, ...redis.Z) *redis.IntCmd {
	return redis.NewIntResult(0, nil)
}
