package agent_test

import (
	"context"
	"os"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestSlots(t *testing.T) {
	p := running(t, `echo $$ >>pids; [ "$(cat)" != hold ] || sleep 600`)
	ctx, release := context.WithCancel(t.Context())
	defer release()
	p.begin(ctx, request("hold"))
	p.pids(1)

	_, err := p.Call(t.Context(), request(""))
	wantCode(t, err, codes.Aborted)
	if pids := p.pids(1); len(pids) != 1 {
		t.Errorf("processes %v ran, want none for the refused call", pids)
	}

	raised := request("")
	raised.Slots = 2
	_, err = p.Call(t.Context(), raised)
	wantCode(t, err, codes.OK)

	release()
	testkit.Eventually(t, "the cancelled call's slot is free", func() bool {
		_, err := p.Call(t.Context(), request(""))
		return status.Code(err) == codes.OK
	})
}

func TestOnlyThePodsTokenIsAccepted(t *testing.T) {
	p := running(t, "echo $$ >>pids")
	for name, client := range map[string]agentpb.AgentClient{
		"no credential":  connect(t, p.address, insecure.NewCredentials()),
		"an empty token": dial(t, p.address, ""),
		"another token":  dial(t, p.address, "another"),
		"a prefix of it": dial(t, p.address, token[:len(token)-1]),
	} {
		t.Run(name, func(t *testing.T) {
			_, err := client.Load(t.Context(), p.function("cat"))
			wantCode(t, err, codes.Unauthenticated)
			_, err = client.Call(t.Context(), request(""))
			wantCode(t, err, codes.Unauthenticated)
		})
	}
	if _, err := os.Stat(p.path("pids")); err == nil {
		t.Error("the function ran")
	}
}

func TestAgentServesOneFunctionForLife(t *testing.T) {
	p := newPod(t)
	_, err := p.Call(t.Context(), request(""))
	wantCode(t, err, codes.FailedPrecondition)

	p.load(p.function("echo", "first"))
	p.load(p.function("echo", "repeated"))
	other := p.function("echo", "other")
	other.Pool = "another"
	_, err = p.Load(t.Context(), other)
	wantCode(t, err, codes.AlreadyExists)
	if got := p.output(); got != "first" {
		t.Errorf("got %q, want the first function's output", got)
	}

	p.agent.Close()
	_, err = p.Load(t.Context(), p.function("echo", "first"))
	wantCode(t, err, codes.Unavailable)
	_, err = p.Call(t.Context(), request(""))
	wantCode(t, err, codes.FailedPrecondition)
}
