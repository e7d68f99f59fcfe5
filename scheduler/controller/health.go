package controller

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
)

var resolving = metav1.Condition{Status: metav1.ConditionUnknown, Reason: "Resolving", Message: "its image is being looked up"}

// poolStatuses holds the status of pools by their id.
type poolStatuses map[string]store.Status

// poolReader reads the pools that may have changed since the last pass.
type poolReader struct{ lastActive []store.PoolEntry }

// read skips inactive pools, which do not change. It includes those that were active in the last pass, because a pool
// may fail a start and be deactivated between two passes.
func (r *poolReader) read(ctx context.Context, from *store.Store) (poolStatuses, error) {
	active, err := from.PoolsInUse(ctx)
	if err != nil {
		return nil, err
	}
	asked := slices.Concat(active, slices.DeleteFunc(r.lastActive, func(was store.PoolEntry) bool {
		return slices.ContainsFunc(active, func(is store.PoolEntry) bool { return is.ID == was.ID })
	}))
	r.lastActive = active
	statuses, err := from.Statuses(ctx, asked)
	if err != nil {
		return nil, err
	}
	pools := poolStatuses{}
	for i, p := range asked {
		pools[p.ID] = statuses[i]
	}
	return pools, nil
}

// health returns a function's pool, if that is known, and whether it takes calls. was is the condition that was last
// reported, or nil, and wasPool is the pool that it was about.
func (c *Config) health(
	ctx context.Context, entry *catalog.Entry, pools poolStatuses, wasPool string, was *metav1.Condition,
) (*pool.Pool, metav1.Condition) {
	p, err := c.Resolver.Peek(ctx, entry)
	if err != nil {
		if cause := resolve.Cause(err); cause != nil {
			return nil, readiness(cause)
		}
		return nil, resolving
	}
	// A failed start stays in the condition until a pod has started, even while the pool is inactive.
	if _, asked := pools[p.ID]; !asked && p.ID == wasPool && was != nil && isStartFailure(was.Reason) {
		return p, *was
	}
	return p, readiness(pools[p.ID].StartError)
}

func isStartFailure(reason string) bool {
	return fnfleetv1.StartFailed(reason) || reason == fnfleetv1.ReasonInvalidCommand || reason == fnfleetv1.ReasonOutOfMemory
}

func readiness(cause *fnfleetv1.Error) metav1.Condition {
	if cause != nil {
		return metav1.Condition{Status: metav1.ConditionFalse, Reason: cause.GetReason(), Message: cause.GetMessage()}
	}
	return metav1.Condition{Status: metav1.ConditionTrue, Reason: "Ready", Message: "it takes calls"}
}

func upToDate(build *fnfleetv1.Build) metav1.Condition {
	switch {
	case build.GetError() != nil:
		return readiness(build.GetError())
	case build.GetPhase() != fnfleetv1.BuildPhase_BUILD_PHASE_READY:
		message := "its newest source is on the way: " + build.GetPhase().Word()
		return metav1.Condition{Status: metav1.ConditionUnknown, Reason: fnfleetv1.ReasonBuilding, Message: message}
	}
	return metav1.Condition{Status: metav1.ConditionTrue, Reason: "Released", Message: "its newest source takes the calls"}
}

func responsive(cause *fnfleetv1.Error) metav1.Condition {
	if cause != nil {
		return readiness(cause)
	}
	return metav1.Condition{Status: metav1.ConditionTrue, Reason: "Answering", Message: "no call has gone unanswered since the last answer"}
}

func rolledOut(entry *catalog.Entry) metav1.Condition {
	release := entry.Release()
	switch release.GetState() {
	case "":
		if entry.IsRedefined() {
			return metav1.Condition{Status: metav1.ConditionUnknown, Reason: "Pending", Message: "its spec has no revision until its image or code is ready"}
		}
		return metav1.Condition{Status: metav1.ConditionTrue, Reason: "RolledOut", Message: "its newest revision takes all new calls"}
	case fnfleetv1.ReleaseRollingOut:
		return metav1.Condition{Status: metav1.ConditionUnknown, Reason: release.GetState(), Message: release.GetMessage()}
	}
	return metav1.Condition{Status: metav1.ConditionFalse, Reason: release.GetState(), Message: release.GetMessage()}
}
