package worker

import (
	"context"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/blob"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// withBlobs returns a runner that has a blob store, and an attempt whose input is there.
func withBlobs(t *testing.T, p *pool.Pool, pod store.Endpoint, input string) (*runner, *store.Attempt) {
	t.Helper()
	blobs := testkit.Must(blob.Open("file://"+t.TempDir(), "default", nil))
	t.Cleanup(blobs.Close)
	r, a := newRunner(t, p), attemptOn(pod)
	r.Store, r.uploads = store.New(testkit.EmbeddedRedis(t), store.Config{Fleet: "default", Blobs: blobs}), make(chan struct{}, 1)
	writer := testkit.Must(blobs.Create(t.Context(), blobs.NewID(blob.NoOwner)))
	defer writer.Close()
	testkit.Must(io.WriteString(writer, input))
	a.InputBlob, a.Streaming, a.MaxAttempts = testkit.Must(writer.Commit()), store.Streaming{Max: blob.MaxSize, Store: blobs.Tag()}, 3
	return r, a
}

func TestAnAgentThatCannotStreamServesOnlySmallJobs(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	server, listener := grpc.NewServer(), testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	agentpb.RegisterAgentServer(server, fakeAgent{call: func(context.Context) (*agentpb.CallResponse, error) {
		calls.Add(1)
		return exited, nil
	}})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	r, a := withBlobs(t, stdio, store.Endpoint{Name: "pod", Address: listener.Addr().String(), Attachable: true}, "large")
	if got := r.callWithBlobs(t.Context(), a); got.Verdict != store.Returned || !got.Evict || !got.WaitsForBlobs || calls.Load() != 0 {
		t.Errorf("a large job got %+v, after %d calls", got, calls.Load())
	}
	a.InputBlob = nil
	if got := r.callWithBlobs(t.Context(), a); got.Verdict != store.Succeeded || got.Evict {
		t.Errorf("a small job got %+v", got)
	}
}

func TestACommandInsideTheWorkerStreams(t *testing.T) {
	t.Parallel()
	input := strings.Repeat("large", blob.Threshold/2)
	r, a := withBlobs(t, &pool.Pool{Spec: pool.Spec{Function: "fn", Protocol: v1alpha1.ProtocolStdio, Command: []string{"cat"}}}, store.Endpoint{Name: "virtual"}, input)
	got := r.callWithBlobs(t.Context(), a)
	if got.Verdict != store.Succeeded || got.OutputBlob == nil {
		t.Fatalf("got %.300v", got)
	}
	output := testkit.Must(r.Store.Blobs().Reader(t.Context(), got.OutputBlob))
	defer func() { _ = output.Close() }()
	if data := testkit.Must(io.ReadAll(output)); string(data) != input {
		t.Errorf("the output has %d bytes, want %d", len(data), len(input))
	}
}
