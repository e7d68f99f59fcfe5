package agent

import (
	"bytes"
	"io"
	"strconv"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// slowStore takes its time over the first write.
type slowStore struct {
	io.Reader
	output bytes.Buffer
	stall  func()
}

func (s *slowStore) Write(p []byte) (int, error) {
	s.stall()
	return s.output.Write(p)
}

// The first function has ended while the store stalls, with the rest of its output in the pipe. The second waits, past its timeout.
func TestASlowStoreCostsNeitherOutputNorTime(t *testing.T) {
	t.Parallel()
	for _, size := range []string{"4000", "400000"} {
		t.Run(size, func(t *testing.T) {
			t.Parallel()
			a, want := &Agent{}, testkit.Must(strconv.Atoi(size))
			defer a.Close()
			testkit.Must(a.Load(t.Context(), &agentpb.LoadRequest{Command: []string{"head", "-c", size, "/dev/zero"}}))
			store := &slowStore{stall: sync.OnceFunc(func() { time.Sleep(2 * escapeGrace) })}
			resp := testkit.Must(a.Call(WithStreams(t.Context(), store), &agentpb.CallRequest{
				Timeout: durationpb.New(3 * escapeGrace / 2), Slots: 1, StreamOver: 10, MaxStreamed: 1 << 20,
			}))
			if resp.GetEnding() != agentpb.Ending_ENDING_EXITED || resp.GetStreamedOutput() != int64(want) || store.output.Len() != want {
				t.Errorf("got %v, and %d bytes", resp, store.output.Len())
			}
		})
	}
}
