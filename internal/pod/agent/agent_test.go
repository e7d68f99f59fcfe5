package agent_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/protocol/joblog"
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

func TestBytesPassIntact(t *testing.T) {
	large := make([]byte, 8<<20)
	_, _ = rand.Read(large)
	for name, input := range map[string][]byte{
		"nothing": nil,
		"binary":  []byte("\x00\xff\xfe\r\n\x1a\x04 no line end"),
		"8 MB":    large,
	} {
		t.Run(name, func(t *testing.T) {
			if got := running(t, "cat").call(request(string(input))).GetOutput(); !bytes.Equal(got, input) {
				t.Errorf("got %d bytes that differ from the %d sent", len(got), len(input))
			}
		})
	}
}

func TestOutcome(t *testing.T) {
	const exited = agentpb.Ending_ENDING_EXITED
	for name, tc := range map[string]struct {
		script, input string
		want          *agentpb.CallResponse
	}{
		"output and log stay apart": {
			script: "echo out; echo err >&2",
			want:   &agentpb.CallResponse{Ending: exited, Output: []byte("out\n"), Log: []byte("err\n")},
		},
		"a failure keeps its code and output": {
			script: "echo partial; exit 7",
			want:   &agentpb.CallResponse{Ending: exited, ExitCode: 7, Output: []byte("partial\n")},
		},
		"a signal is named": {
			script: "kill -TERM $$",
			want:   &agentpb.CallResponse{Ending: exited, ExitCode: 143, Signal: "SIGTERM"},
		},
		"a program need not read its input": {
			script: "echo done",
			input:  strings.Repeat("x", 4<<20),
			want:   &agentpb.CallResponse{Ending: exited, Output: []byte("done\n")},
		},
		"a program that closes its output is still awaited": {
			script: "exec >&- 2>&-; cat >/dev/null; exit 3",
			input:  strings.Repeat("x", 4<<20),
			want:   &agentpb.CallResponse{Ending: exited, ExitCode: 3},
		},
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(tc.want, running(t, tc.script).call(request(tc.input)), protocmp.Transform()); diff != "" {
				t.Errorf("response (-want +got):\n%s", diff)
			}
		})
	}
}

func TestLogKeepsItsHeadAndTail(t *testing.T) {
	var numbers strings.Builder
	for i := range 200_000 {
		fmt.Fprintln(&numbers, i)
	}
	for name, size := range map[string]int{"at the limit": joblog.Max, "one byte over": joblog.Max + 1, "far over": numbers.Len()} {
		t.Run(name, func(t *testing.T) {
			written := numbers.String()[:size]
			want := written
			if cut := size - joblog.Max; cut > 0 {
				want = fmt.Sprintf("%s\n[%d bytes cut]\n%s", written[:joblog.Max/2], cut, written[size-joblog.Max/2:])
			}
			if diff := cmp.Diff(want, string(running(t, "cat >&2").call(request(written)).GetLog())); diff != "" {
				t.Errorf("log (-want +got):\n%s", diff)
			}
		})
	}
}

func TestOutputLimit(t *testing.T) {
	for name, tc := range map[string]struct {
		input, output string
		ending        agentpb.Ending
	}{
		"at the limit":  {"1234", "1234", agentpb.Ending_ENDING_EXITED},
		"one byte over": {"12345", "", agentpb.Ending_ENDING_OUTPUT_TOO_LARGE},
	} {
		t.Run(name, func(t *testing.T) {
			req := request(tc.input)
			req.MaxOutput = 4
			if got := running(t, "cat").call(req); got.GetEnding() != tc.ending || string(got.GetOutput()) != tc.output {
				t.Errorf("got %v, want %s with output %q", got, tc.ending, tc.output)
			}
		})
	}
}
