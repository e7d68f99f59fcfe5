package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/code/runtimes"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/pod/remote"
)

const timeoutFix = "raise --pod-start-timeout if it needs longer"

// TimedOut reports whether a start failed for taking too long. To jobs it has no reason of its own.
func TimedOut(cause *fnfleetv1.Error) bool { return strings.HasSuffix(cause.GetMessage(), timeoutFix) }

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

func faultOf(cause error) *backend.Fault {
	if fault, ok := errors.AsType[*backend.Fault](cause); ok {
		return fault
	}
	return &backend.Fault{Message: cause.Error()}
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
		fault := faultOf(cause)
		err = l.Store.FailStart(ctx, p.ID, name, report(p, name, fault), fault.Permanent)
	}
	if err = errors.Join(err, l.Evict(ctx, p.ID, name)); err != nil {
		l.Log.Warn("cannot clean up after a pod; the scheduler will", "pod", name, "error", err)
	}
}

// report puts a fault as a job shows it. A permanent one is the function's, whichever pod met it.
func report(p *pool.Pool, name string, fault *backend.Fault) *fnfleetv1.Error {
	message := p.Spec.Advise(fault.Message)
	if !fault.Permanent && p.Spec.Endpoint == nil {
		message = fmt.Sprintf("pod %s did not start: %s", name, message)
	}
	return &fnfleetv1.Error{Reason: cmp.Or(fault.Reason, fnfleetv1.ReasonPodStartFailed), Message: message}
}
