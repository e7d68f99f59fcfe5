package membudget

import (
	"bytes"
	"context"
	"errors"
	"net"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// The budgets are the process's, so these tests do not run in parallel.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fill takes all of a budget until the test ends, or release is called.
func fill(t *testing.T, l *Budget) (release func()) {
	t.Helper()
	release = testkit.Must(l.Reserve(t.Context(), l.size))
	t.Cleanup(release)
	return release
}

func isFree(l *Budget) bool {
	free := l.free.TryAcquire(l.size)
	if free {
		l.free.Release(l.size)
	}
	return free
}

// isAwaited reports whether something waits for a budget: then even a request for nothing has to queue.
func isAwaited(l *Budget) bool { return !l.free.TryAcquire(0) }

func open(t *testing.T) (context.Context, *Account) {
	t.Helper()
	ctx, a := Open(t.Context())
	t.Cleanup(a.Close)
	return ctx, a
}

func TestSmallerBodiesDoNotWaitForLargerOnes(t *testing.T) {
	fill(t, inputs.large)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, a := open(t)
	if err := a.ReserveInput(ended, medium+1); !errors.Is(err, context.Canceled) {
		t.Errorf("a large input got %v, want it to wait", err)
	}
	testkit.Check(t, a.ReserveLocalInput(ended, 1<<40)) // larger than its budget, it is admitted alone
	testkit.Check(t, a.ReserveInput(ended, medium))
	a.Close()
	fill(t, inputs.medium)
	testkit.Check(t, a.ReserveInput(ended, Small))
}

func TestTheTimeoutDoesNotRunDuringAWait(t *testing.T) {
	const timeout = 200 * time.Millisecond
	time.AfterFunc(2*timeout, fill(t, outputs.large))
	ctx, a := open(t)
	ctx, cancel := WithTimeout(ctx, timeout)
	defer cancel()
	testkit.Check(t, ReserveOutput(ctx, 2*medium))
	if !a.OutputWaited() {
		t.Error("the output did not wait")
	}
	<-ctx.Done() // it runs again afterwards
}

// pod answers with its input, repeated as often as the request has slots, once unblock is closed.
type pod struct {
	agentpb.UnimplementedAgentServer
	unblock chan struct{}
}

func (p pod) Call(ctx context.Context, req *agentpb.CallRequest) (*agentpb.CallResponse, error) {
	if <-p.unblock; req.GetSlots() == 0 {
		return nil, status.Error(codes.Aborted, "no slot")
	}
	if req.GetWholeLog() {
		_ = grpc.SetSendCompressor(ctx, gzip.Name)
	}
	return &agentpb.CallResponse{Output: bytes.Repeat(req.GetInput(), int(req.GetSlots())), Log: []byte("log"), Headers: [][]byte{{1}, {2}}, ExitCode: 3}, nil
}

// countingConn counts the bytes that a client has taken off the wire.
type countingConn struct {
	net.Conn
	read *atomic.Int64
}

func (c countingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.read.Add(int64(n))
	return n, err
}

func servePod(t *testing.T) (conn grpc.ClientConnInterface, unblock func(), read *atomic.Int64) {
	t.Helper()
	p, read := pod{unblock: make(chan struct{})}, new(atomic.Int64)
	listener, server := testkit.Must(net.Listen("tcp", "127.0.0.1:0")), grpc.NewServer(grpc.MaxRecvMsgSize(1<<30))
	agentpb.RegisterAgentServer(server, p)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	client := testkit.Must(grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(Small), grpc.WithStaticConnWindowSize(4<<20), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(1<<30)),
		grpc.WithContextDialer(func(_ context.Context, address string) (net.Conn, error) {
			conn, err := net.Dial("tcp", address)
			return countingConn{conn, read}, err
		})))
	t.Cleanup(func() { _ = client.Close() })
	return Conn(client), func() { close(p.unblock) }, read
}

