package inflight

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// echo answers with its input, after its delay. Its watch never runs out of news.
type echo struct {
	fnfleetv1.UnimplementedJobsServer
}

func (echo) Run(ctx context.Context, req *fnfleetv1.RunRequest) (*fnfleetv1.RunResponse, error) {
	select {
	case <-time.After(req.GetSpec().GetDelay().AsDuration()):
	case <-ctx.Done():
	}
	return &fnfleetv1.RunResponse{Output: req.GetSpec().GetInput()}, nil
}

func (echo) Watch(_ *fnfleetv1.WatchRequest, stream grpc.ServerStreamingServer[fnfleetv1.WatchResponse]) (err error) {
	for err == nil {
		err = stream.Send(&fnfleetv1.WatchResponse{Job: &fnfleetv1.Job{Log: make([]byte, 4096)}})
	}
	return err
}

type served struct {
	fnfleetv1.JobsClient
	t        *testing.T
	server   *Server
	listener *Listener
}

func serveGRPC(t *testing.T, lim *Limiter) served {
	t.Helper()
	s := served{t: t, listener: lim.listenLocally()}
	s.server = lim.NewServer(4*mib, func(int64) error { return status.Error(codes.OutOfRange, "too large") }, grpc.WaitForHandlers(true))
	fnfleetv1.RegisterJobsServer(s.server, echo{})
	healthpb.RegisterHealthServer(s.server.Separate(), health.NewServer())
	go func() { _ = s.server.Serve(s.listener) }()
	t.Cleanup(s.server.Stop)
	s.JobsClient = fnfleetv1.NewJobsClient(s.dial())
	return s
}

