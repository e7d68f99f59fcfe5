package launch

import (
	"context"
	"errors"
	"fmt"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/code/runtimes"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/pod/remote"
)

// startTimedOut is the error of a pod that has not answered within the start timeout.
func (l *Launcher) startTimedOut(spec *pool.Spec) error {
	failure := problem.Errorf(problem.PodStartTimedOut, "it did not answer within %s", l.StartTimeout).
		WithFix("%sraise --pod-start-timeout if it needs longer", listenFix(spec))
	failure.FixInSpec = listenFix(spec) != "" && spec.Container != nil
	return failure
}

// listenFix is the other cause of a server's silence.
func listenFix(spec *pool.Spec) string {
	switch {
	case !spec.IsGRPC() && !spec.IsHTTP() || spec.Endpoint != nil || runtimes.Of(spec.Runtime) != nil:
		return ""
	case spec.Container == nil && spec.IsHTTP():
		return "have it listen on the port in $PORT, or "
	case spec.Container == nil:
		return "have it listen at the address that it is given, or "
	case spec.IsHTTP():
		return fmt.Sprintf("set spec.port if it does not listen on %d, or ", httpServerOf(spec).GetPort())
	}
	return fmt.Sprintf("set spec.port if it does not listen on %d, or ", remote.Port(spec))
}

// isToBlame reports whether the cause of a failed start lies with the pod or its function.
func (l *Launcher) isToBlame(cause error) bool {
	return cause != nil && l.ctx.Err() == nil && !errors.Is(cause, store.ErrLapsed)
}

// startFailure gives the cause of a failed start a reason that jobs can show.
func startFailure(cause error) *problem.Error {
	failure := problem.From(cause)
	if failure.Reason.Public() == "" {
		failure.Reason = fnfleetv1.ReasonPodStartFailed
	}
	return failure
}

// giveUp deletes a pod that did not become ready, and reports the cause, if there is one that the
// pool's jobs should know.
func (l *Launcher) giveUp(p *pool.Pool, name string, cause error) {
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()

	var err error
	if l.isToBlame(cause) {
		l.Log.Warn("pod did not start", "function", p.Spec.Function, "pod", name, "error", cause)
		l.Meter.PodFailed(p.Spec.Function)
		fault := startFailure(cause)
		err = l.Store.FailStart(ctx, p.ID, name, report(p, name, fault), fault.Permanent)
	}
	if err = errors.Join(err, l.Evict(ctx, p.ID, name)); err != nil {
		l.Log.Warn("cannot clean up after a pod; the scheduler will", "pod", name, "error", err)
	}
}

// report puts a fault as a job shows it. A permanent one is the function's, whichever pod met it.
func report(p *pool.Pool, name string, fault *problem.Error) *fnfleetv1.Error {
	shown := p.Spec.Advise(fault).Proto()
	if !fault.Permanent && p.Spec.Endpoint == nil {
		shown.Message = fmt.Sprintf("pod %s did not start: %s", name, shown.GetMessage())
	}
	return shown
}
