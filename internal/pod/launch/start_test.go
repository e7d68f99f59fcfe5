package launch

import (
	"testing"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

func TestEveryFailedStartHasAReasonThatJobsCanShow(t *testing.T) {
	for reason, want := range map[problem.Reason]string{
		problem.Unknown: fnfleetv1.ReasonPodStartFailed, problem.PodStartTimedOut: fnfleetv1.ReasonPodStartFailed,
		fnfleetv1.ReasonUnschedulable: fnfleetv1.ReasonUnschedulable,
	} {
		got := errorForJobs(&pool.Pool{}, "pod", problem.Errorf(reason, "cause"))
		if got.GetReason() != want || got.GetTimedOut() != (reason == problem.PodStartTimedOut) {
			t.Errorf("%s is shown as %v", reason, got)
		}
	}
}
