package worker

import (
	"context"
	"errors"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/membudget"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane"
)

// A worker makes up to maxCalls calls at once, or as many as fullPools pools may have, if that is more.
const maxCalls, fullPools = 1024, 4

// roomForCalls returns how many more calls the worker's memory allows the pool. Even a call with a small input and
// output takes some, so all pools share a limit. A pool with no call always gets one, so that slow pools stop no other.
func (r *runner) roomForCalls() int {
	room := max(0, max(maxCalls, fullPools*r.Concurrency)-int(r.allAttempts.Load()))
	if r.attempts.Load() == 0 {
		return max(1, room)
	}
	return room
}

const (
	// A worker serves leastRunners pools at once, or spareRunners more than the fleet may have pods. Each runner takes
	// over 100 KiB.
	leastRunners, spareRunners = 600, 100
	// A runner keeps its place for shortTurn after its start or its last job, so that a busy pool does not lose it between
	// two calls. After longTurn it may, so that busy pools do not keep the others out for ever.
	shortTurn, longTurn = time.Second, 30 * time.Second
	// maxLooks bounds the search for an idle runner.
	maxLooks = 64
)

// makeRoomForRunner reports whether the worker may start another runner. At its limit, it retires one that has no call in
// progress. The caller holds w.mu.
func (w *worker) makeRoomForRunner() bool {
	if len(w.runners) < max(leastRunners, w.Launcher.MaxPods+spareRunners) {
		return true
	}
	looks := 0
	for poolID, r := range w.runners { // from a random place
		turn := min(time.Duration(r.lastTicket.Load())+shortTurn, longTurn)
		if r.consumer != nil && r.attempts.Load() == 0 && time.Since(r.started) >= turn {
			delete(w.runners, poolID)
			r.leave.Notify()
			return true
		}
		if looks++; looks == maxLooks {
			break
		}
	}
	return false
}

// evaluateInBudget fetches an attempt's input once the worker has room for it, and evaluates the attempt. ctx has the
// account, which still holds the room of the output afterwards.
func (r *runner) evaluateInBudget(ctx context.Context, account *membudget.Account, a *store.Attempt) store.Outcome {
	defer func() { a.Input = nil }() // the attempt may outlive its room
	hold := account.ReserveInput
	if r.runsItself() {
		hold = account.ReserveLocalInput
	}
	err := hold(ctx, a.InputSize)
	if err == nil {
		err = r.Store.FetchInput(ctx, a)
	}
	switch {
	case errors.Is(err, store.ErrNotFound):
		// As a rule the job has ended, and then this outcome is ignored.
		return store.Outcome{Verdict: store.Lost, Reason: fnfleetv1.ReasonWorkerLost, Message: "Redis no longer has the job's input; submit it again"}
	case err != nil:
		return store.Outcome{Verdict: store.Returned, Pause: refusalPause}
	}

	account.OnSent = func() {
		if r.pool.Spec.Protocol == v1alpha1.ProtocolCrossplane {
			a.Input = crossplane.Abridge(a.Input)
		} else {
			a.Input = nil
		}
	}
	outcome := r.evaluateInTrace(ctx, a)
	if outcome.Reason == fnfleetv1.ReasonTimeout && r.pool.Spec.IsGRPC() && account.OutputWaited() {
		// The function did answer in time. A gRPC server keeps the deadline itself, and drops an answer that waits longer.
		return store.Outcome{Verdict: store.Returned}
	}
	return outcome
}
