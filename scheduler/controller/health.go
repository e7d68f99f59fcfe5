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

// poolReader reads the pools to which something may have happened.
type poolReader struct {
	// awake holds the pools that were so in the last pass.
	awake []store.PoolEntry
}

func (r *poolReader) read(ctx context.Context, from *store.Store) (map[string]store.Status, error) {
	// Nothing happens to a pool while it sleeps, but it may fail a start and fall asleep between two passes.
	awake, err := from.ActivePools(ctx)
	if err != nil {
		return nil, err
	}
	asked := slices.Concat(awake, slices.DeleteFunc(r.awake, func(was store.PoolEntry) bool {
		return slices.ContainsFunc(awake, func(is store.PoolEntry) bool { return is.ID == was.ID })
	}))
	r.awake = awake
	statuses, err := from.Statuses(ctx, asked)
	if err != nil {
		return nil, err
	}
	pools := map[string]store.Status{}
	for i, p := range asked {
		pools[p.ID] = statuses[i]
	}
	return pools, nil
}

// health returns a function's pool, if that is known, and whether it takes calls. was is what has been
// said of the pool wasPool, or nil.
func (c *Config) health(ctx context.Context, entry *catalog.Entry, pools map[string]store.Status, wasPool string, was *metav1.Condition) (*pool.Pool, metav1.Condition) {
	p, err := c.Resolver.Peek(ctx, entry)
	if err != nil {
		if cause := resolve.Cause(err); cause != nil {
			return nil, readiness(cause)
		}
		return nil, resolving
	}
	// A failed start stands until a pod of the pool has started, however long nobody calls.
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
		return metav1.Condition{Status: metav1.ConditionUnknown, Reason: fnfleetv1.ReasonBuilding, Message: "its newest source is on the way: " + build.GetPhase().Word()}
	}
	return metav1.Condition{Status: metav1.ConditionTrue, Reason: "Released", Message: "its newest source takes the calls"}
}

func responsive(cause *fnfleetv1.Error) metav1.Condition {
	if cause != nil {
		return readiness(cause)
	}
	return metav1.Condition{Status: metav1.ConditionTrue, Reason: "Answering", Message: "no call has gone unanswered since the last answer"}
}
