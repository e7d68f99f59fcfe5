package queue

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/platform/notify"
)

const (
	errorPause = 250 * time.Millisecond
	// startTimeout is how long an asynq server has to send its first dequeue.
	startTimeout = 30 * time.Second
)

// wrapper is the Redis client of an asynq server with one queue. It holds the server's dequeue until
// it is woken, so that an idle server costs nothing and a waiting task starts at once.
type wrapper struct {
	redis.UniversalClient

	queue string
	log   *slog.Logger
	// dequeue stands in for asynq's own script. It returns the messages of the tasks that it took, and whether to go again.
	dequeue func(Script) (messages []string, again bool, err error)

	wakeUp  notify.Signal
	parked  chan struct{} // closed at the first dequeue
	closed  chan struct{}
	emptied chan struct{} // closed after that, once the server has been handed every message

	// These belong to asynq's one dequeuing goroutine.
	seen, open, done bool
	messages         []string
}

func newWrapper(rdb redis.UniversalClient, queue string, log *slog.Logger) *wrapper {
	return &wrapper{
		UniversalClient: rdb, queue: queue, log: log,
		wakeUp: notify.NewSignal(), parked: make(chan struct{}), closed: make(chan struct{}), emptied: make(chan struct{}),
	}
}

// EvalSha makes asynq send the source of a dequeue.
func (w *wrapper) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	if isDequeue(w.queue, keys) {
		return redis.NewCmdResult(nil, redis.ErrNoScript)
	}
	return w.UniversalClient.EvalSha(ctx, sha, keys, args...)
}

func (w *wrapper) Eval(ctx context.Context, source string, keys []string, args ...any) *redis.Cmd {
	if !isDequeue(w.queue, keys) {
		return w.UniversalClient.Eval(ctx, source, keys, args...)
	}
	if message := w.awaitDequeue(Script{Source: source, Keys: keys, Args: args}); message != "" {
		return redis.NewCmdResult(message, nil)
	}
	return redis.NewCmdResult(nil, redis.Nil)
}

// Subscribe holds asynq's subscription to cancellations until the server stops, and then fails it. Nothing is cancelled
// through asynq, and each server would keep a connection for it.
func (w *wrapper) Subscribe(ctx context.Context, _ ...string) *redis.PubSub {
	<-w.closed
	none := w.UniversalClient.Subscribe(ctx)
	_ = none.Close()
	return none
}

// awaitDequeue returns the next task's message. With "", asynq asks again at once.
func (w *wrapper) awaitDequeue(script Script) (message string) {
	if !w.seen {
		w.seen = true
		close(w.parked)
	}
	if len(w.messages) == 0 {
		w.refill(script)
	}
	if len(w.messages) > 0 {
		message, w.messages = w.messages[0], w.messages[1:]
	}
	return message
}

func (w *wrapper) refill(script Script) {
	select {
	case <-w.closed:
		if !w.done {
			w.done = true
			close(w.emptied)
		}
		return
	default:
	}
	if !w.open {
		// asynq computed a lease before this wait. It computes a new one when it asks again.
		select {
		case <-w.wakeUp:
			w.open = true
		case <-w.closed:
		}
		return
	}

	// The dequeue below answers every notification so far.
	select {
	case <-w.wakeUp:
	default:
	}
	messages, again, err := w.dequeue(script)
	if err != nil {
		// asynq itself would retry without a pause.
		w.log.Debug("cannot dequeue", "queue", w.queue, "error", err)
		select {
		case <-time.After(errorPause):
		case <-w.closed:
		}
		return
	}
	w.messages, w.open = messages, again
}

// serve starts an asynq server on client, which is w or wraps it.
func (w *wrapper) serve(client redis.UniversalClient, cfg asynq.Config, handler asynq.HandlerFunc) (*asynq.Server, error) {
	cfg.Queues = map[string]int{w.queue: 1}
	cfg.TaskCheckInterval = time.Nanosecond // the wrapper does the waiting; zero would mean a second
	cfg.Logger = asynqLog{w.log}
	cfg.LogLevel = asynq.WarnLevel
	server := asynq.NewServerFromRedisClient(client, cfg)
	if err := server.Start(handler); err != nil {
		return nil, fmt.Errorf("serve queue %s: %w", w.queue, err)
	}
	select {
	case <-w.parked:
		return server, nil
	case <-time.After(startTimeout):
		close(w.closed)
		server.Shutdown()
		return nil, errors.New("asynq's dequeue was not recognised: build fnfleet with the asynq version in its go.mod")
	}
}

// asynqLog keeps asynq's messages for debugging. They repeat, once for each queue, faults that the
// roles report themselves.
type asynqLog struct{ log *slog.Logger }

func (l asynqLog) Debug(args ...any) { l.log.Debug("asynq", "message", fmt.Sprint(args...)) }
func (l asynqLog) Info(args ...any)  { l.Debug(args...) }
func (l asynqLog) Warn(args ...any)  { l.Debug(args...) }
func (l asynqLog) Error(args ...any) { l.Debug(args...) }
func (l asynqLog) Fatal(args ...any) { l.Debug(args...) }
