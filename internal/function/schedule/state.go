package schedule

import (
	"slices"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
)

const (
	// MaxWaiting bounds the runs of a schedule that have no job yet. The oldest make way.
	MaxWaiting = 100
	// Grace is how late a run may start under catchUp none.
	Grace = time.Minute
	// maxPast bounds the runs that a schedule remembers once they are over.
	maxPast = 10

	// lease is how long a dispatcher has for a schedule before another takes it up. No harm comes if both go on.
	lease = 5 * time.Second
	// lookAgain is how often a job that holds up a run is read, in case the news of its end was lost.
	lookAgain = 30 * time.Second
)

// The states of a run that has no job. One that has a job has the job's state.
const (
	Waiting = "waiting"
	Skipped = "skipped"
	Missed  = "missed"
	Refused = "refused"
)

// Run is one time of a schedule, and what has become of it.
type Run struct {
	Time time.Time `json:"time"`
	// Manual marks a run that somebody asked for.
	Manual bool `json:"manual,omitempty"`
	// Queued marks a run that waits for an earlier job, and so is late through no outage.
	Queued bool   `json:"queued,omitempty"`
	State  string `json:"state"`
	Job    string `json:"job,omitempty"`
	// Reason and Message say why the run has no job. Of a job's error only the reason is kept, as the message may be sealed.
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
	// More counts the times before this one that came to the same, back to First. Only runs with no job are merged so.
	More  int       `json:"more,omitempty"`
	First time.Time `json:"first,omitzero"`
}

// State is what Redis holds of one schedule. Its methods are the rules of schedules, and do no I/O. A run goes from Waiting
// through Current to Past, or straight to Past if it gets no job.
type State struct {
	// Cursor is the last time that has been recorded.
	Cursor  time.Time `json:"cursor,omitzero"`
	Waiting []Run     `json:"waiting,omitempty"`
	// Current has no Job yet while a dispatcher submits it. It may have one all the same, so it is never dropped.
	Current *Run  `json:"current,omitempty"`
	Past    []Run `json:"past,omitempty"`
	// Due is when a dispatcher should next look, if there is anything to do.
	Due time.Time `json:"due,omitzero"`
	// Write is random, and tells a write that was sent twice from another's equal one.
	Write string `json:"write"`

	// Now is Redis's time when the state was read.
	Now time.Time `json:"-"`
	// line holds the schedule's times. earlier holds those that it had before that, if it has been edited.
	line, earlier period
	// over holds the runs that have moved to Past since the state was read.
	over []Run
}

// period is a cron line, and since when the schedule has had it.
type period struct {
	Times
	since time.Time
}

// Next returns the first time after the given one that is yet to be recorded, or zero.
func (s *State) Next(after time.Time) time.Time {
	after = later(after, s.Cursor)
	if !s.earlier.since.IsZero() && after.Before(s.line.since) {
		if next := s.earlier.Next(later(after, s.earlier.since)); !next.IsZero() && !next.After(s.line.since) {
			return next
		}
	}
	return s.line.Next(later(after, s.line.since))
}

// Record adds the times that have come, and drops those that the policy does not catch up on.
func (s *State) Record(policy v1alpha1.CatchUp) {
	first := s.Next(time.Time{})
	if first.IsZero() || first.After(s.Now) {
		return
	}
	times := s.line.latest(later(s.Cursor, s.line.since), s.Now)
	if !first.After(s.line.since) {
		times = append(s.earlier.latest(later(s.Cursor, s.earlier.since), s.line.since), times...)
	}
	for _, at := range times {
		s.Waiting = append(s.Waiting, Run{Time: at, State: Waiting})
	}
	s.Cursor, s.Due = times[len(times)-1], s.Now
	if first.Before(times[0]) { // there were too many to count
		s.Waiting[len(s.Waiting)-len(times)].First = first
	}
	s.catchUp(policy)
}

// catchUp drops the waiting runs that an outage, of schedulers or of dispatchers, has made obsolete.
func (s *State) catchUp(policy v1alpha1.CatchUp) {
	excess := len(s.Waiting) - MaxWaiting
	s.drop(func(r *Run) (state, why string) {
		switch excess--; {
		case excess >= 0 && r.Queued:
			return Skipped, "too many runs waited for earlier jobs"
		case excess < 0 && (r.Queued || r.Manual || policy == v1alpha1.CatchUpAll):
			return "", ""
		case excess < 0 && r.Time.Equal(s.Cursor) && (policy == v1alpha1.CatchUpLatest || s.Now.Sub(r.Time) <= Grace):
			return "", ""
		case r.Message != "":
			return Refused, r.Message
		}
		return Missed, "no scheduler or no dispatcher got to it in time, and catchUp is " + string(policy)
	})
}

// drop moves each waiting run to Past for which decide gives a state.
func (s *State) drop(decide func(*Run) (state, why string)) {
	var kept []Run
	for _, r := range s.Waiting {
		state, why := decide(&r)
		if state == "" {
			kept = append(kept, r)
			continue
		}
		if r.State, r.Message = state, why; state != Refused {
			r.Reason = ""
		}
		s.conclude(r)
	}
	s.Waiting = kept
}

func (s *State) conclude(r Run) {
	r.Queued = false
	s.over = append(s.over, r)
	s.Past = AppendRun(s.Past, r)
	s.Past = s.Past[max(0, len(s.Past)-maxPast):]
}

