package agent_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
)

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
	for name, size := range map[string]int{"at the limit": agent.MaxLog, "one byte over": agent.MaxLog + 1, "far over": numbers.Len()} {
		t.Run(name, func(t *testing.T) {
			written := numbers.String()[:size]
			want := written
			if cut := size - agent.MaxLog; cut > 0 {
				want = fmt.Sprintf("%s\n[%d bytes cut]\n%s", written[:agent.MaxLog/2], cut, written[size-agent.MaxLog/2:])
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
