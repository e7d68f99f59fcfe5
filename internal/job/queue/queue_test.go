package queue

import (
	"context"
	"errors"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const name = "fleet.pool"

func put(t *testing.T, rdb redis.UniversalClient, ids ...string) {
	t.Helper()
	testkit.Check(t, Register(t.Context(), rdb, name))
	for _, id := range ids {
		testkit.Check(t, lua(t, rdb, "redis.call('HSET', tasks.key(id), 'msg', tasks.message(id), 'state', 'pending') tasks.enqueue(id) return 0", id).Err())
	}
}

// lua runs code with tasks and id in scope.
func lua(t *testing.T, rdb redis.UniversalClient, code, id string) *redis.Cmd {
	t.Helper()
	return rdb.Eval(t.Context(), Lua+"\nlocal tasks, id = tasksOf(ARGV[1], redis.call, redis.call), ARGV[2]\n"+code, []string{key(name, "pending")}, name, id)
}

// taker takes tasks as the store does, unless it is shut.
type taker struct {
	t     *testing.T
	rdb   redis.UniversalClient
	shut  atomic.Bool
	takes atomic.Int32
	ran   chan string
}

func (k *taker) take(int) ([]Task, bool, error) {
	defer k.takes.Add(1)
	if k.shut.Load() {
		return nil, false, nil
	}
	id, err := lua(k.t, k.rdb, `id = tasks.pop(1)[1]
		if id then redis.call('HSET', tasks.key(id), 'state', 'active') tasks.activate(id) tasks.lease(id, 5000000) end
		return id`, "").Text()
	if errors.Is(err, redis.Nil) {
		return nil, false, nil
	}
	return []Task{{ID: id, Run: func() bool {
		k.ran <- id
		return false
	}}}, true, err
}

func consume(t *testing.T, rdb redis.UniversalClient) (*taker, *Consumer) {
	t.Helper()
	k := &taker{t: t, rdb: rdb, ran: make(chan string)}
	return k, testkit.Must(Consume(rdb, name, 4, k.take, testkit.Log(t)))
}

func stateOf(t *testing.T, rdb redis.UniversalClient, task string) string {
	t.Helper()
	info, err := asynq.NewInspectorFromRedisClient(rdb).GetTaskInfo(name, task)
	if errors.Is(err, asynq.ErrTaskNotFound) {
		return "gone"
	}
	testkit.Check(t, err)
	return info.State.String()
}

func TestConsumerTakesOnlyWhenNotified(t *testing.T) {
	t.Parallel()
	rdb := testkit.AnyRedis(t)
	put(t, rdb, "a")
	k, c := consume(t, rdb)
	c.Close()
	if n := k.takes.Load(); n != 0 {
		t.Fatalf("a consumer that was never notified took %d times", n)
	}

	k, c = consume(t, rdb)
	c.Notify()
	if got := testkit.Receive(t, "the task", k.ran); got != "a" {
		t.Errorf("ran %q, want a", got)
	}
	testkit.Eventually(t, "it has found the queue empty", func() bool { return k.takes.Load() >= 2 })
	c.Close()
	if n := k.takes.Load(); n != 2 {
		t.Errorf("took %d times, want 2: one for the task, and one to find no more", n)
	}
}

func TestConsumerHoldsNoSubscription(t *testing.T) {
	t.Parallel()
	rdb := testkit.AnyRedis(t)
	put(t, rdb, "a")
	k, c := consume(t, rdb)
	c.Notify()
	testkit.Receive(t, "the task", k.ran)
	c.Close()
	if n := rdb.PoolStats().PubSubStats.Created; n != 0 {
		t.Errorf("it opened %d connections to subscribe", n)
	}
}

func TestTaskStaysPendingWhileItCannotBeUsed(t *testing.T) {
	t.Parallel()
	rdb := testkit.AnyRedis(t)
	put(t, rdb, "a")
	k, c := consume(t, rdb)
	defer c.Close()

	k.shut.Store(true)
	c.Notify()
	testkit.Eventually(t, "it has looked", func() bool { return k.takes.Load() == 1 })
	if got := stateOf(t, rdb, "a"); got != "pending" {
		t.Fatalf("the task is %s, want pending", got)
	}

	k.shut.Store(false)
	testkit.Check(t, rdb.ScriptFlush(t.Context()).Err())
	c.Notify()
	testkit.Receive(t, "the task", k.ran)
}

func TestConsumerTriesAgainAfterAnError(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	c := testkit.Must(Consume(testkit.AnyRedis(t), name, 1, func(int) ([]Task, bool, error) {
		if calls.Add(1) == 1 {
			return nil, false, errors.New("no answer")
		}
		return nil, false, nil
	}, testkit.Log(t)))
	defer c.Close()
	c.Notify()
	testkit.Eventually(t, "it has tried again with no notification", func() bool { return calls.Load() == 2 })
}

func TestConsumerKeepsToItsCapacity(t *testing.T) {
	t.Parallel()
	rdb := testkit.AnyRedis(t)
	put(t, rdb, "a", "b", "c", "d", "e")
	k, c := consume(t, rdb)
	defer c.Close()
	c.Notify()

	// By asynq's next heartbeat, the fifth task has had seconds to be taken.
	inspector := asynq.NewInspectorFromRedisClient(rdb)
	testkit.Eventually(t, "asynq's heartbeat has the four tasks in hand", func() bool {
		return slices.ContainsFunc(testkit.Must(inspector.Servers()), func(s *asynq.ServerInfo) bool { return len(s.ActiveWorkers) == 4 })
	})
	if got := stateOf(t, rdb, "e"); got != "pending" {
		t.Errorf("the fifth task is %s, want pending", got)
	}
	for range 5 {
		testkit.Receive(t, "a task, with no further notification", k.ran)
	}
	c.Close()
	if got := stateOf(t, rdb, "a"); got != "active" {
		t.Errorf("a task that has run is %s; asynq's acknowledgement should not reach Redis", got)
	}
	if end := rdb.ZScore(t.Context(), key(name, "lease"), "a").Val(); end != 5000000 {
		t.Errorf("asynq has moved the end of a lease to %f", end)
	}
}

func TestEveryTakenTaskRunsInAsynqsHandlerEvenAsTheConsumerStops(t *testing.T) {
	t.Parallel()
	const n = 50
	var handled atomic.Int32
	taking, stopping := make(chan struct{}), make(chan struct{})
	c := testkit.Must(Consume(testkit.AnyRedis(t), name, n, func(int) ([]Task, bool, error) {
		close(taking)
		<-stopping
		return slices.Repeat([]Task{{ID: "same", Run: func() bool {
			if strings.Contains(string(debug.Stack()), "asynq.(*processor).perform") {
				handled.Add(1)
			}
			return false
		}}}, n), false, nil
	}, testkit.Log(t)))
	c.Notify()
	<-taking
	go func() {
		<-c.wrapper.closed
		close(stopping)
	}()
	if c.Close(); handled.Load() != n {
		t.Errorf("%d of %d tasks ran there", handled.Load(), n)
	}
}

func TestEachPeriodRunsOnceAcrossReplicas(t *testing.T) {
	t.Parallel()
	rdb := testkit.AnyRedis(t)
	var (
		mu       sync.Mutex
		runs     = map[int64]int{}
		replicas sync.WaitGroup
	)
	task := PeriodicTask{Name: "collect", Every: 20 * time.Millisecond, Run: func(_ context.Context, slot int64) {
		mu.Lock()
		defer mu.Unlock()
		runs[slot]++
	}}
	ctx, stop := context.WithCancel(t.Context())
	for range 3 {
		replicas.Go(func() {
			if err := RunPeriodic(ctx, rdb, "fleet.tasks", []PeriodicTask{task}, testkit.Log(t)); err != nil {
				t.Error(err)
			}
		})
	}
	testkit.Eventually(t, "ten periods have run", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return len(runs) >= 10
	})
	stop()
	replicas.Wait()
	for slot, n := range runs {
		if n != 1 {
			t.Errorf("period %d ran %d times", slot, n)
		}
	}
}

// fullRedis refuses every script as a Redis at its maxmemory does.
type fullRedis struct{ redis.UniversalClient }

func (fullRedis) EvalSha(context.Context, string, []string, ...any) *redis.Cmd {
	return redis.NewCmdResult(nil, errors.New("OOM command not allowed when used memory > 'maxmemory'"))
}

func TestAFullRedisIsRecognisedThroughAsynq(t *testing.T) {
	t.Parallel()
	rdb, task := testkit.AnyRedis(t), PeriodicTask{Name: "collect", Every: time.Second}
	if err := task.enqueue(t.Context(), asynq.NewClientFromRedisClient(fullRedis{rdb}), name, 1); !isRedisFull(err) {
		t.Errorf("not recognised: %v", err)
	}
	if isRedisFull(nil) || isRedisFull(asynq.ErrTaskIDConflict) {
		t.Error("another error passes for a full Redis")
	}
}
