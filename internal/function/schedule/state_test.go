package schedule

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
)

var midnight = at("2027-01-01T00:00:00Z")

// hourly plays the schedulers and the dispatchers of a schedule that has fired every hour since just after midnight.
type hourly struct {
	*State
	t   *testing.T
	def *v1alpha1.Schedule
	job *fnfleetv1.Job
}

func newHourly(t *testing.T, overlap v1alpha1.Overlap, catchUp v1alpha1.CatchUp) *hourly {
	t.Helper()
	line := period{timesOf("@hourly", "UTC", midnight), midnight.Add(time.Microsecond)}
	return &hourly{State: &State{line: line}, t: t, def: &v1alpha1.Schedule{Overlap: overlap, CatchUp: catchUp}}
}

func (h *hourly) record(hours float64) *hourly {
	h.Now = midnight.Add(time.Duration(hours * float64(time.Hour)))
	h.Record(h.def.CatchUp)
	return h
}

func (h *hourly) dispatch() *hourly {
	for {
		switch step := h.Plan(h.def, h.job); {
		case step.Submit != nil:
			h.job = &fnfleetv1.Job{Id: step.Submit.Time.String(), State: fnfleetv1.JobState_JOB_STATE_RUNNING, CreatedAt: timestamppb.New(h.Now)}
			h.Submitted(step.Submit.Time, h.job)
		case step.Cancel != "":
			h.end(fnfleetv1.JobState_JOB_STATE_CANCELLED)
		default:
			return h
		}
	}
}

func (h *hourly) end(state fnfleetv1.JobState) {
	h.job.State = state
	h.Submitted(h.Current.Time, h.job)
	h.job = nil
}

func (h *hourly) succeed() *hourly {
	h.end(fnfleetv1.JobState_JOB_STATE_SUCCEEDED)
	return h.dispatch()
}

// want compares the runs, each written as its hours since midnight and its state.
func (h *hourly) want(want string) {
	h.t.Helper()
	var got []string
	for _, r := range h.Runs() {
		hours := fmt.Sprint(r.Time.Sub(midnight).Hours())
		if r.More > 0 {
			hours = fmt.Sprint(r.First.Sub(midnight).Hours(), "-", hours)
		}
		got = append(got, hours+" "+r.State)
	}
	if strings.Join(got, ", ") != want {
		h.t.Errorf("got the runs %q, want %q", got, want)
	}
}

func TestOverlap(t *testing.T) {
	for overlap, want := range map[v1alpha1.Overlap]string{
		v1alpha1.OverlapSkip:    "1 succeeded, 2-3 skipped",
		v1alpha1.OverlapQueue:   "1 succeeded, 2 running, 3 waiting",
		v1alpha1.OverlapReplace: "1 cancelled, 2 cancelled, 3 succeeded",
	} {
		for _, catchUp := range []v1alpha1.CatchUp{v1alpha1.CatchUpLatest, v1alpha1.CatchUpAll, v1alpha1.CatchUpNone} {
			newHourly(t, overlap, catchUp).record(1).dispatch().record(2).dispatch().record(3).dispatch().record(3.5).succeed().want(want)
		}
	}
}

func TestCatchUp(t *testing.T) {
	for catchUp, want := range map[v1alpha1.CatchUp]string{
		v1alpha1.CatchUpLatest: "1-2 missed, 3 running",
		v1alpha1.CatchUpAll:    "1 running, 2-3 waiting",
		v1alpha1.CatchUpNone:   "1-3 missed",
	} {
		for _, overlap := range []v1alpha1.Overlap{v1alpha1.OverlapSkip, v1alpha1.OverlapQueue, v1alpha1.OverlapReplace} {
			newHourly(t, overlap, catchUp).record(3.5).dispatch().want(want)                               // no scheduler ran
			newHourly(t, overlap, catchUp).record(1).record(2).record(3).record(3.5).dispatch().want(want) // no dispatcher ran
		}
	}
	newHourly(t, "skip", "none").record(3.01).dispatch().want("1-2 missed, 3 running")
	newHourly(t, "skip", "all").record(3.5).dispatch().succeed().succeed().want("1 succeeded, 2 succeeded, 3 running")
}

func TestALongOutageIsBounded(t *testing.T) {
	h := newHourly(t, "skip", "all").record(50_000)
	h.want("1-49900 missed, 49901-50000 waiting")
	if size := len(h.encode()); size > 10<<10 {
		t.Errorf("the state has %d bytes", size)
	}
	h = newHourly(t, "queue", "latest")
	for hour := range 104 {
		h.record(float64(hour)).dispatch()
	}
	h.want("1 running, 2-3 skipped, 4-103 waiting")
}

func TestARunThatIsBeingSubmittedIsNeverDropped(t *testing.T) {
	h := newHourly(t, "queue", "none").record(1)
	h.Plan(h.def, nil) // and then the dispatcher dies
	h.record(5.5).dispatch().want("1 running, 2-5 missed")
}

func TestRefusals(t *testing.T) {
	h := newHourly(t, "skip", "latest")
	refuse := func(passes bool) { h.Refuse(h.Plan(h.def, nil).Submit.Time, "Reason", fmt.Sprint(passes), passes) }
	h.record(1)
	refuse(false)
	h.record(2)
	refuse(true)
	if h.want("1 refused, 2 waiting"); !h.Due.After(h.Now) {
		t.Errorf("the next try is at %s", h.Due)
	}
	h.record(3).dispatch().want("1 refused, 2 refused, 3 running")
}

func TestAnEditedLineNeitherLosesNorDoublesATime(t *testing.T) {
	for _, recordedFirst := range []bool{false, true} {
		h := newHourly(t, "queue", "all")
		if recordedFirst {
			h.record(2)
		}
		h.earlier, h.line = h.line, period{timesOf("*/30 * * * *", "UTC", midnight), midnight.Add(2 * time.Hour)}
		h.record(3).record(3).dispatch().succeed().succeed().succeed().want("1 succeeded, 2 succeeded, 2.5 succeeded, 3 running")
	}
}

func TestAManualRunLeavesTheTimesAlone(t *testing.T) {
	h := newHourly(t, "skip", "none").record(0.5)
	h.Fire(h.Now)
	h.Fire(h.Now) // as after a lost reply
	h.record(0.75).dispatch().succeed().record(1).dispatch().want("0.5 succeeded, 1 running")
}
