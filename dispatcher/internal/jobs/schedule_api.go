package jobs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/timestamppb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/schedule"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/server/access"
)

const (
	// schedulePage is how many schedules a page has, and nextTimes how many times are shown of each.
	schedulePage, nextTimes = 500, 5
	// overdueAfter is how long after a time a listing says that no scheduler has recorded it.
	overdueAfter = 5 * time.Second
)

// ListSchedules implements [fnfleetv1.JobsServer]. A page's token is the id of its last schedule.
func (s *Service) ListSchedules(ctx context.Context, req *fnfleetv1.ListSchedulesRequest) (*fnfleetv1.ListSchedulesResponse, error) {
	functions, err := s.cfg.Catalog.Refresh(ctx)
	if err != nil {
		return nil, storeError(ctx, err)
	}
	entries := functions.Entries()
	if name := req.GetFunction(); name != "" {
		if entries = []*catalog.Entry{functions.ByName(name)}; entries[0] == nil || !access.From(ctx).MayUse(name) {
			return nil, noFunction(name)
		}
	}
	lastFunction, lastName, _ := strings.Cut(req.GetPageToken(), "/")
	var listed []*fnfleetv1.Schedule
	for _, entry := range entries {
		for _, def := range entry.Function.Spec.Schedules {
			if name := entry.Function.Name; cmp.Or(cmp.Compare(name, lastFunction), cmp.Compare(def.Name, lastName)) > 0 && access.From(ctx).MayUse(name) {
				listed = append(listed, &fnfleetv1.Schedule{
					Function: name, Name: def.Name, Cron: def.Cron, TimeZone: def.TimeZone, Overlap: string(def.Overlap), CatchUp: string(def.CatchUp),
				})
			}
		}
	}
	slices.SortFunc(listed, func(a, b *fnfleetv1.Schedule) int {
		return cmp.Or(cmp.Compare(a.GetFunction(), b.GetFunction()), cmp.Compare(a.GetName(), b.GetName()))
	})
	resp := &fnfleetv1.ListSchedulesResponse{Schedules: listed[:min(len(listed), schedulePage)]}
	if len(listed) > schedulePage {
		resp.NextPageToken = idOf(listed[schedulePage-1]).String()
	}

	var reading errgroup.Group
	reading.SetLimit(schedulesAtOnce / 4)
	for _, each := range resp.GetSchedules() {
		reading.Go(func() error { return s.addRuns(ctx, each) })
	}
	if err := reading.Wait(); err != nil {
		return nil, storeError(ctx, err)
	}
	return resp, nil
}

func idOf(s *fnfleetv1.Schedule) schedule.ID {
	return schedule.ID{Function: s.GetFunction(), Name: s.GetName()}
}

// addRuns adds a schedule's next times and its runs to its description.
func (s *Service) addRuns(ctx context.Context, described *fnfleetv1.Schedule) error {
	state, err := s.cfg.Schedules.Get(ctx, idOf(described))
	if errors.Is(err, schedule.ErrNotFound) {
		return nil // it has just been removed
	} else if err != nil {
		return err
	}
	if first := state.Next(time.Time{}); !first.IsZero() && state.Now.Sub(first) > overdueAfter {
		described.OverdueSince = timestamppb.New(first)
	}
	for next := state.Next(state.Now); !next.IsZero() && len(described.GetNext()) < nextTimes; next = state.Next(next) {
		described.Next = append(described.Next, timestamppb.New(next))
	}
	unfinished, err := s.currentJob(ctx, state)
	if waits := unfinished.GetError(); waits != nil && waits.GetReason() == fnfleetv1.ReasonPaused {
		state.Current.Reason, state.Current.Message = waits.GetReason(), waits.GetMessage()
	} else if waits != nil { // the message may be that of an attempt, which only those who see the job may read
		state.Current.Reason = waits.GetReason()
	}
	for _, run := range slices.Backward(state.Runs()) {
		described.Runs = append(described.Runs, describeRun(run))
	}
	return err
}

