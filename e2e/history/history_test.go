package history

import (
	"strings"
	"testing"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

type recording struct {
	calls       []Call
	runs        []Run
	disruptions []Disruption
}

// validRecording has a job that ran twice as its pod was killed, one that failed as it should, one that was cancelled
// before it ran, and one that lost all its attempts.
func validRecording() *recording {
	killed, second, failing := Run{0, 10, "a", 100, 0}, Run{0, 11, "b", 200, 300}, Run{1, 12, "b", 300, 400}
	success := Outcome{State: fnfleetv1.JobState_JOB_STATE_SUCCEEDED, Output: second.Output(), Finished: 1}
	started := second
	started.End = 0
	return &recording{
		runs:        testkit.Must(ParseRuns(killed.Line() + started.Line() + second.Line() + failing.Line())),
		disruptions: []Disruption{{"a", 150, 150}, {"c", 1000, 1000}, {"", 1100, 1300}},
		calls: []Call{
			{Number: 0, Function: "f", IDs: []string{"x", "x"}, Outcomes: []Outcome{success, success}},
			{Number: 1, Function: "f", Fails: true, Outcomes: []Outcome{{State: fnfleetv1.JobState_JOB_STATE_FAILED, Reason: "FunctionFailed", Output: failing.Output()}}},
			{Number: 2, Function: "f", Cancelled: true, Outcomes: []Outcome{{State: fnfleetv1.JobState_JOB_STATE_CANCELLED}}},
			{
				Number: 3, Function: "f", Outcomes: []Outcome{{State: fnfleetv1.JobState_JOB_STATE_FAILED, Reason: "PodLost"}},
				Spent: []Attempt{{"c", 990, 1010}, {"d", 1050, 1150}, {"e", 1250, 1400}},
			},
		},
	}
}

func (s *recording) check() Report {
	return Check(s.calls, s.runs, s.disruptions, map[string]Caps{"f": {Pods: 1, Slots: 1}})
}

func TestASoundHistoryPasses(t *testing.T) {
	if got := validRecording().check(); len(got.Faults) > 0 || got.Repeated != 1 || got.Exhausted != 1 || len(got.Ended) != 3 {
		t.Errorf("got %+v", got)
	}
}

func TestEachFaultIsCaught(t *testing.T) {
	for _, tc := range []struct {
		want  string
		plant func(*recording)
	}{
		{"lost", func(s *recording) { s.calls[0].Outcomes = nil }},
		{"lost", func(s *recording) { s.calls[0].Lost = true }},
		{"two jobs", func(s *recording) { s.calls[0].IDs[1] = "y" }},
		{"two outcomes", func(s *recording) { s.calls[0].Outcomes[1].Finished++ }},
		{"wrong outcome", func(s *recording) { s.calls[1].Outcomes[0].Reason = "WorkerLost" }},
		{"wrong outcome", func(s *recording) { s.calls[2].Cancelled = false }},
		{"wrong output", func(s *recording) { s.calls[1].Outcomes[0].Output = s.calls[0].Outcomes[0].Output }},
		{"unasked", func(s *recording) { s.runs = append(s.runs, Run{Number: 7}) }},
		{"cap passed", func(s *recording) { s.runs = append(s.runs, Run{2, 13, "b", 250, 260}) }},
		{"cap passed", func(s *recording) { s.runs = append(s.runs, Run{2, 13, "c", 250, 260}) }},
		{"ran again", func(s *recording) { s.disruptions = s.disruptions[1:] }},
		{"ran again", func(s *recording) { s.disruptions[0].Pod = "b" }},
		{"ran again", func(s *recording) { s.disruptions[0] = Disruption{"a", 10, 90} }},
		{"ran again", func(s *recording) { s.disruptions[0] = Disruption{"", 210, 290} }},
		{"spent for nothing", func(s *recording) { s.calls[3].Spent[0].Pod = "b" }},
		{"spent for nothing", func(s *recording) { s.disruptions[2].To = 1200 }},
		{"wrong outcome", func(s *recording) { s.calls[3].Spent = s.calls[3].Spent[1:] }},
		{"wrong outcome", func(s *recording) { s.calls[3].Outcomes[0].Reason = "WorkerLost" }},
	} {
		s := validRecording()
		if tc.plant(s); len(s.check().Faults) != 1 || !strings.HasPrefix(s.check().Faults[0], tc.want) {
			t.Errorf("got %q, want %s", s.check().Faults, tc.want)
		}
	}
}
