package worker

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/fnfleet/fnfleet/internal/job/store"
)

// lease is this worker's side of an attempt. It exists from before the take, so that a notification to
// stop cannot arrive ahead of it.
type lease struct {
	token   string
	ctx     context.Context
	stop    context.CancelFunc
	attempt atomic.Pointer[store.Attempt] // nil until a take has succeeded
}

// leases finds leases by token.
type leases struct{ byToken sync.Map }

func (ls *leases) open(parent context.Context) *lease {
	l := &lease{token: store.NewToken()}
	l.ctx, l.stop = context.WithCancel(parent)
	ls.byToken.Store(l.token, l)
	return l
}

func (ls *leases) close(l *lease) {
	l.stop()
	ls.byToken.Delete(l.token)
}

// stop aborts the call of an attempt, if it is this worker's.
func (ls *leases) stop(token string) {
	if l, ok := ls.byToken.Load(token); ok {
		l.(*lease).stop()
	}
}

func (ls *leases) held() []*store.Attempt {
	var attempts []*store.Attempt
	for _, l := range ls.byToken.Range {
		if a := l.(*lease).attempt.Load(); a != nil {
			attempts = append(attempts, a)
		}
	}
	return attempts
}
