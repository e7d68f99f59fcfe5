package worker

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/membudget"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/platform/tracing"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/pod/builtin"
	"github.com/fnfleet/fnfleet/internal/pod/launch"
	"github.com/fnfleet/fnfleet/internal/pod/remote"
	"github.com/fnfleet/fnfleet/internal/protocol/httpcall"
)

// This file has the calls that are more than one request to an agent: built-ins, the worker's own child processes,
// HTTP and gRPC servers, and builds.

// callBuiltin runs a built-in function and answers as an agent would. It returns nil if ctx ends first.
func callBuiltin(ctx context.Context, name string, a *store.Attempt) (resp *agentpb.CallResponse) {
	function, ok := builtin.Lookup(name)
	if !ok {
		return &agentpb.CallResponse{
			Ending:     agentpb.Ending_ENDING_NOT_STARTED,
			StartError: fmt.Sprintf("this worker has no built-in function %q; upgrade it", name),
		}
	}
	defer func() {
		// One job's input must not take the worker, and every other job on it, down.
		if cause := recover(); cause != nil {
			resp = &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_EXITED, ExitCode: 2, Log: fmt.Appendf(nil, "panic: %v\n", cause)}
		}
	}()

	bounded, cancel := membudget.WithTimeout(builtin.WithMaxOutput(ctx, a.MaxOutput), a.Timeout)
	defer cancel()
	var log bytes.Buffer
	output, err := function(bounded, a.Input, &log)
	switch {
	case ctx.Err() != nil:
		return nil
	case bounded.Err() != nil:
		return &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_TIMED_OUT, Log: log.Bytes()}
	case int64(len(output)) > a.MaxOutput || errors.Is(err, builtin.ErrOutputTooLarge):
		return &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_OUTPUT_TOO_LARGE, Log: log.Bytes()}
	case err != nil:
		// Where there is an output, the error is among its results, and callers show both.
		if len(output) == 0 {
			fmt.Fprintf(&log, "%.*s\n", maxMessage, err)
		}
		return &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_EXITED, Output: output, ExitCode: 1, Log: log.Bytes()}
	}
	return &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_EXITED, Output: output, Log: log.Bytes()}
}

// newChildren returns the agent that runs a pool's command as children of this worker, where pods are
// containers and so cannot.
func newChildren() *agent.Agent {
	return &agent.Agent{Environ: []string{"PATH=" + os.Getenv("PATH"), "HOME=" + os.TempDir(), "TMPDIR=" + os.TempDir()}}
}

func (r *runner) callChild(ctx context.Context, a *store.Attempt) (resp *agentpb.CallResponse, _ error) {
	load, err := launch.LoadRequest(r.pool, a.Pod.Name, "")
	if err == nil {
		_, err = r.children.Load(ctx, load)
	}
	if err != nil {
		return notStarted(err), nil
	}
	// This one agent stands for all the pool's virtual pods, whose slots the registry counts.
	req := callRequest(ctx, a)
	req.Slots = int32(r.Concurrency) //nolint:gosec // its flag is bounded
	endLog := r.streamLog(ctx, a)
	defer func() { endLog(resp) }()
	// If the wait for memory fails, ctx has ended, and so does the call.
	return r.children.Call(agent.WithOutputReserver(ctx, func(size int64) { _ = membudget.ReserveGrowingOutput(ctx, size) }), req)
}

func notStarted(err error) *agentpb.CallResponse {
	return &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_NOT_STARTED, StartError: status.Convert(err).Message()}
}

// childServer is a pool's gRPC server that runs as a child of the worker. One serves all the pool's virtual pods.
type childServer struct {
	mu     sync.Mutex
	server *agent.Server
	at     store.Endpoint
}

// serveChild starts the server unless it runs, and returns how to call it.
func (r *runner) serveChild(ctx context.Context, pod string) (store.Endpoint, error) {
	c := &r.child
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.server != nil && c.server.Err() == nil {
		return c.at, nil
	}
	c.close()

	ctx, cancel := context.WithTimeout(ctx, r.Launcher.StartTimeout)
	defer cancel()
	c.at = store.Endpoint{Name: store.NewToken(), Secret: rand.Text()}
	load, err := launch.LoadRequest(r.pool, pod, c.at.Secret)
	if err == nil {
		c.server, err = agent.StartServer(ctx, load, r.children.Environ, nil)
	}
	if err == nil {
		c.at.Address = c.server.Address
		err = launch.ProbeServer(ctx, c.at.Address, c.at.Secret)
	}
	if err != nil {
		c.close()
		if ctx.Err() != nil {
			err = problem.Errorf(fnfleetv1.ReasonInvalidCommand, "the function's server did not answer within %s", r.Launcher.StartTimeout).
				WithFix("have it listen at the address that it is given")
		}
	}
	return c.at, err
}

func (c *childServer) close() {
	if c.server != nil {
		c.server.Close()
		c.server = nil
	}
}

// cancelGrace is how long a handler whose job has ended may go on in a shared server, before its pod is replaced.
const cancelGrace = time.Second

// callHTTP calls a function that is an HTTP server. Unless the call has a process to itself, the only way to stop
// its handler is to evict the pod.
func (r *runner) callHTTP(ctx context.Context, a *store.Attempt) store.Outcome {
	wanted := ctx
	if r.pool.Spec.IsShared() {
		var cancel context.CancelCauseFunc
		wanted, cancel = context.WithCancelCause(context.WithoutCancel(ctx))
		defer cancel(nil)
		defer context.AfterFunc(ctx, func() {
			sleep.For(r.calls, cancelGrace)
			cancel(context.Cause(ctx))
		})()
	}

	if parent, state := tracing.Headers(ctx); parent != "" && !a.Adopted {
		a.Input = httpcall.WithTrace(a.Input, parent, state)
	}
	resp, err := r.callAgent(wanted, a)
	if err != nil {
		o := r.classifyNoAnswer(ctx, a, err)
		runsOn := wanted.Err() != nil && !agent.Details(err).GetOwnProcess() && status.Code(err) != codes.Aborted
		o.Evict = o.Evict || runsOn && r.calls.Err() == nil && o.Verdict != store.Detached
		return o
	}
	return retryAloneIfCrowded(classifyHTTP(r.pool.Spec, a, resp), resp)
}