func TestMessagesOfAnySizeArriveWhole(t *testing.T) {
	conn, unblock, _ := servePod(t)
	unblock()
	for _, size := range []int{0, tiny + 1, Small + 1, readStep + 1} {
		for _, compressed := range []bool{false, true} {
			ctx, a := Open(t.Context())
			req := &agentpb.CallRequest{Input: bytes.Repeat([]byte("abc"), size)[:size], Slots: 2, WholeLog: compressed}
			want := &agentpb.CallResponse{Output: bytes.Repeat(req.GetInput(), 2), Log: []byte("log"), Headers: [][]byte{{1}, {2}}, ExitCode: 3}
			if got, err := agentpb.NewAgentClient(conn).Call(ctx, req); !proto.Equal(got, want) {
				t.Errorf("%d bytes: got %d and error %v", size, len(got.GetOutput()), err)
			}
			// A message with no known fields is how Crossplane's pass through.
			var rawRequest, rawResponse emptypb.Empty
			rawRequest.ProtoReflect().SetUnknown(testkit.Must(proto.Marshal(req)))
			testkit.Check(t, conn.Invoke(ctx, agentpb.Agent_Call_FullMethodName, &rawRequest, &rawResponse))
			if got := rawResponse.ProtoReflect().GetUnknown(); !bytes.Equal(got, testkit.Must(proto.Marshal(want))) {
				t.Errorf("%d bytes, raw: got %d", size, len(got))
			}
			a.Close()
		}
	}
	ctx, _ := open(t)
	if _, err := agentpb.NewAgentClient(conn).Call(ctx, &agentpb.CallRequest{}); status.Code(err) != codes.Aborted {
		t.Errorf("a refusal became %v", err)
	}
}

func TestAnInputIsGivenUpWhileItsCallRuns(t *testing.T) {
	conn, unblock, _ := servePod(t)
	ctx, a := open(t)
	input, collected := make([]byte, 2*medium), new(atomic.Bool)
	runtime.AddCleanup(&input[0], func(bool) { collected.Store(true) }, true)
	testkit.Check(t, a.ReserveInput(ctx, int64(len(input))))
	a.OnSent = func() { input = nil }
	ended := make(chan error)
	go func() {
		_, err := agentpb.NewAgentClient(conn).Call(ctx, &agentpb.CallRequest{Input: input, Slots: 1})
		ended <- err
	}()
	testkit.Eventually(t, "the input's reservation and memory are free", func() bool {
		runtime.GC()
		return isFree(inputs.large) && collected.Load()
	})
	unblock()
	testkit.Check(t, <-ended)
}

func TestALargeOutputWaitsInItsPodAndASmallOnePasses(t *testing.T) {
	conn, unblock, read := servePod(t)
	unblock()
	release := fill(t, outputs.large)
	ctx, a := open(t)
	ended := make(chan int)
	go func() {
		resp, _ := agentpb.NewAgentClient(conn).Call(ctx, &agentpb.CallRequest{Input: []byte("x"), Slots: 8 << 20})
		ended <- len(resp.GetOutput())
	}()
	testkit.Eventually(t, "the output waits", func() bool { return isAwaited(outputs.large) })

	other, _ := open(t)
	testkit.Must(agentpb.NewAgentClient(conn).Call(other, &agentpb.CallRequest{Input: []byte("x"), Slots: 1}))
	if n := read.Load(); n > 2*Small {
		t.Errorf("%d bytes were read with no memory for them", n)
	}
	if release(); <-ended != 8<<20 || isFree(outputs.large) {
		t.Error("the output is not whole, or holds no memory")
	}
	if a.Close(); !isFree(outputs.large) {
		t.Error("a closed account holds memory")
	}
}

func TestTheHeapLimitStaysAboveWhatIsInUse(t *testing.T) {
	given := debug.SetMemoryLimit(-1)
	limitWith := func(inUse int) (limit int64) {
		held := make([]byte, inUse)
		runtime.GC()
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan struct{})
		go func() { LimitHeap(ctx); close(ended) }()
		testkit.Eventually(t, "a limit is set", func() bool { limit = debug.SetMemoryLimit(-1); return limit != given })
		cancel()
		<-ended
		runtime.KeepAlive(held)
		return limit
	}
	if usual, raised := limitWith(0), limitWith(heapLimit); usual != heapLimit || raised < heapLimit*5/4 {
		t.Errorf("the limit is %d MiB, and %d with all of that in use", usual>>20, raised>>20)
	}
}

func TestAStreamOfAnotherShapeIsAnErrorAndNoPanic(t *testing.T) {
	type wrapper struct{ grpc.ClientStream }
	for _, stream := range []grpc.ClientStream{nil, wrapper{}, &wrapper{&wrapper{}}} {
		if err := reserveBeforeRead(t.Context(), stream); !errors.Is(err, errStreamChanged) {
			t.Errorf("%#v: got %v", stream, err)
		}
	}
}
