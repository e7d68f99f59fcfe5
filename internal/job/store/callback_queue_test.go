package store

import (
	"testing"
	"time"

	"github.com/hibiken/asynq"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/queue"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// addCallbacks ends n jobs that have a receiver, and queues their callbacks twice.
func (f *fixture) addCallbacks(receiver string, n int) (ids []string) {
	f.t.Helper()
	for range n {
		id := f.submit(func(s *Submission) { s.Callback = Target{URL: receiver + "/path", Receiver: receiver} })
		c := NewCallback{Job: testkit.Must(f.Cancel(f.ctx, id, "no")), Body: []byte("body")}
		testkit.Check(f.t, f.AddCallbacks(f.ctx, c, c))
		ids = append(ids, id)
	}
	return ids
}

func (f *fixture) takeCallbacks(want int, lease time.Duration) []*Callback {
	f.t.Helper()
	taken, _, err := f.TakeCallbacks(f.ctx, 64, lease, 1<<30)
	if err != nil || len(taken) != want {
		f.t.Fatalf("took %d callbacks, want %d: %v", len(taken), want, err)
	}
	return taken
}

func (f *fixture) settle(c *Callback, state fnfleetv1.CallbackState, pause time.Duration) {
	f.t.Helper()
	c.Deliveries = append(c.Deliveries, &fnfleetv1.Delivery{Number: int32(len(c.Deliveries) + 1)})
	testkit.Check(f.t, f.SettleCallback(f.ctx, c, &fnfleetv1.Callback{State: state}, pause))
}

const (
	callbackPending   = fnfleetv1.CallbackState_CALLBACK_STATE_PENDING
	callbackDelivered = fnfleetv1.CallbackState_CALLBACK_STATE_DELIVERED
)

func TestEachReceiverHasAWindowAndAShareOfTheSpace(t *testing.T) {
	f := newFixture(t)
	f.addCallbacks("http://slow", 20)
	slow := f.takeCallbacks(4, later)
	quick := f.addCallbacks("http://quick", 1)[0]
	if got := f.takeCallbacks(1, later)[0].JobID; got != quick {
		t.Errorf("took %s, want %s", got, quick)
	}

	f.settle(slow[0], callbackDelivered, 0)
	f.takeCallbacks(2, later)
	f.settle(slow[1], callbackPending, later)
	f.takeCallbacks(0, later)

	for maxBytes, want := range map[int64][2]bool{100_000: {false, false}, 70_000: {true, false}, 40_000: {true, true}} {
		_, load, err := f.TakeCallbacks(f.ctx, 1, later, maxBytes)
		if got := [2]bool{load.IsFull("http://slow"), load.IsFull("http://quick")}; err != nil || got != want || load.Count != 20 {
			t.Errorf("with %d bytes, the receivers are full: %v, want %v: %+v, %v", maxBytes, got, want, load, err)
		}
	}
}

func TestACallbackOutlivesItsLeaseAndLeavesNothing(t *testing.T) {
	f := newFixture(t)
	id := f.addCallbacks("http://a", 1)[0]
	stalled := f.takeCallbacks(1, past)[0]
	f.settle(f.takeCallbacks(1, later)[0], callbackPending, past)
	testkit.Check(t, f.ReturnCallback(f.ctx, stalled))
	last := f.takeCallbacks(1, later)[0]
	if url, body, err := f.OpenCallback(last); url != "http://a/path" || string(body) != "body" || len(last.Deliveries) != 1 {
		t.Errorf("got %q, %q, %v and %v", url, body, last.Deliveries, err)
	}
	if task, err := asynq.NewInspectorFromRedisClient(f.rdb).GetTaskInfo(f.registerCallbacks(), id); err != nil || task.State != asynq.TaskStateActive {
		t.Errorf("asynq shows %+v, %v", task, err)
	}

	f.settle(last, callbackDelivered, 0)
	f.settle(stalled, callbackPending, 0)
	if job := f.job(id); job.GetCallback().GetState() != callbackDelivered || job.GetCallback().GetReceiver() != "http://a" || len(job.GetDeliveries()) != 2 {
		t.Errorf("the job shows %v", job)
	}
	if keys := testkit.Keys(f.rdb, "*"+f.CallbackQueue()+"*"); len(keys) > 0 {
		t.Errorf("left over: %v", keys)
	}
}

func (f *fixture) registerCallbacks() string {
	testkit.Check(f.t, queue.Register(f.ctx, f.rdb, f.CallbackQueue()))
	return f.CallbackQueue()
}
