package jobs

import (
	"context"
	"slices"
	"sync"

	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/notify"
)

// inbox is this dispatcher's one subscription to the ends of jobs. A job's record names the inboxes
// that wait for it, so a dispatcher hears of no others.
type inbox struct {
	name     string
	listener *notify.Listener

	mu      sync.Mutex
	waiters map[string][]*waiter
}

// waiter is one call that waits for one job.
type waiter struct {
	id    string
	ended chan *store.Job
	// look asks the waiter to read the job's record.
	look notify.Signal
}

func openInbox(ctx context.Context, s *store.Store) (*inbox, error) {
	in := &inbox{name: store.NewToken(), waiters: map[string][]*waiter{}}
	var err error
	in.listener, err = s.OnEnd(ctx, in.name, in.deliver, in.wakeAll)
	return in, err
}

// expect must come before the job learns of the inbox.
func (in *inbox) expect(id string) *waiter {
	w := &waiter{id: id, ended: make(chan *store.Job, 1), look: notify.NewSignal()}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.waiters[id] = append(in.waiters[id], w)
	return w
}

func (in *inbox) forget(w *waiter) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if others := slices.DeleteFunc(in.waiters[w.id], func(other *waiter) bool { return other == w }); len(others) > 0 {
		in.waiters[w.id] = others
	} else {
		delete(in.waiters, w.id)
	}
}

func (in *inbox) deliver(job *store.Job) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, w := range in.waiters[job.GetId()] {
		select {
		case w.ended <- job:
		default:
		}
	}
}

func (in *inbox) wakeAll() {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, waiters := range in.waiters {
		for _, w := range waiters {
			w.look.Notify()
		}
	}
}