// probeTimeout is how long a server that left a call unanswered has to show that it answers at all.
const probeTimeout = time.Second

// callGRPC calls a function that is a gRPC server.
func (r *runner) callGRPC(ctx context.Context, a *store.Attempt) store.Outcome {
	var conn *remote.Conn
	if r.pool.Spec.Endpoint == nil {
		var (
			at      = a.Pod
			release func()
			err     error
		)
		if at.Address == "" {
			if at, err = r.serveChild(ctx, a.Pod.Name); ctx.Err() != nil {
				return store.Outcome{Verdict: store.Returned}
			} else if err != nil {
				return classify(r.pool.Spec, a, notStarted(err))
			}
		}
		if conn, release, err = r.servers.get(at, remote.DialPod); err != nil {
			return r.podUnreachable(a, err)
		}
		defer release()
	}

	deadline := time.Now().Add(a.Timeout)
	named := metadata.AppendToOutgoingContext(tracing.Outgoing(ctx), "fnfleet-job-id", a.JobID, "fnfleet-attempt", strconv.Itoa(int(a.Number)))
	bounded, cancel := context.WithDeadline(named, deadline)
	defer cancel()
	answer, err := r.callServer(bounded, conn, a)
	switch {
	case err != nil && ctx.Err() != nil:
		return store.Outcome{Verdict: store.Returned, Began: true, Evict: r.isStuck(conn)}
	case (err != nil || answer.Status != nil) && !time.Now().Before(deadline): // the server has the deadline too, and may say so first
		o := classify(r.pool.Spec, a, &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_TIMED_OUT})
		if r.isStuck(conn) {
			o.Evict, o.Unanswered, o.Alone = true, true, aloneScope(a) // any of its calls may have blocked it
		}
		return o
	case errors.Is(err, remote.ErrUnreached):
		return r.podUnreachable(a, err)
	case err != nil:
		return r.podLost(ctx, a, err)
	}
	return r.classifyGRPC(a, answer)
}

func (r *runner) callServer(ctx context.Context, conn *remote.Conn, a *store.Attempt) (remote.Answer, error) {
	if conn == nil {
		return r.Launcher.Endpoints.Call(ctx, r.pool, a.Input, a.MaxOutput)
	}
	return conn.Call(ctx, &r.pool.Spec, a.Input, a.MaxOutput)
}

// isStuck reports whether a pod's server has stopped answering. Unlike a process for one call, it is not killed
// with a call that is given up.
func (r *runner) isStuck(conn *remote.Conn) bool {
	ctx, cancel := context.WithTimeout(r.calls, probeTimeout)
	defer cancel()
	return conn != nil && conn.Probe(ctx) != nil && r.calls.Err() == nil
}

// callBuild runs a build. Code passes between the pod and the artifact store by way of the worker, so that
// Redis holds none of it, and the pod needs no credentials for that store.
func (r *runner) callBuild(ctx context.Context, a *store.Attempt) store.Outcome {
	var resp *agentpb.CallResponse
	fail := func(reason, format string, args ...any) store.Outcome {
		if ctx.Err() != nil {
			return r.classifyNoAnswer(ctx, a, ctx.Err())
		}
		return store.Outcome{Verdict: store.Failed, Log: resp.GetLog(), Reason: reason, Message: truncate(fmt.Sprintf(format, args...))}
	}
	var order pool.BuildOrder
	err := json.Unmarshal(a.Input, &order)
	if !a.Adopted {
		var input agentpb.BuildInput
		if err == nil {
			input.Bundle, err = r.fetchSource(ctx, order.Source)
		}
		if err != nil {
			return fail(fnfleetv1.ReasonArtifactUnavailable, "cannot fetch the source to build: %v", err)
		}
		if input.Home, err = r.Secrets.First(ctx, r.PackageSecrets); err == nil {
			a.Input, err = proto.Marshal(&input)
			input.Reset() // its memory is released once the pod has it
		}
		if err != nil {
			return fail(fnfleetv1.ReasonBuildFailed, "cannot read the config of package registries: %v; let the workers read it, or correct --package-secret", err)
		}
	}
	if resp, err = r.callAgent(ctx, a); err != nil {
		return r.classifyNoAnswer(ctx, a, err)
	}
	if cause := buildFailure(r.pool.Spec, a, resp); cause != "" {
		return fail(fnfleetv1.ReasonBuildFailed, "%s", cause)
	}
	artifact, err := r.Launcher.Artifacts.Put(ctx, order.Key, resp.GetOutput())
	if err != nil {
		return fail(fnfleetv1.ReasonArtifactUnavailable, "cannot store what was built: %v", err)
	}
	return store.Outcome{Verdict: store.Succeeded, Output: []byte(artifact), Log: resp.GetLog(), ExitCode: new(int32(0))}
}

func (r *runner) fetchSource(ctx context.Context, artifact string) ([]byte, error) {
	size, err := r.Launcher.Artifacts.Size(ctx, artifact)
	if err == nil {
		err = membudget.ReserveCode(ctx, 2*size) // the call's input is a copy of the bundle
	}
	if err != nil {
		return nil, err
	}
	return r.Launcher.Artifacts.Get(ctx, artifact)
}
