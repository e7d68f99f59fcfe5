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

// gate is the Redis client of an asynq server with one queue. It holds the server's dequeue until
// the bell rings, so that an idle server costs nothing and a waiting task starts at once.
type gate struct {
	redis.UniversalClient

	queue string
	log   *slog.Logger
	// dequeue runs asynq's dequeue, and returns the task's message ("" for none) and whether to go again.
	dequeue func(Script) (message string, again bool, err error)

	bell notify.Signal
	// taken has the messages of tasks that were dequeued behind the server's back, for it to handle.
	taken  chan string
	parked chan struct{} // closed at the first dequeue
	closed chan struct{}

	// These belong to asynq's one dequeuing goroutine.
	seen, open bool
	next       string // from taken
}

func newGate(rdb redis.UniversalClient, queue string, log *slog.Logger) *gate {
	return &gate{
		UniversalClient: rdb,
		queue:           queue,
		log:             log,
		bell:            notify.NewSignal(),
		taken:           make(chan string),
		parked:          make(chan struct{}),
		closed:          make(chan struct{}),
	}
}

// EvalSha makes asynq send the source of a dequeue.
func (g *gate) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	if isDequeue(g.queue, keys) {
		return redis.NewCmdResult(nil, redis.ErrNoScript)
	}
	return g.UniversalClient.EvalSha(ctx, sha, keys, args...)
}

func (g *gate) Eval(ctx context.Context, source string, keys []string, args ...any) *redis.Cmd {
	if !isDequeue(g.queue, keys) {
		return g.UniversalClient.Eval(ctx, source, keys, args...)
	}
	if message := g.pass(Script{Source: source, Keys: keys, Args: args}); message != "" {
		return redis.NewCmdResult(message, nil)
	}
	return redis.NewCmdResult(nil, redis.Nil)
}

// Subscribe holds asynq's subscription to cancellations until the server stops, and then fails it. Nothing is cancelled
// through asynq, and each server would keep a connection for it.
func (g *gate) Subscribe(ctx context.Context, _ ...string) *redis.PubSub {
	<-g.closed
	none := g.UniversalClient.Subscribe(ctx)
	_ = none.Close()
	return none
}

func (g *gate) pass(op Script) string {
	if !g.seen {
		g.seen = true
		close(g.parked)
	}
	if message := g.next; message != "" {
		g.next = ""
		return message
	}
	select {
	case <-g.closed:
		return ""
	case message := <-g.taken:
		return message
	default:
	}
	if !g.open {
		// This op's lease began before the wait. Told that the queue is empty, asynq sends a new one.
		select {
		case <-g.bell:
			g.open = true
		case g.next = <-g.taken:
		case <-g.closed:
		}
		return ""
	}

	// The dequeue below answers every ring so far.
	select {
	case <-g.bell:
	default:
	}
	message, again, err := g.dequeue(op)
	if err != nil {
		// asynq itself would retry without a pause.
		g.log.Debug("cannot dequeue", "queue", g.queue, "error", err)
		select {
		case <-time.After(errorPause):
		case <-g.closed:
		}
		return ""
	}
	g.open = again
	return message
}

// serve starts an asynq server on client, which is g or wraps it.
func (g *gate) serve(client redis.UniversalClient, cfg asynq.Config, handler asynq.HandlerFunc) (*asynq.Server, error) {
	cfg.Queues = map[string]int{g.queue: 1}
	cfg.TaskCheckInterval = time.Nanosecond // the gate does the waiting; zero would mean a second
	cfg.Logger = asynqLog{g.log}
	cfg.LogLevel = asynq.WarnLevel
	server := asynq.NewServerFromRedisClient(client, cfg)
	if err := server.Start(handler); err != nil {
		return nil, fmt.Errorf("serve queue %s: %w", g.queue, err)
	}
	select {
	case <-g.parked:
		return server, nil
	case <-time.After(startTimeout):
		close(g.closed)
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
