// Command plainasynq is asynq as its manual has it, with an empty handler. The benchmark compares the fleet with it.
// Given a pod, its handler instead sends the payload there, as a worker does, and asynq keeps the answer.
//
//	plainasynq produce|consume REDIS-URL TASKS CONCURRENCY PAYLOAD [POD-ADDRESS POD-TOKEN]
package main

import (
	"cmp"
	"context"
	"log"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
)

// producers is how many goroutines enqueue, as asynq takes one task at a time.
const producers = 16

func main() {
	redis, badURL := asynq.ParseRedisURI(os.Args[2])
	tasks, badTasks := strconv.ParseInt(os.Args[3], 10, 64)
	concurrency, badConcurrency := strconv.Atoi(os.Args[4])
	if err := cmp.Or(badURL, badTasks, badConcurrency); err != nil {
		log.Fatal(err)
	}
	var (
		options []asynq.Option
		handle  asynq.HandlerFunc = func(context.Context, *asynq.Task) error { return nil }
	)
	if pod := os.Args[6:]; len(pod) > 0 {
		options, handle = []asynq.Option{asynq.Retention(time.Hour)}, callPod(pod[0], pod[1], concurrency)
	}
	if os.Args[1] == "produce" {
		produce(redis, tasks, []byte(os.Args[5]), options)
	} else {
		consume(redis, tasks, concurrency, handle)
	}
}

func callPod(address, token string, slots int) asynq.HandlerFunc {
	conn, err := agent.Dial(address, token)
	if err != nil {
		log.Fatal(err)
	}
	pod := agentpb.NewAgentClient(conn)
	return func(ctx context.Context, task *asynq.Task) error {
		resp, err := pod.Call(ctx, &agentpb.CallRequest{
			Id: task.ResultWriter().TaskID(), Input: task.Payload(), Timeout: durationpb.New(time.Minute), MaxOutput: 16 << 20,
			Slots: int32(slots), //nolint:gosec // the benchmark's own small number
		})
		if err == nil {
			_, err = task.ResultWriter().Write(resp.GetOutput())
		}
		return err
	}
}

func produce(redis asynq.RedisConnOpt, tasks int64, payload []byte, options []asynq.Option) {
	client := asynq.NewClient(redis)
	var (
		made      atomic.Int64
		producing sync.WaitGroup
	)
	for range producers {
		producing.Go(func() {
			for made.Add(1) <= tasks {
				if _, err := client.Enqueue(asynq.NewTask("no-op", payload), options...); err != nil {
					log.Fatal(err)
				}
			}
		})
	}
	producing.Wait()
}

func consume(redis asynq.RedisConnOpt, tasks int64, concurrency int, handle asynq.HandlerFunc) {
	var handled atomic.Int64
	done := make(chan struct{})
	// At its default of a second, the poll of an empty queue would be most of a short run.
	server := asynq.NewServer(redis, asynq.Config{Concurrency: concurrency, TaskCheckInterval: 10 * time.Millisecond})
	if err := server.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		if err := handle(ctx, task); err != nil {
			log.Fatal(err)
		}
		if handled.Add(1) == tasks {
			close(done)
		}
		return nil
	})); err != nil {
		log.Fatal(err)
	}
	<-done
	server.Shutdown()
}
