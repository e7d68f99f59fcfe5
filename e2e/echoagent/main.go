// Command echoagent is an agent that answers each call with its input and starts no process. With it,
// the benchmark measures the fleet alone. An input such as "sleep 50ms" is answered after that long.
package main

import (
	"bytes"
	"context"
	"os"
	"time"

	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
)

type echo struct {
	agentpb.UnimplementedAgentServer
}

func (echo) Load(context.Context, *agentpb.LoadRequest) (*agentpb.LoadResponse, error) {
	return &agentpb.LoadResponse{}, nil
}

func (echo) Call(ctx context.Context, req *agentpb.CallRequest) (*agentpb.CallResponse, error) {
	if text, slow := bytes.CutPrefix(req.GetInput(), []byte("sleep ")); slow {
		pause, err := time.ParseDuration(string(text))
		if err != nil {
			return nil, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_EXITED, Output: req.GetInput()}, nil
}

func main() { os.Exit(agent.Main(os.Args[1:], echo{})) }
