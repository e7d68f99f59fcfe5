// Command echoagent is an agent that answers each call with its input and starts no process. With it,
// the benchmark measures the fleet alone.
package main

import (
	"context"
	"os"

	"github.com/fnfleet/fnfleet/internal/agent"
	"github.com/fnfleet/fnfleet/internal/agent/agentpb"
)

type echo struct {
	agentpb.UnimplementedAgentServer
}

func (echo) Load(context.Context, *agentpb.LoadRequest) (*agentpb.LoadResponse, error) {
	return &agentpb.LoadResponse{}, nil
}

func (echo) Call(_ context.Context, req *agentpb.CallRequest) (*agentpb.CallResponse, error) {
	return &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_EXITED, Output: req.GetInput()}, nil
}

func main() { os.Exit(agent.Main(os.Args[1:], echo{})) }
