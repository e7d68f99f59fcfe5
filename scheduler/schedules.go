package scheduler

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/schedule"
	"github.com/fnfleet/fnfleet/internal/platform/repeat"
)

const (
	// visitsAtOnce bounds the schedules that are being visited in Redis.
	visitsAtOnce = 16
	// longestNap bounds a sleep, so that a clock that is set, or a machine that wakes, is noticed. It is also the pause after a failure.
	longestNap = time.Second
	// confirmAfter is when a schedule that has just fired is visited again, in case a failover of Redis has undone the
	// record. It is within [schedule.Grace].
	confirmAfter = 30 * time.Second
)

// alarm is when this scheduler next visits a schedule.
type alarm struct {
	def *v1alpha1.Schedule
	// at is by this machine's clock, which only decides when to look. Redis's decides whether a time has come.
	at time.Time
}

// in returns the time until the alarm, by the wall clock or the monotonic one, whichever says less.
func (a *alarm) in(now time.Time) time.Duration { return min(a.at.Sub(now), a.at.Round(0).Sub(now)) }

// keepSchedules records each time of spec.schedules as it comes, until ctx ends. Every scheduler does so for every schedule,
// and the first wins. A schedule that is not due costs no command.
func (s *scheduler) keepSchedules(ctx context.Context) {
	var (
		functions *catalog.Snapshot
		alarms    map[schedule.ID]*alarm
		failures  repeat.Filter
	)
	for ctx.Err() == nil {
		if latest := s.Catalog.Current(); latest != functions {
			functions, alarms = latest, alarmsOf(latest, alarms)
		}
		if err := s.visitDue(ctx, alarms); ctx.Err() == nil && failures.IsNew(err) {
			s.Log.Warn("cannot record the times of schedules", "error", err)
		}
		nap, now := longestNap, time.Now()
		for _, a := range alarms {
			nap = min(nap, a.in(now))
		}
		select {
		case <-time.After(nap):
		case <-functions.Outdated():
		case <-ctx.Done():
		}
	}
}

// alarmsOf returns an alarm for each schedule. That of a function which is new, or has been redefined, is due at once.
func alarmsOf(functions *catalog.Snapshot, known map[schedule.ID]*alarm) map[schedule.ID]*alarm {
	alarms := make(map[schedule.ID]*alarm, len(known))
	for _, entry := range functions.Entries() {
		for i := range entry.Function.Spec.Schedules {
			def := &entry.Function.Spec.Schedules[i]
			id := schedule.ID{Function: entry.Function.Name, Name: def.Name}
			if alarms[id] = known[id]; known[id] == nil || known[id].def != def { // snapshots share an entry that has not changed
				alarms[id] = &alarm{def: def}
			}
		}
	}
	return alarms
}

// visitDue visits the schedules whose alarms are due, and returns the first failure.
func (s *scheduler) visitDue(ctx context.Context, alarms map[schedule.ID]*alarm) error {
	var visits errgroup.Group
	visits.SetLimit(visitsAtOnce)
	now := time.Now()
	for id, a := range alarms {
		if a.in(now) <= 0 {
			visits.Go(func() error { return s.visit(ctx, id, a) })
		}
	}
	return visits.Wait()
}

// visit records the times of a schedule that have come, and sets its alarm.
func (s *scheduler) visit(ctx context.Context, id schedule.ID, a *alarm) error {
	var readAt time.Time
	state, err := s.Schedules.Update(ctx, id, func(state *schedule.State) error {
		readAt = time.Now()
		state.Record(a.def.CatchUp)
		return nil
	})
	if err != nil {
		if a.at = time.Now().Add(longestNap); errors.Is(err, schedule.ErrNotFound) {
			return nil // it has been removed, as the next snapshot will say
		}
		return err
	}
	wait := 24 * time.Hour // for a line that has no next time
	if next := state.Next(state.Now); !next.IsZero() {
		wait = next.Sub(state.Now)
	}
	// A time that was caught up on is old, but its record is new, and then the schedule is still due for a dispatcher.
	if state.Now.Sub(state.Cursor) < confirmAfter/2 || state.Due.Equal(state.Now) {
		wait = min(wait, confirmAfter)
	}
	a.at = readAt.Add(wait)
	return nil
}
