package worker

import (
	"context"
	"os"

	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/internal/agent"
	"github.com/fnfleet/fnfleet/internal/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/pods"
	"github.com/fnfleet/fnfleet/internal/store"
)

// newChildren returns the agent that runs a pool's command as children of this worker, where pods are
// containers and so cannot.
func newChildren() *agent.Agent {
	return &agent.Agent{Environ: []string{"PATH=" + os.Getenv("PATH"), "HOME=" + os.TempDir(), "TMPDIR=" + os.TempDir()}}
}

func (r *runner) callChild(ctx context.Context, a *store.Attempt) (*agentpb.CallResponse, error) {
	if _, err := r.children.Load(ctx, pods.LoadRequest(r.pool, a.Pod.Name)); err != nil {
		return &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_NOT_STARTED, StartError: status.Convert(err).Message()}, nil
	}
	// This one agent stands for all the pool's virtual pods, whose slots the registry counts.
	req := callRequest(a)
	req.Slots = int32(r.Concurrency) //nolint:gosec // its flag is bounded
	return r.children.Call(ctx, req)
}
