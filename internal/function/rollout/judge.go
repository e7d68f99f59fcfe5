package rollout

import (
	"math"

	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/job/store"
)

// A canary is judged by Wald's sequential probability ratio test, between "it fails no more often than the old revision
// plausibly does" and "it fails about twice as often, and five points more". If the first is true, the ratio ever passes
// odds with a chance of at most one in odds, however often it is looked at. The test comes to a straight line of failures
// against calls, which the canary's pool can check after every call.

const (
	// MinCalls is the least that a canary is judged on, as a few failures often share one cause. revisions.lua has the same number.
	MinCalls = 20
	odds     = 2000
	// leastRate is taken for an old revision that fails less, so that no rare failure ends a rollout.
	leastRate = 0.01
	// earlierCalls is the most that the old revision's calls from before the rollout weigh. Those since weigh in full, so that
	// a fault which hits both sides is not blamed on the canary.
	earlierCalls = 200
)

// lineFor returns the line over which a canary's failures are clearly more than the old revision's, given what that had
// done before the rollout, and has done in all.
func lineFor(before, all catalog.Counts) store.Line {
	weight := min(1, earlierCalls/float64(max(1, before.Calls)))
	calls := float64(max(0, all.Calls-before.Calls)) + weight*float64(before.Calls)
	failures := float64(max(0, all.Failures-before.Failures)) + weight*float64(before.Failures)

	// Four calls that succeeded are added, so that a canary which always fails is caught even if the old revision has had none.
	good := min(max(leastRate, upperBound(min(failures, calls), calls+4)), 0.999)
	bad := min(2*good+0.05, (1+good)/2)
	perFailure, perSuccess := math.Log(bad/good), math.Log((1-good)/(1-bad))
	return store.Line{Base: math.Log(odds) / (perFailure + perSuccess), Slope: perSuccess / (perFailure + perSuccess)}
}

// upperBound is that of Wilson's interval for a rate, at two standard deviations.
func upperBound(failures, calls float64) float64 {
	const z = 2
	return (failures + z*z/2 + z*math.Sqrt(failures*(calls-failures)/calls+z*z/4)) / (calls + z*z)
}

func isOver(line store.Line, canary store.Trial) bool {
	return float64(canary.Failures) > line.Base+line.Slope*float64(canary.Calls)
}

func failsClearlyMore(line store.Line, canary store.Trial) bool {
	return canary.Calls >= MinCalls && isOver(line, canary)
}
