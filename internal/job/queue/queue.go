// Package queue is the only user of asynq, and serves two kinds of queue: a pool's jobs, and the scheduler's periodic
// tasks. It knows nothing of a job but the id of its task: package store owns the record, the retries and the result.
//
// asynq's servers reach Redis through a client that this package wraps, for two reasons. An idle server polls, so the
// wrapper parks its dequeue until it is notified. And a task must be taken in the same atomic step as a slot of a pod, so
// the store's scripts move tasks between asynq's lists, and the wrapper hands the server what they took.
//
// Both depend on asynq's private key names and message. They are confined to this file and tasks.lua, asynq's
// version is pinned, and the tests check each assumption against asynq's own Inspector.
package queue

import (
	"context"
	_ "embed"
	"time"

	"github.com/redis/go-redis/v9"
	"google.golang.org/protobuf/encoding/protowire"
)

// Lua defines tasksOf, a script's view of a queue.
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
	// A job's own timeout and deadline bound its handler; asynq must never step in first.
	taskTimeout = 10 * 365 * 24 * time.Hour
)

func key(queue, name string) string { return "asynq:{" + queue + "}:" + name }

// TaskKey returns the key of a task's hash.
func TaskKey(queue, id string) string { return key(queue, "t:"+id) }

func isDequeue(queue string, keys []string) bool {
	return len(keys) == 4 && keys[0] == key(queue, "pending") && keys[1] == key(queue, "paused")
}

// message returns a task's protobuf TaskMessage, as a server gets it: the stored one, with a timeout.
func message(queue, id string) string {
	var b []byte
	for _, field := range []struct {
		number protowire.Number
		value  string
	}{{1, "job"}, {3, id}, {4, queue}} {
		b = protowire.AppendString(protowire.AppendTag(b, field.number, protowire.BytesType), field.value)
	}
	return string(protowire.AppendVarint(protowire.AppendTag(b, 8, protowire.VarintType), uint64(taskTimeout/time.Second)))
}

// CountPending adds a command that counts a queue's pending tasks.
func CountPending(ctx context.Context, pipe redis.Pipeliner, queue string) *redis.IntCmd {
	return pipe.LLen(ctx, key(queue, "pending"))
}

// AwaitTask adds a command that holds up the rest of pipe until the queue has a task. It moves the
// front task onto itself, and so changes nothing.
func AwaitTask(ctx context.Context, pipe redis.Pipeliner, queue string, timeout time.Duration) {
	pipe.Do(ctx, "blmove", key(queue, "pending"), key(queue, "pending"), "RIGHT", "RIGHT", timeout.Seconds()) // BLMove takes only whole seconds
}

// Register shows a queue to asynq's own tools. A full Redis is no error, as a pool must open there too.
func Register(ctx context.Context, rdb redis.UniversalClient, queue string) error {
	if err := rdb.SAdd(ctx, allQueuesKey, queue).Err(); !isRedisFull(err) {
		return err
	}
	return nil
}

// Unregister undoes [Register].
func Unregister(ctx context.Context, rdb redis.UniversalClient, queue string) error {
	return rdb.SRem(ctx, allQueuesKey, queue).Err()
}
