package meter

import (
	"context"
	"errors"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/telemetry/member"
	"github.com/fnfleet/fnfleet/internal/telemetry/stats"
)

// reportEvery is also how long a report may take, so that a Redis which is away holds up no exit for longer.
const reportEvery = time.Second

// Report keeps the process on the fleet's roll, and adds its counts to the book, until stop is called. It is draining once
// ctx ends. Counts that Redis does not take are dropped, as they would later land in the wrong step.
func (m *Meter) Report(ctx context.Context, describe func() *fnfleetv1.Member, roll *member.Directory, book *stats.Store) (stop func()) {
	report := func(parent context.Context, attend func(context.Context) error) {
		bounded, cancel := context.WithTimeout(parent, reportEvery)
		defer cancel()
		if err := errors.Join(attend(bounded), book.Add(bounded, store.NewToken(), m.takeTallies())); err != nil {
			m.log.Debug("cannot report", "error", err)
		}
	}
	lasting := context.WithoutCancel(ctx)
	enter := func(bounded context.Context) error {
		self := describe()
		self.Draining, self.Running, self.Done = ctx.Err() != nil, m.attemptsOpen.Load(), m.attemptsDone.Load()
		return roll.Report(bounded, self)
	}
	report(lasting, enter)

	stopped, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for ticks := time.Tick(reportEvery); ; {
			select {
			case <-ticks:
				report(lasting, enter)
			case <-stopped:
				report(lasting, func(bounded context.Context) error { return roll.Leave(bounded, describe().GetName()) })
				return
			}
		}
	}()
	return func() {
		close(stopped)
		<-done
	}
}

func (m *Meter) takeTallies() map[string]*stats.Counts {
	m.mu.Lock()
	defer m.mu.Unlock()
	tallies := m.tallies
	m.tallies = map[string]*stats.Counts{}
	return tallies
}