// AppendRun adds a run to a list in order of time. One with no job is merged into the one before it if it came to the same,
// so that an outage does not push every job out of a schedule's history.
func AppendRun(runs []Run, r Run) []Run {
	i := len(runs)
	for i > 0 && runs[i-1].Time.After(r.Time) {
		i--
	}
	if i > 0 && r.Job == "" && !r.Manual {
		if last := &runs[i-1]; last.Job == "" && !last.Manual && last.State == r.State && last.Message == r.Message {
			if last.First.IsZero() {
				last.First = last.Time
			}
			last.Time, last.More = r.Time, last.More+1
			return runs
		}
	}
	return slices.Insert(runs, i, r)
}

// ManualTime returns the time of a run that is asked for now. It is no whole second, so no cron line has it.
func (s *State) ManualTime() time.Time {
	if s.Now.Nanosecond() == 0 {
		return s.Now.Add(time.Microsecond)
	}
	return s.Now
}

// Fire adds a manual run, unless it is there already or too many wait.
func (s *State) Fire(at time.Time) {
	if s.Find(at) == nil && len(s.Waiting) < MaxWaiting {
		s.Waiting, s.Due = append(s.Waiting, Run{Time: at, Manual: true, State: Waiting}), s.Now.Add(lease)
	}
}

// Runs returns all that the state knows, in order of time.
func (s *State) Runs() []Run {
	runs := slices.Clone(s.Past)
	if s.Current != nil {
		runs = AppendRun(runs, *s.Current)
	}
	for _, r := range s.Waiting {
		runs = AppendRun(runs, r)
	}
	return runs
}

// Find returns the run of a time, or nil if it is unknown or has been merged.
func (s *State) Find(at time.Time) *Run {
	for _, r := range s.Runs() {
		if r.Time.Equal(at) {
			return &r
		}
	}
	return nil
}

// Step is what a dispatcher must do next for a schedule. At most one field is set.
type Step struct {
	// Submit is a run that needs its job. The dispatcher reports with [State.Submitted] or [State.Refuse].
	Submit *Run
	// Cancel is a job that a later run replaces.
	Cancel string
}

// Plan applies a schedule's policies to the runs that wait. unfinished is the job of Current, if that has one.
func (s *State) Plan(def *v1alpha1.Schedule, unfinished *fnfleetv1.Job) Step {
	s.catchUp(def.CatchUp)
	if s.Current == nil && len(s.Waiting) > 0 {
		s.Current, s.Waiting = new(s.Waiting[0]), s.Waiting[1:]
	}
	switch {
	case s.Current == nil:
		return Step{}
	case s.Current.Job == "":
		s.Due = s.Now.Add(lease)
		return Step{Submit: new(*s.Current)}
	}

	var step Step
	s.drop(func(r *Run) (state, why string) {
		// The times of an outage did not come during this job. They run in turn, or "all" would mean only the first.
		caughtUp := def.CatchUp == v1alpha1.CatchUpAll && r.Time.Before(unfinished.GetCreatedAt().AsTime())
		switch {
		case r.Queued:
		case caughtUp || def.Overlap == v1alpha1.OverlapQueue:
			r.Queued, r.Reason, r.Message = true, "", ""
		case def.Overlap == v1alpha1.OverlapReplace:
			step.Cancel = s.Current.Job
		default:
			return Skipped, "job " + s.Current.Job + " had not ended"
		}
		return "", ""
	})
	if s.Due = s.Now.Add(lookAgain); step.Cancel != "" {
		s.Due = s.Now.Add(lease)
	}
	return step
}

func (s *State) isCurrent(at time.Time) bool { return s.Current != nil && s.Current.Time.Equal(at) }

// Submitted notes the job of a run, and its end if it has ended. It does nothing if the run is not the current one.
func (s *State) Submitted(at time.Time, job *fnfleetv1.Job) {
	if !s.isCurrent(at) {
		return
	}
	r := s.Current
	r.Job, r.State, r.Reason, r.Message = job.GetId(), job.GetState().Word(), "", ""
	if job.GetState().Ended() {
		r.Reason, s.Current, s.Due = job.GetError().GetReason(), nil, s.Now
		s.conclude(*r)
	}
}

// Lose ends the current run, whose job went before its outcome was noted.
func (s *State) Lose() {
	r := *s.Current
	r.State, r.Message, s.Current = fnfleetv1.JobState_JOB_STATE_CANCELLED.Word(), "the job is gone, and its outcome is not known", nil
	s.conclude(r)
}

// Refuse notes that the current run got no job. If that may pass, the run waits again, like one that an outage has delayed.
func (s *State) Refuse(at time.Time, reason, message string, passes bool) {
	if !s.isCurrent(at) || s.Current.Job != "" {
		return
	}
	r := *s.Current
	r.Reason, r.Message, s.Current = reason, message, nil
	if !passes {
		r.State = Refused
		s.conclude(r)
		return
	}
	// The pause grows with the run's age.
	s.Waiting, s.Due = slices.Insert(s.Waiting, 0, r), s.Now.Add(min(max(s.Now.Sub(at)/4, time.Second), lookAgain))
}

// HasWork reports whether a dispatcher has anything to do, now or later.
func (s *State) HasWork() bool { return len(s.Waiting) > 0 || s.Current != nil && s.Current.Job == "" }
