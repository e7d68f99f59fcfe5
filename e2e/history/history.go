// Package history checks what a fleet's callers were told against what its functions say they did.
// It runs no fleet and causes no faults: the chaos run in package e2e does, and hands it the records.
package history

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// DefaultAttempts is a function's maxAttempts, unless it sets that.
const DefaultAttempts = 3

// Call is one job, as its caller saw it. The caller repeated its request, with one idempotency key, until it was answered.
type Call struct {
	Number   int
	Function string
	// Fails says that the function was told to fail, and Cancelled that the caller tried to cancel it.
	Fails, Cancelled bool
	// IDs are those that the job was acknowledged with.
	IDs []string
	// Outcomes holds each that the caller was given, at any time.
	Outcomes []Outcome
	// Lost says that the fleet has denied knowing the job.
	Lost bool
	// Spent holds the attempts that ended with the loss of their pod or worker.
	Spent []Attempt
}

// Attempt is one of a job's attempts. Like all times here, its own are in microseconds.
type Attempt struct {
	Pod        string
	Start, End int64
}

// Disruption is a fault that was injected into a pod or, if it names none, into Redis. Only these can have a job run
// again or spend an attempt: no fault of a worker, a dispatcher or a scheduler may.
type Disruption struct {
	Pod      string
	From, To int64
}

// explains reports whether the disruption can have cost the attempt.
func (d Disruption) explains(a Attempt) bool {
	return (d.Pod == "" || d.Pod == a.Pod) && d.From <= a.End && a.Start <= d.To
}

// Outcome is how a job ended.
type Outcome struct {
	State                   fnfleetv1.JobState
	Reason, Message, Output string
	// Finished is in microseconds.
	Finished int64
}

// Run is a function's own record of one run. End is 0 if it was killed.
type Run struct {
	Number, Process int
	Pod             string
	Start, End      int64
}

// Output is what a run prints. No two runs print the same.
func (r Run) Output() string { return fmt.Sprintf("job %d by %d at %d", r.Number, r.Process, r.Start) }

// Line is a run as a function records it, once as it starts and once as it ends.
func (r Run) Line() string {
	return fmt.Sprintln(r.Number, r.Process, r.Pod, r.Start, r.End)
}

// ParseRuns reads such lines.
func ParseRuns(record string) ([]Run, error) {
	runs := map[string]Run{}
	for line := range strings.Lines(record) {
		var r Run
		if _, err := fmt.Sscan(line, &r.Number, &r.Process, &r.Pod, &r.Start, &r.End); err != nil {
			return nil, fmt.Errorf("the run %q: %w", line, err)
		}
		runs[r.Output()] = r
	}
	return slices.Collect(maps.Values(runs)), nil
}

// Caps are a function's.
type Caps struct{ Pods, Slots int }

// Report is the checker's verdict.
type Report struct {
	// Faults is empty if the history is sound.
	Faults []string
	// Ended counts jobs by state, Repeated those that ran more than once, and Exhausted those that lost every attempt.
	Ended               map[string]int
	Repeated, Exhausted int
}

func (r *Report) fault(kind, format string, args ...any) {
	r.Faults = append(r.Faults, kind+": "+fmt.Sprintf(format, args...))
}

// Check holds calls and runs against the fleet's guarantees.
func Check(calls []Call, runs []Run, disruptions []Disruption, caps map[string]Caps) Report {
	report := Report{Ended: map[string]int{}}
	byJob, byFunction := map[int][]Run{}, map[string][]Run{}
	for _, r := range runs {
		byJob[r.Number] = append(byJob[r.Number], r)
	}
	for _, call := range calls {
		own := byJob[call.Number]
		if report.check(call, own); len(own) > 1 {
			report.Repeated++
		}
		report.checkCauses(call, own, disruptions)
		byFunction[call.Function] = append(byFunction[call.Function], own...)
		delete(byJob, call.Number)
	}
	for number := range byJob {
		report.fault("unasked", "job %d ran, and nobody submitted it", number)
	}
	for function, runs := range byFunction {
		report.checkCaps(function, runs, caps[function])
	}
	return report
}

func (r *Report) check(call Call, runs []Run) {
	if ids := slices.Compact(slices.Clone(call.IDs)); len(ids) > 1 {
		r.fault("two jobs", "the key of job %d stood for %v", call.Number, ids)
	}
	if call.Lost || len(call.Outcomes) == 0 {
		r.fault("lost", "job %d was acknowledged as %v, and is unknown or never ended", call.Number, call.IDs)
		return
	}
	if outcomes := slices.Compact(slices.Clone(call.Outcomes)); len(outcomes) > 1 {
		r.fault("two outcomes", "job %d had %+v", call.Number, outcomes)
	}

	got := call.Outcomes[0]
	r.Ended[got.State.Word()]++
	want := Outcome{State: fnfleetv1.JobState_JOB_STATE_SUCCEEDED}
	if call.Fails {
		want = Outcome{State: fnfleetv1.JobState_JOB_STATE_FAILED, Reason: fnfleetv1.ReasonFunctionFailed}
	}
	switch {
	case call.Cancelled && got.State == fnfleetv1.JobState_JOB_STATE_CANCELLED:
	case got.Reason == fnfleetv1.ReasonPodLost && len(call.Spent) >= DefaultAttempts:
		r.Exhausted++ // checkCauses looks at each of them
	case got.State != want.State || got.Reason != want.Reason:
		r.fault("wrong outcome", "job %d had %+v, want %+v", call.Number, got, want)
	case !slices.ContainsFunc(runs, func(run Run) bool { return run.End > 0 && run.Output() == got.Output }):
		r.fault("wrong output", "job %d has %q, which none of its runs %v printed", call.Number, got.Output, runs)
	}
}

// checkCauses requires a disruption for each attempt that a job spent, and for each run that was not its last.
func (r *Report) checkCauses(call Call, runs []Run, disruptions []Disruption) {
	isExplained := func(a Attempt) bool {
		return slices.ContainsFunc(disruptions, func(d Disruption) bool { return d.explains(a) })
	}
	for _, a := range call.Spent {
		if !isExplained(a) {
			r.fault("spent for nothing", "job %d lost the attempt %+v, with no fault of that pod or of Redis", call.Number, a)
		}
	}
	slices.SortFunc(runs, func(a, b Run) int { return cmp.Compare(a.Start, b.Start) })
	for i := 1; i < len(runs); i++ {
		if before := runs[i-1]; !isExplained(Attempt{Pod: before.Pod, Start: before.Start, End: runs[i].Start}) {
			r.fault("ran again", "job %d had the run %+v after %+v, with no fault of that pod or of Redis", call.Number, runs[i], before)
		}
	}
}

// checkCaps counts only runs that ended, as nobody knows when the others did.
func (r *Report) checkCaps(function string, runs []Run, caps Caps) {
	type event struct {
		at     int64
		pod    string
		change int
	}
	var events []event
	for _, run := range runs {
		if run.End > 0 {
			events = append(events, event{run.Start, run.Pod, +1}, event{run.End, run.Pod, -1})
		}
	}
	slices.SortFunc(events, func(a, b event) int { return cmp.Or(cmp.Compare(a.at, b.at), a.change-b.change) })
	load := map[string]int{}
	for _, e := range events {
		if load[e.pod] += e.change; load[e.pod] == 0 {
			delete(load, e.pod)
		}
		if len(load) > caps.Pods || load[e.pod] > caps.Slots {
			r.fault("cap passed", "function %s, with the caps %+v, ran %v at %d", function, caps, load, e.at)
			return
		}
	}
}