func describeRun(r schedule.Run) *fnfleetv1.ScheduleRun {
	run := &fnfleetv1.ScheduleRun{Time: timestamppb.New(r.Time), State: r.State, Job: r.Job, Manual: r.Manual, Count: int64(r.More) + 1}
	if !r.First.IsZero() {
		run.FirstTime = timestamppb.New(r.First)
	}
	if r.Reason != "" || r.Message != "" {
		run.Error = &fnfleetv1.Error{Reason: r.Reason, Message: r.Message}
	}
	return run
}

// FireSchedule implements [fnfleetv1.JobsServer].
func (s *Service) FireSchedule(ctx context.Context, req *fnfleetv1.FireScheduleRequest) (*fnfleetv1.FireScheduleResponse, error) {
	id, err := s.scheduleToFire(ctx, req)
	if err != nil {
		return nil, err
	}
	var at time.Time
	state, err := s.cfg.Schedules.Update(ctx, id, func(state *schedule.State) error {
		at = cmp.Or(at, state.ManualTime())
		state.Fire(at)
		return nil
	})
	if err != nil {
		return nil, scheduleError(ctx, id, err)
	}
	run := state.Find(at)
	if run == nil {
		return nil, problem.Errorf(problem.ResourceExhausted, "schedule %s has %d runs that wait", id, schedule.MaxWaiting).WithFix("try again when some have run")
	}
	s.cfg.Log.Info("schedule fired by hand", "function", id.Function, "schedule", id.Name, "caller", access.From(ctx).Name)

	// The run is recorded, and any dispatcher would get to it. Doing that here lets the answer have the job.
	if s.advance(ctx, id) == nil {
		if state, err = s.cfg.Schedules.Get(ctx, id); err == nil {
			run = cmp.Or(state.Find(at), run)
		}
	}
	switch run.State {
	case schedule.Skipped:
		return nil, problem.Errorf(problem.FailedPrecondition, "the run of schedule %s was skipped, as %s", id, run.Message).
			WithFix("wait for that job or cancel it, or set the schedule's overlap to queue or replace")
	case schedule.Refused:
		return nil, problem.Errorf(problem.FailedPrecondition, "the run of schedule %s was refused: %s", id, run.Message)
	}
	return &fnfleetv1.FireScheduleResponse{Run: describeRun(*run)}, nil
}

// scheduleToFire returns the schedule that a request means, if the caller may fire it.
func (s *Service) scheduleToFire(ctx context.Context, req *fnfleetv1.FireScheduleRequest) (schedule.ID, error) {
	id := schedule.ID{Function: req.GetFunction(), Name: req.GetSchedule()}
	if err := mayAdminister(ctx, id.Function); err != nil {
		return id, err
	}
	functions, err := s.cfg.Catalog.Refresh(ctx)
	if err != nil {
		return id, storeError(ctx, err)
	}
	entry := functions.ByName(id.Function)
	if entry == nil {
		return id, noFunction(id.Function)
	}
	switch spec := &entry.Function.Spec; {
	case len(spec.Schedules) == 0:
		return id, problem.Errorf(problem.NotFound, "function %s has no schedule", id.Function).WithSpecFix("add one to spec.schedules, or use fnfleet submit")
	case id.Name == "" && len(spec.Schedules) > 1:
		return id, problem.Errorf(problem.InvalidArgument, "function %s has several schedules", id.Function).WithFix("name one of %s", scheduleNames(spec))
	case id.Name == "":
		id.Name = spec.Schedules[0].Name
	case spec.ScheduleNamed(id.Name) == nil:
		return id, problem.Errorf(problem.NotFound, "function %s has no schedule %.80q", id.Function, id.Name).WithFix("name one of %s", scheduleNames(spec))
	}
	return id, nil
}

func scheduleNames(spec *v1alpha1.FunctionSpec) string {
	names := make([]string, len(spec.Schedules))
	for i, def := range spec.Schedules {
		names[i] = def.Name
	}
	return strings.Join(names, ", ")
}

func scheduleError(ctx context.Context, id schedule.ID, err error) error {
	if errors.Is(err, schedule.ErrNotFound) {
		return problem.Errorf(problem.NotFound, "schedule %s has just been removed", id).WithFix("see fnfleet schedules")
	}
	return storeError(ctx, err)
}
