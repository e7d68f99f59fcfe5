// Package queue is the only user of asynq, and serves two kinds of queue: a pool's jobs, and the scheduler's periodic
// tasks. It knows nothing of a job but the id of its task: package store owns the record, the retries and the result.
//
// asynq reaches Redis through a client that this package wraps, for two reasons. An idle asynq server
// polls, so the wrapper parks its dequeue until it is notified. And a task should change in the
// same atomic step as its job, so the wrapper hands asynq's enqueue and dequeue scripts to the store
// as an [Script], and the store runs them inside its own.
//
// Both depend on asynq's private key names. They are confined to this file and tasks.lua, asynq's
// version is pinned, and the tests check each assumption against asynq's own Inspector.
package queue

import (
	"context"
	_ "embed"
	"fmt"
	"strings"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

// Lua defines tasksOf(queue), a script's view of a queue.
//
//go:embed tasks.lua
var Lua string

// Script is a call of one of asynq's Lua scripts that has not been sent.
type Script struct {
	Source string
	Keys   []string
	Args   []any
}

const (
	allQueuesKey = "asynq:queues"
	taskType     = "ticket" // stored in every task
	// A job's own timeout and deadline bound its handler; asynq must never step in first.
	taskTimeout = 10 * 365 * 24 * time.Hour
)

func key(queue, name string) string { return "asynq:{" + queue + "}:" + name }

func isDequeue(queue string, keys []string) bool {
	return len(keys) == 4 && keys[0] == key(queue, "pending") && keys[1] == key(queue, "paused")
}

func isAck(queue string, keys []string) bool {
	return len(keys) == 5 && keys[0] == key(queue, "active") && strings.HasPrefix(keys[2], key(queue, "t:"))
}

// EnqueueScript returns asynq's enqueue of a task. It answers 1, or 0 if the task exists.
func EnqueueScript(ctx context.Context, queue, task string) (Script, error) {
	var r recorder
	_, err := asynq.NewClientFromRedisClient(&r).EnqueueContext(ctx, asynq.NewTask(taskType, nil),
		asynq.Queue(queue), asynq.TaskID(task), asynq.MaxRetry(0), asynq.Timeout(taskTimeout))
	if err != nil {
		return Script{}, fmt.Errorf("make task %s: %w", task, err)
	}
	return r.op, nil
}

// recorder is a Redis client that keeps the script it is asked to run.
type recorder struct {
	redis.UniversalClient
	op Script
}

// SAdd drops asynq's listing of the queue, which is left to [Register].
func (*recorder) SAdd(context.Context, string, ...any) *redis.IntCmd {
	return redis.NewIntResult(0, nil)
}

// EvalSha makes the caller send the script's source.
func (*recorder) EvalSha(context.Context, string, []string, ...any) *redis.Cmd {
	return redis.NewCmdResult(nil, redis.ErrNoScript)
}

func (r *recorder) Eval(_ context.Context, source string, keys []string, args ...any) *redis.Cmd {
	r.op = Script{Source: source, Keys: keys, Args: args}
	return redis.NewCmdResult(int64(1), nil)
}

// AwaitTask adds a command that holds up the rest of pipe until the queue has a task. It moves the
// front task onto itself, and so changes nothing.
func AwaitTask(ctx context.Context, pipe redis.Pipeliner, queue string, timeout time.Duration) {
	pipe.BLMove(ctx, key(queue, "pending"), key(queue, "pending"), "RIGHT", "RIGHT", timeout)
}

// Register shows a queue to asynq's own tools.
func Register(ctx context.Context, rdb redis.UniversalClient, queue string) error {
	return rdb.SAdd(ctx, allQueuesKey, queue).Err()
}

// Unregister undoes [Register].
func Unregister(ctx context.Context, rdb redis.UniversalClient, queue string) error {
	return rdb.SRem(ctx, allQueuesKey, queue).Err()
}
