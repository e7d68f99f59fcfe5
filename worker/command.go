package worker

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"sync"

	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/membudget"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/pod/launch"
)

// newChildren returns the agent that runs a pool's command as children of this worker, where pods are
// containers and so cannot.
func newChildren() *agent.Agent {
	return &agent.Agent{Environ: []string{"PATH=" + os.Getenv("PATH"), "HOME=" + os.TempDir(), "TMPDIR=" + os.TempDir()}}
}

func (r *runner) callChild(ctx context.Context, a *store.Attempt) (*agentpb.CallResponse, error) {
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
	// If the wait for room fails, ctx has ended, and so does the call.
	return r.children.Call(agent.WithOutputReserver(ctx, func(size int64) { _ = membudget.ReserveGrowingOutput(ctx, size) }), req)
}

func notStarted(err error) *agentpb.CallResponse {
	return &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_NOT_STARTED, StartError: status.Convert(err).Message()}
}

// childServer is a pool's command, if that is a server. One stands for all the pool's virtual pods.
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
			err = fmt.Errorf("the function's server did not answer within %s; have it listen at the address that it is given", r.Launcher.StartTimeout)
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
