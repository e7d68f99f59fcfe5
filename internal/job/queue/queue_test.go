package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"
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

func send(ctx context.Context, rdb redis.Scripter, op Script) *redis.Cmd {
	return rdb.Eval(ctx, op.Source, op.Keys, op.Args...)
}

func put(t *testing.T, rdb redis.UniversalClient, tasks ...string) {
	t.Helper()
	testkit.Check(t, Register(t.Context(), rdb, name))
	for _, task := range tasks {
		testkit.Check(t, send(t.Context(), rdb, testkit.Must(EnqueueScript(t.Context(), name, task))).Err())
	}
}

// lua runs code with tasks in scope.
func lua(t *testing.T, rdb redis.UniversalClient, code string) *redis.Cmd {
	t.Helper()
	return rdb.Eval(t.Context(), Lua+"\nlocal tasks = tasksOf(ARGV[1])\n"+code, []string{key(name, "pending")}, name)
}

// taker takes tasks as the store does, while its wrapper is open.
type taker struct {
	t     *testing.T
	rdb   redis.UniversalClient
	shut  atomic.Bool
	takes atomic.Int32
	ran   chan string
}

func (k *taker) take(dequeue Script, _ int) ([]Task, bool, error) {
	defer k.takes.Add(1)
	task, err := lua(k.t, k.rdb, "return tasks.next()").Text()
	if errors.Is(err, redis.Nil) || k.shut.Load() {
		return nil, false, nil
	}
	message, err := send(context.Background(), k.rdb, dequeue).Text()
	return []Task{{ID: task, Message: message, Run: func() bool {
		k.ran <- task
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
	c := testkit.Must(Consume(testkit.AnyRedis(t), name, 1, func(Script, int) ([]Task, bool, error) {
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

	// asynq learns of work only once that has lasted, and the fifth task has had that long to be taken.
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
}

// The scripts' view of a queue must be asynq's own.
func TestLuaAgreesWithAsynq(t *testing.T) {
	t.Parallel()
	rdb := testkit.AnyRedis(t)
	put(t, rdb, "a", "b", "c", "d")
	if got := testkit.Must(lua(t, rdb, "return {tasks.next(), tasks.waiting(), unpack(tasks.front(2))}").Slice()); fmt.Sprint(got) != "[a 4 b a]" {
		t.Errorf("next, waiting and front are %v", got)
	}
	testkit.Check(t, lua(t, rdb, "tasks.moveToFront() tasks.removePending('b') return 0").Err())
	pending := testkit.Must(asynq.NewInspectorFromRedisClient(rdb).ListPendingTasks(name))
	if len(pending) != 3 || pending[0].ID != "d" || pending[1].ID != "a" || stateOf(t, rdb, "b") != "gone" {
		t.Fatalf("asynq does not see d, a, c after a move and a removal: %v", pending)
	}

	k, c := consume(t, rdb)
	c.Notify()
	for range pending {
		testkit.Receive(t, "a task", k.ran)
	}
	c.Close()

	put(t, rdb, "e")
	testkit.Check(t, lua(t, rdb, "tasks.removeActive('a') tasks.removeActive('c') tasks.removeActive('d') tasks.purge() return 0").Err())
	if left := testkit.Keys(rdb, key(name, "*")); len(left) > 0 {
		t.Errorf("keys are left: %v", left)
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
