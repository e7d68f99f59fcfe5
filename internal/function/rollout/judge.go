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
	// earlierCalls is the most that the old revision's calls from before the rollout weigh.
	earlierCalls = 200
)

// lineFor returns the line over which a canary's failures are clearly more than the old revision's, given what that had
// done before the rollout, and has done in all.
func lineFor(before, all catalog.Counts) store.Line {
	calls, failures := float64(max(0, all.Calls-before.Calls)), float64(max(0, all.Failures-before.Failures))
	weight := min(1, earlierCalls/float64(max(1, before.Calls)))
	// Four calls that succeeded are added, so that a canary which always fails is caught even if the old revision has had none.
	plausible := upperBound(min(failures, calls)+weight*float64(before.Failures), calls+weight*float64(before.Calls)+4)
	// The rate during the rollout counts in full, so that a fault which hits both sides is not blamed on the canary.
	good := min(max(leastRate, plausible, failures/(calls+4)), 0.999)
	bad := min(2*good+0.05, (1+good)/2)
	perFailure, perSuccess := math.Log(bad/good), math.Log((1-good)/(1-bad))
	return store.Line{Base: math.Log(odds) / (perFailure + perSuccess), Slope: perSuccess / (perFailure + perSuccess)}
}

// haltLine returns the line that a canary's pool holds to until the next look. While little is known of the old revision, the
// verdict's line is so steep that a busy canary could fail thousands of jobs under it. It then gets a few failures at a time.
func haltLine(verdict store.Line, canary store.Trial) store.Line {
	const steep, slope, fewFailures = 0.2, 0.1, 10
	if verdict.Slope <= steep {
		return verdict
	}
	failures := float64(canary.Failures)
	return store.Line{Base: max(0, failures-slope*float64(canary.Calls)) + max(fewFailures, failures/4), Slope: slope}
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
