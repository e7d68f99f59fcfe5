// Command plainasynq is asynq as its manual has it, with an empty handler. The benchmark compares the fleet with it.
//
//	plainasynq produce|consume REDIS-URL TASKS CONCURRENCY PAYLOAD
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
	if os.Args[1] == "produce" {
		produce(redis, tasks, []byte(os.Args[5]))
	} else {
		consume(redis, tasks, concurrency)
	}
}

func produce(redis asynq.RedisConnOpt, tasks int64, payload []byte) {
	client := asynq.NewClient(redis)
	var (
		made      atomic.Int64
		producing sync.WaitGroup
	)
	for range producers {
		producing.Go(func() {
			for made.Add(1) <= tasks {
				if _, err := client.Enqueue(asynq.NewTask("no-op", payload)); err != nil {
					log.Fatal(err)
				}
			}
		})
	}
	producing.Wait()
}

func consume(redis asynq.RedisConnOpt, tasks int64, concurrency int) {
	var handled atomic.Int64
	done := make(chan struct{})
	// At its default of a second, the poll of an empty queue would be most of a short run.
	server := asynq.NewServer(redis, asynq.Config{Concurrency: concurrency, TaskCheckInterval: 10 * time.Millisecond})
	if err := server.Start(asynq.HandlerFunc(func(context.Context, *asynq.Task) error {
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
