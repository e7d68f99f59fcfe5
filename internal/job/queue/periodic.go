package queue

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

// slotMemory is how long a slot that has run is remembered, so the most that replicas' clocks may
// differ before it can run again.
const slotMemory = 30 * time.Second

// PeriodicTask is work for one replica in each period.
type PeriodicTask struct {
	Name  string
	Every time.Duration
	// Run is given the number of the period. It must be safe to run twice.
	Run func(ctx context.Context, slot int64)
}

func (t PeriodicTask) slot() int64 { return time.Now().UnixNano() / int64(t.Every) }

// RunPeriodic shares tasks with every other replica on the queue, until ctx ends. Each replica
// enqueues each period's task under an id that names the period, and asynq keeps the first.
func RunPeriodic(ctx context.Context, rdb redis.UniversalClient, queue string, tasks []PeriodicTask, log *slog.Logger) error {
	w := newWrapper(rdb, queue, log)
	w.dequeue = func(op Script) ([]string, bool, error) {
		message, err := redis.NewScript(op.Source).Run(context.WithoutCancel(ctx), rdb, op.Keys, op.Args...).Text()
		if errors.Is(err, redis.Nil) {
			return nil, false, nil
		}
		return []string{message}, true, err
	}

	mux := asynq.NewServeMux()
	for _, task := range tasks {
		mux.Handle(task.Name, task.handler(ctx))
	}
	server, err := w.serve(w, asynq.Config{Concurrency: 2 * len(tasks), JanitorBatchSize: 100, JanitorInterval: janitorInterval(tasks)}, mux.ProcessTask)
	if err != nil {
		return err
	}
	defer server.Shutdown()
	defer close(w.closed)

	client := asynq.NewClientFromRedisClient(rdb)
	var tickers sync.WaitGroup
	for _, task := range tasks {
		tickers.Go(func() {
			for ctx.Err() == nil {
				slot := task.slot()
				if err := task.enqueue(ctx, client, queue, slot); isRedisFull(err) {
					_ = mux.ProcessTask(ctx, task.of(slot)) // a full Redis takes no task, and only tasks empty it
				} else if err != nil && ctx.Err() == nil {
					log.Debug("cannot schedule", "task", task.Name, "error", err)
				}
				// The replica that enqueued the task may have died since, so every replica looks.
				w.wakeUp.Notify()
				sleep.For(ctx, time.Until(time.Unix(0, (slot+1)*int64(task.Every))))
			}
		})
	}
	tickers.Wait()
	return nil
}

// isRedisFull recognises the one error of asynq that has no type: it keeps only the text of Redis's.
func isRedisFull(err error) bool { return err != nil && strings.Contains(err.Error(), "OOM ") }

// janitorInterval lets asynq's janitor, which removes 100 tasks a round, keep up.
func janitorInterval(tasks []PeriodicTask) time.Duration {
	interval := slotMemory
	for _, task := range tasks {
		interval = min(interval, task.Every*50/time.Duration(len(tasks)))
	}
	return interval
}

func (t PeriodicTask) of(slot int64) *asynq.Task {
	return asynq.NewTask(t.Name, strconv.AppendInt(nil, slot, 10))
}

func (t PeriodicTask) enqueue(ctx context.Context, client *asynq.Client, queue string, slot int64) error {
	_, err := client.EnqueueContext(ctx, t.of(slot),
		asynq.Queue(queue),
		asynq.TaskID(fmt.Sprintf("%s.%d", t.Name, slot)),
		asynq.Retention(t.Every+slotMemory),
		// A dead replica's task is retried, and so removed, where it would otherwise be archived.
		asynq.MaxRetry(3))
	if errors.Is(err, asynq.ErrTaskIDConflict) {
		return nil
	}
	return err
}

// handler skips a slot that has been overtaken, or whose task is still running here.
func (t PeriodicTask) handler(ctx context.Context) asynq.HandlerFunc {
	var running sync.Mutex
	return func(_ context.Context, task *asynq.Task) error {
		slot, err := strconv.ParseInt(string(task.Payload()), 10, 64)
		if err != nil {
			return fmt.Errorf("%w: %w", asynq.RevokeTask, err)
		}
		if slot >= t.slot()-1 && running.TryLock() {
			defer running.Unlock()
			t.Run(ctx, slot)
		}
		return nil
	}
}
