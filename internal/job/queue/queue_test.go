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

func put(t *testing.T, rdb redis.UniversalClient, tickets ...string) {
	t.Helper()
	testkit.Check(t, Register(t.Context(), rdb, name))
	for _, ticket := range tickets {
		testkit.Check(t, send(t.Context(), rdb, testkit.Must(EnqueueScript(t.Context(), name, ticket))).Err())
	}
}

// lua runs code with tickets in scope.
func lua(t *testing.T, rdb redis.UniversalClient, code string) *redis.Cmd {
	t.Helper()
	return rdb.Eval(t.Context(), Lua+"\nlocal tickets = ticketsOf(ARGV[1])\n"+code, []string{key(name, "pending")}, name)
}

// taker takes tickets as the store does, while its gate is open.
type taker struct {
	t     *testing.T
	rdb   redis.UniversalClient
	shut  atomic.Bool
	takes atomic.Int32
	ran   chan string
}

func (k *taker) take(dequeue Script, _ int) ([]Ticket, bool, error) {
	defer k.takes.Add(1)
	ticket, err := lua(k.t, k.rdb, "return tickets.next()").Text()
	if errors.Is(err, redis.Nil) || k.shut.Load() {
		return nil, false, nil
	}
	message, err := send(context.Background(), k.rdb, dequeue).Text()
	return []Ticket{{ID: ticket, Message: message, Run: func() bool {
		k.ran <- ticket
		return false
	}}}, true, err
}

func consume(t *testing.T, rdb redis.UniversalClient) (*taker, *Consumer) {
	t.Helper()
	k := &taker{t: t, rdb: rdb, ran: make(chan string)}
	return k, testkit.Must(Consume(rdb, name, 4, k.take, testkit.Log(t)))
}

func stateOf(t *testing.T, rdb redis.UniversalClient, ticket string) string {
	t.Helper()
	info, err := asynq.NewInspectorFromRedisClient(rdb).GetTaskInfo(name, ticket)
	if errors.Is(err, asynq.ErrTaskNotFound) {
		return "gone"
	}
	testkit.Check(t, err)
	return info.State.String()
}

func TestConsumerTakesOnlyWhenRung(t *testing.T) {
	t.Parallel()
	rdb := testkit.AnyRedis(t)
	put(t, rdb, "a")
	k, c := consume(t, rdb)
	c.Close()
	if n := k.takes.Load(); n != 0 {
		t.Fatalf("a consumer that was never rung took %d times", n)
	}

	k, c = consume(t, rdb)
	c.Notify()
	if got := testkit.Receive(t, "the ticket", k.ran); got != "a" {
		t.Errorf("ran %q, want a", got)
	}
	testkit.Eventually(t, "it has found the queue empty", func() bool { return k.takes.Load() >= 2 })
	c.Close()
	if n := k.takes.Load(); n != 2 {
		t.Errorf("took %d times, want 2: one for the ticket, and one to find no more", n)
	}
}

func TestConsumerHoldsNoSubscription(t *testing.T) {
	t.Parallel()
	rdb := testkit.AnyRedis(t)
	put(t, rdb, "a")
	k, c := consume(t, rdb)
	c.Notify()
	testkit.Receive(t, "the ticket", k.ran)
	c.Close()
	if n := rdb.PoolStats().PubSubStats.Created; n != 0 {
		t.Errorf("it opened %d connections to subscribe", n)
	}
}

func TestTicketStaysPendingWhileItCannotBeUsed(t *testing.T) {
	t.Parallel()
	rdb := testkit.AnyRedis(t)
	put(t, rdb, "a")
	k, c := consume(t, rdb)
	defer c.Close()

	k.shut.Store(true)
	c.Notify()
	testkit.Eventually(t, "it has looked", func() bool { return k.takes.Load() == 1 })
	if got := stateOf(t, rdb, "a"); got != "pending" {
		t.Fatalf("the ticket is %s, want pending", got)
	}

	k.shut.Store(false)
	testkit.Check(t, rdb.ScriptFlush(t.Context()).Err())
	c.Notify()
	testkit.Receive(t, "the ticket", k.ran)
}

func TestConsumerTriesAgainAfterAnError(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	c := testkit.Must(Consume(testkit.AnyRedis(t), name, 1, func(Script, int) ([]Ticket, bool, error) {
		if calls.Add(1) == 1 {
			return nil, false, errors.New("no answer")
		}
		return nil, false, nil
	}, testkit.Log(t)))
	defer c.Close()
	c.Notify()
	testkit.Eventually(t, "it has tried again with no ring", func() bool { return calls.Load() == 2 })
}

func TestConsumerKeepsToItsRoom(t *testing.T) {
	t.Parallel()
	rdb := testkit.AnyRedis(t)
	put(t, rdb, "a", "b", "c", "d", "e")
	k, c := consume(t, rdb)
	defer c.Close()
	c.Notify()

	// asynq learns of work only once that has lasted, and the fifth ticket has had that long to be taken.
	inspector := asynq.NewInspectorFromRedisClient(rdb)
	testkit.Eventually(t, "asynq's heartbeat has the four tickets in hand", func() bool {
		return slices.ContainsFunc(testkit.Must(inspector.Servers()), func(s *asynq.ServerInfo) bool { return len(s.ActiveWorkers) == 4 })
	})
	if got := stateOf(t, rdb, "e"); got != "pending" {
		t.Errorf("the fifth ticket is %s, want pending", got)
	}
	for range 5 {
		testkit.Receive(t, "a ticket, with no further ring", k.ran)
	}
	c.Close()
	if got := stateOf(t, rdb, "a"); got != "active" {
		t.Errorf("a ticket that has run is %s; asynq's acknowledgement should not reach Redis", got)
	}
}

// The scripts' view of a queue must be asynq's own.
func TestLuaAgreesWithAsynq(t *testing.T) {
	t.Parallel()
	rdb := testkit.AnyRedis(t)
	put(t, rdb, "a", "b", "c", "d")
	if got := testkit.Must(lua(t, rdb, "return {tickets.next(), tickets.waiting(), unpack(tickets.front(2))}").Slice()); fmt.Sprint(got) != "[a 4 b a]" {
		t.Errorf("next, waiting and front are %v", got)
	}
	testkit.Check(t, lua(t, rdb, "tickets.hurry() tickets.withdraw('b') return 0").Err())
	pending := testkit.Must(asynq.NewInspectorFromRedisClient(rdb).ListPendingTasks(name))
	if len(pending) != 3 || pending[0].ID != "d" || pending[1].ID != "a" || stateOf(t, rdb, "b") != "gone" {
		t.Fatalf("asynq does not see d, a, c after a hurry and a withdrawal: %v", pending)
	}

	k, c := consume(t, rdb)
	c.Notify()
	for range pending {
		testkit.Receive(t, "a ticket", k.ran)
	}
	c.Close()

	put(t, rdb, "e")
	testkit.Check(t, lua(t, rdb, "tickets.spend('a') tickets.spend('c') tickets.spend('d') tickets.purge() return 0").Err())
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