func (s served) dial() *grpc.ClientConn {
	conn := testkit.Must(grpc.NewClient(s.listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(Small)))
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func runOf(size int) *fnfleetv1.RunRequest {
	return &fnfleetv1.RunRequest{Spec: &fnfleetv1.JobSpec{Input: []byte(strings.Repeat(rand.Text(), size/26+1))[:size]}}
}

func (s served) echoes(req *fnfleetv1.RunRequest, options ...grpc.CallOption) error {
	resp, err := s.Run(s.t.Context(), req, options...)
	if err == nil && !bytes.Equal(resp.GetOutput(), req.GetSpec().GetInput()) {
		s.t.Errorf("the output of %d bytes is not the input", len(resp.GetOutput()))
	}
	return err
}

// unread makes a call, and does not read its response.
func (s served) unread(ctx context.Context, conn *grpc.ClientConn, size int, options ...grpc.CallOption) grpc.ClientStream {
	stream := testkit.Must(conn.NewStream(ctx, &grpc.StreamDesc{}, fnfleetv1.Jobs_Run_FullMethodName, options...))
	testkit.Check(s.t, stream.SendMsg(runOf(size)))
	testkit.Must(stream.Header())
	return stream
}

// stall begins a call with these bytes, sends no more, and gives its status when that comes.
func (s served) stall(method string, start []byte) <-chan error {
	transport := &http.Transport{Protocols: &http.Protocols{}}
	transport.Protocols.SetUnencryptedHTTP2(true)
	s.t.Cleanup(transport.CloseIdleConnections)
	body, sender := io.Pipe()
	s.t.Cleanup(func() { _ = sender.Close() })
	req := testkit.Must(http.NewRequestWithContext(s.t.Context(), http.MethodPost, "http://"+s.listener.Addr().String()+method, body))
	req.Header.Set("Content-Type", "application/grpc")
	ended := make(chan error, 1)
	go func() { _, _ = sender.Write(start) }()
	go func() {
		resp, err := transport.RoundTrip(req)
		if err == nil {
			code, _ := strconv.Atoi(resp.Header.Get("Grpc-Status"))
			err = status.Error(codes.Code(code), resp.Header.Get("Grpc-Message"))
			_, _ = sender.Close(), resp.Body.Close()
		}
		ended <- err
	}()
	return ended
}

func headerOf(size uint32) []byte { return binary.BigEndian.AppendUint32([]byte{0}, size) }

func TestMessagesPassWhole(t *testing.T) {
	lim := newLimiter(t, never)
	s := serveGRPC(t, lim)
	for _, compressor := range []string{"", gzip.Name} {
		// With its tag and length, a response of step-4 bytes is one step.
		for _, size := range []int{0, 1, 2000, Small, step - 4, step - 3, 3 * mib} {
			testkit.Check(t, s.echoes(runOf(size), grpc.UseCompressor(compressor)))
			lim.await(t, 0, 0)
		}
		refused(t, s.echoes(runOf(4*mib), grpc.UseCompressor(compressor)), codes.OutOfRange, "too large")
	}
	_, err := s.BatchSubmit(t.Context(), &fnfleetv1.BatchSubmitRequest{Specs: []*fnfleetv1.JobSpec{
		{Http: &fnfleetv1.HTTPRequest{Headers: slices.Repeat([]*fnfleetv1.HTTPHeader{{}}, maxParts)}},
	}})
	refused(t, err, codes.InvalidArgument, "send fewer")
	refused(t, testkit.Receive(t, "a status", s.stall(fnfleetv1.Jobs_Run_FullMethodName, append(headerOf(1), 0xff))), codes.Internal, "cannot read")
	lim.await(t, 0, 0)
}

func TestGRPCRefusals(t *testing.T) {
	lim := newLimiter(t, never, func(cfg *Config) { cfg.MaxCalls = 3 })
	s := serveGRPC(t, lim)
	s.stall(fnfleetv1.Jobs_Run_FullMethodName, headerOf(3*mib))
	lim.await(t, 1, 3*mib)
	refused(t, s.echoes(runOf(2*mib)), codes.ResourceExhausted, "--max-inflight-bytes")
	testkit.Check(t, s.echoes(runOf(medium/2)))
	lim.await(t, 1, 3*mib)

	testkit.Must(s.Watch(t.Context(), &fnfleetv1.WatchRequest{}))
	lim.await(t, 2, 3*mib)
	_, err := testkit.Must(s.Watch(t.Context(), &fnfleetv1.WatchRequest{})).Recv()
	refused(t, err, codes.ResourceExhausted, "--max-watches")

	s.stall(fnfleetv1.Jobs_Run_FullMethodName, nil)
	lim.await(t, 3, 3*mib)
	refused(t, s.echoes(runOf(1)), codes.ResourceExhausted, "--max-calls")

	checks := healthpb.NewHealthClient(s.dial())
	for range 3 {
		testkit.Must(testkit.Must(checks.Watch(t.Context(), &healthpb.HealthCheckRequest{})).Recv())
	}
	_, err = checks.Check(t.Context(), &healthpb.HealthCheckRequest{})
	refused(t, err, codes.ResourceExhausted, "--max-calls")
}

func TestAnUnreadResponseStaysReserved(t *testing.T) {
	lim := newLimiter(t, never)
	s := serveGRPC(t, lim)
	for _, end := range []func(grpc.ClientStream, *grpc.ClientConn, context.CancelFunc){
		func(stream grpc.ClientStream, _ *grpc.ClientConn, _ context.CancelFunc) {
			testkit.Check(t, stream.RecvMsg(&fnfleetv1.RunResponse{}))
		},
		func(_ grpc.ClientStream, conn *grpc.ClientConn, _ context.CancelFunc) { _ = conn.Close() },
		func(_ grpc.ClientStream, _ *grpc.ClientConn, cancel context.CancelFunc) { cancel() },
	} {
		conn := s.dial()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		stream := s.unread(ctx, conn, 2*mib)
		testkit.Check(t, conn.Invoke(ctx, fnfleetv1.Jobs_Run_FullMethodName, runOf(1), &fnfleetv1.RunResponse{}))
		lim.await(t, 1, 2*mib)
		end(stream, conn, cancel)
		lim.await(t, 0, 0)
	}
}

func TestGRPCCallersThatStall(t *testing.T) {
	lim := newLimiter(t, brief, func(cfg *Config) { cfg.MaxBytes, cfg.MaxWatches = 100*mib, 2 })
	s := serveGRPC(t, lim)
	silent := connect(t, s.listener.Addr().String())
	senders := []<-chan error{
		s.stall(fnfleetv1.Jobs_Run_FullMethodName, nil),
		s.stall(fnfleetv1.Jobs_Run_FullMethodName, append(headerOf(3*mib), "some"...)),
		s.stall(fnfleetv1.Jobs_Watch_FullMethodName, nil),
		s.stall(healthpb.Health_Check_FullMethodName, headerOf(10)),
	}
	readers := []grpc.ClientStream{s.unread(t.Context(), s.dial(), 2*mib), s.unread(t.Context(), s.dial(), 2*Small, grpc.UseCompressor(gzip.Name))}
	watch := testkit.Must(s.Watch(t.Context(), &fnfleetv1.WatchRequest{}))

	// A call may take longer than a transfer, and the end of a watch spares its connection.
	slow := runOf(2 * mib)
	slow.Spec.Delay = durationpb.New(3 * brief)
	testkit.Check(t, s.echoes(slow))
	lim.await(t, 0, 0)

	for _, ended := range senders {
		refused(t, testkit.Receive(t, "a status", ended), codes.DeadlineExceeded, "--stall-timeout")
	}
	for _, stream := range readers {
		if err := stream.RecvMsg(&fnfleetv1.RunResponse{}); err == nil {
			t.Error("a response was kept for a caller that stalled")
		}
	}
	var err error
	for err == nil {
		_, err = watch.Recv()
	}
	refused(t, err, codes.DeadlineExceeded, "--stall-timeout")
	testkit.Must(io.ReadAll(silent))
}

func TestStopWaitsForNoHandshake(t *testing.T) {
	s := serveGRPC(t, newLimiter(t, never))
	testkit.Check(t, s.echoes(runOf(1)))
	silent := connect(t, s.listener.Addr().String())
	testkit.Must(silent.Read(make([]byte, 1))) // the server's settings

	s.listener.DropHandshakes()
	testkit.Must(io.ReadAll(silent))
	if open := s.listener.open.Load(); open != 1 {
		t.Errorf("%d connections are open, want the one that made a call", open)
	}
}

func TestGRPCsStreamIsATransport(t *testing.T) {
	lim := newLimiter(t, never)
	if err := serveGRPC(t, lim).echoes(runOf(1)); err != nil {
		t.Errorf("gRPC's private stream may have changed, and transport must follow it: %v", err)
	}
	_, _, err := lim.enterGRPC(t.Context())
	refused(t, err, codes.Internal, "has no stream")
	lim.await(t, 0, 0)
}
