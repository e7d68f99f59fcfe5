package worker

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/protocol/joblog"
)

// logPause is how long a call runs before its log is copied to Redis, and then the least time between two parts. So a quick
// call costs nothing, and one that prints without end costs four writes a second.
const logPause = 250 * time.Millisecond

// streamLog copies a call's log to Redis while it runs. end must be given the call's response, which may be nil, and
// returns once nothing more is copied. The rest of the log is stored with the outcome.
func (r *runner) streamLog(ctx context.Context, a *store.Attempt) (end func(*agentpb.CallResponse)) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	// On a worker that is full, even calls that do nothing take some time, and asking each for its log would add to that.
	begin := time.AfterFunc(logPause+2*logPause*time.Duration(min(r.leases.count.Load(), maxCalls))/maxCalls, func() {
		defer close(done)
		r.copyLog(ctx, a)
	})
	return func(resp *agentpb.CallResponse) {
		if cancel(); !begin.Stop() {
			<-done
		}
		a.Progress = string(resp.GetProgress())
	}
}

// copyLog appends one part after another, until ctx ends. After a fault it asks for the same offset again: the agent keeps the log.
func (r *runner) copyLog(ctx context.Context, a *store.Attempt) {
	var (
		offset int64
		stored string // the progress
	)
	for more := true; more; more = sleep.For(ctx, logPause) {
		resp, err := r.readLog(ctx, a, offset)
		if status.Code(err) == codes.Unimplemented { // the pod is of an earlier release
			return
		} else if err != nil {
			continue
		}
		part, progress := joblog.Part{Offset: resp.GetOffset(), Data: resp.GetData()}, string(resp.GetProgress())
		if part.Offset < offset || len(part.Data) == 0 || len(part.Data) > joblog.Max {
			return // no agent answers so, and a pod is not trusted
		}
		changed := progress
		if progress == stored {
			changed = ""
		}
		switch next, err := r.Store.AppendLog(ctx, a, part, changed); {
		case errors.Is(err, store.ErrNotFound):
			return
		case err != nil:
			r.logOf(a).Debug("cannot store a part of a log", "error", err)
		case next == part.End():
			offset, stored = next, progress
			r.liveLogBytes.Add(float64(len(part.Data)))
		default:
			offset = next
		}
	}
}

// readLog waits for the part of a call's log that follows offset.
func (r *runner) readLog(ctx context.Context, a *store.Attempt, offset int64) (*agentpb.ReadLogResponse, error) {
	req := &agentpb.ReadLogRequest{Id: agentCallID(a), Offset: offset}
	if a.Pod.Address == "" {
		return r.children.ReadLog(ctx, req)
	}
	conn, release, err := r.conns.get(a.Pod, agent.Dial)
	if err != nil {
		return nil, err
	}
	defer release()
	return agentpb.NewAgentClient(conn).ReadLog(ctx, req)
}
