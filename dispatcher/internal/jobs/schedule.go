package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/schedule"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/notify"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/server/access"
)

// This file gives a job to each time of spec.schedules that a scheduler has recorded. Package schedule has the rules.

const (
	// schedulesAtOnce bounds the schedules that a dispatcher works on, and scheduleTimeout its work on one.
	schedulesAtOnce, scheduleTimeout = 64, 30 * time.Second
	// claimPause is the time between two claims while Redis fails them.
	claimPause = time.Second
)

// followSchedules works until ctx ends or stop is called.
func (s *Service) followSchedules(ctx context.Context) (stop func(), err error) {
	wakeUp := notify.NewSignal()
	listener, err := s.cfg.Schedules.OnDue(ctx, wakeUp.Notify)
	if err != nil {
		return nil, fmt.Errorf("listen for schedules in Redis: %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	var working sync.WaitGroup
	slots := make(chan struct{}, schedulesAtOnce)
	work := func(id schedule.ID) {
		defer func() { <-slots }()
		if err := s.advance(ctx, id); err != nil && ctx.Err() == nil && !errors.Is(err, schedule.ErrNotFound) {
			s.cfg.Log.Warn("cannot run a schedule for now", "function", id.Function, "schedule", id.Name, "error", err)
		}
	}
	working.Go(func() {
		for ticks := time.Tick(s.cfg.Poll); ctx.Err() == nil; {
			// Claims are small, so that dispatchers share a burst and none waits long for a slot.
			ids, wait, err := s.cfg.Schedules.Claim(ctx, schedulesAtOnce/4)
			for _, id := range ids {
				slots <- struct{}{}
				working.Go(func() { work(id) })
			}
			var due <-chan time.Time
			if err != nil {
				due = time.After(claimPause)
			} else if wait >= 0 {
				due = time.After(wait)
			}
			select {
			case <-due:
			case <-wakeUp:
			case <-ticks:
			case <-ctx.Done():
			}
		}
	})
	return func() {
		cancel()
		listener.Close()
		working.Wait()
	}, nil
}

// advance does what a schedule's waiting runs need, until they have jobs or must wait. After a failure the schedule is due
// again in some seconds, for any dispatcher.
func (s *Service) advance(ctx context.Context, id schedule.ID) error {
	// A schedule's jobs are no caller's, whoever has fired it.
	ctx, cancel := context.WithTimeout(access.With(ctx, access.Anyone), scheduleTimeout)
	defer cancel()
	def, err := s.scheduleOf(ctx, id)
	for more := true; more && err == nil; {
		var step schedule.Step
		_, err = s.cfg.Schedules.Update(ctx, id, func(state *schedule.State) error {
			unfinished, err := s.currentJob(ctx, state)
			if err == nil {
				step = state.Plan(def, unfinished)
			}
			return err
		})
		switch {
		case err != nil:
		case step.Submit != nil:
			more, err = s.startRun(ctx, id, def, step.Submit.Time)
		case step.Cancel != "":
			if _, err = s.cfg.Store.Cancel(ctx, step.Cancel, "a later run of schedule "+id.Name+" replaced the job"); errors.Is(err, store.ErrNotFound) {
				err = nil
			}
		default:
			more = false
		}
	}
	return err
}

// scheduleOf returns a schedule as it is defined now.
func (s *Service) scheduleOf(ctx context.Context, id schedule.ID) (*v1alpha1.Schedule, error) {
	functions, err := s.cfg.Catalog.Refresh(ctx)
	if err != nil {
		return nil, err
	}
	if entry := functions.ByName(id.Function); entry != nil && entry.Function.Spec.ScheduleNamed(id.Name) != nil {
		return entry.Function.Spec.ScheduleNamed(id.Name), nil
	}
	return nil, schedule.ErrNotFound
}

// currentJob brings the current run up to date with its job, and returns that job unless it has ended or there is none.
func (s *Service) currentJob(ctx context.Context, state *schedule.State) (*fnfleetv1.Job, error) {
	if state.Current == nil || state.Current.Job == "" {
		return nil, nil
	}
	job, err := s.cfg.Store.Get(ctx, state.Current.Job, store.Summary, "")
	if errors.Is(err, store.ErrNotFound) {
		state.Lose()
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if state.Submitted(state.Current.Time, job.Job); state.Current == nil {
		return nil, nil
	}
	return job.Job, nil
}

// startRun submits a run's job, and notes what came of that. It reports whether other runs can now be planned.
func (s *Service) startRun(ctx context.Context, id schedule.ID, def *v1alpha1.Schedule, at time.Time) (more bool, err error) {
	job, refusal := s.submitRun(ctx, id, def, at)
	code, reason := status.Code(refusal), problem.ReasonOf(refusal)
	if refusal != nil && (ctx.Err() != nil || reason == fnfleetv1.ReasonRedisUnavailable || reason == fnfleetv1.ReasonNotReplicated) {
		return false, refusal // the job may exist, so the run stays current until a repeat has found out
	}
	passes := code == codes.Unavailable || code == codes.ResourceExhausted && reason != fnfleetv1.ReasonInputTooLarge
	state, err := s.cfg.Schedules.Update(ctx, id, func(state *schedule.State) error {
		if refusal == nil {
			state.Submitted(at, job)
		} else {
			state.Refuse(at, cmp.Or(reason.Public(), code.String()), status.Convert(refusal).Message(), passes)
		}
		return nil
	})
	return err == nil && !passes && state.HasWork(), err
}

// submitRun returns the one job of a schedule's time. A key stands for that job before it is recorded, so dispatchers that
// overlap, or take over from one that died, agree on it even if the function has been redefined in between.
func (s *Service) submitRun(ctx context.Context, id schedule.ID, def *v1alpha1.Schedule, at time.Time) (*fnfleetv1.Job, error) {
	key := store.Key{Key: fmt.Sprintf("schedule %s %d", id, at.UnixMicro())} // no caller's key has an empty function
	spec := schedule.JobSpec(id.Function, def, at)
	// An arrival that is long past waits for no first release: the run is refused for now, and holds no slot meanwhile.
	sub, refusal := s.admit(ctx, spec, Hints{}, time.Time{})
	if refusal != nil {
		return s.boundJob(ctx, key, refusal)
	}
	admitted := sub.Pool.ID
	bound, err := s.cfg.Store.Bind(ctx, key, store.Binding{JobID: sub.ID, Pool: sub.Pool}, s.bindingTTL(&sub))
	if err != nil {
		return nil, storeError(ctx, err)
	}
	if s.followBinding(&sub, bound); sub.Pool.ID != admitted {
		sub.Input, sub.Digest = spec.GetInput(), ""
		if refusal = s.prepareInput(&sub, spec, Hints{}); refusal != nil {
			return s.boundJob(ctx, key, refusal)
		}
	}
	sub.Schedule, sub.ScheduledFor, sub.FollowUp = id.Name, at, true
	accepted := s.enqueue(ctx, sub)[0]
	if accepted.Err != nil {
		return nil, accepted.Err
	}
	if !accepted.Repeat {
		s.cfg.Meter.ScheduleFired(id.Function, accepted.Job.GetCreatedAt().AsTime().Sub(at))
	}
	return accepted.Job.Job, nil
}

// boundJob returns the job that an earlier try has submitted under a key, or else the refusal of this one.
func (s *Service) boundJob(ctx context.Context, key store.Key, refusal error) (*fnfleetv1.Job, error) {
	var job *store.Job
	bound, err := s.cfg.Store.Binding(ctx, key)
	if err == nil {
		job, err = s.cfg.Store.Get(ctx, bound.JobID, store.Summary, "")
	}
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil, refusal
	case err != nil:
		return nil, storeError(ctx, err)
	}
	return job.Job, nil
}

// noteScheduledEnds tells schedules the outcomes of their jobs. One with a run that waits is then due.
func (s *Service) noteScheduledEnds(ctx context.Context, jobs []*store.Job) error {
	var noting errgroup.Group
	noting.SetLimit(schedulesAtOnce)
	for _, job := range jobs {
		if job.GetSchedule() == "" || !job.GetState().Ended() {
			continue
		}
		noting.Go(func() error {
			_, err := s.cfg.Schedules.Update(ctx, schedule.ID{Function: job.GetFunction(), Name: job.GetSchedule()}, func(state *schedule.State) error {
				state.Submitted(job.GetScheduledFor().AsTime(), job.Job)
				return nil
			})
			if errors.Is(err, schedule.ErrNotFound) {
				return nil
			}
			return err
		})
	}
	return noting.Wait()
}
