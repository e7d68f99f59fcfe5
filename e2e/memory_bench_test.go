//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane/fnpb"
	"github.com/fnfleet/fnfleet/internal/protocol/evaluatorpb"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

const (
	crowd, crowdFor = 200, 10 * time.Second
	// largest leaves room for the request around it, where that counts as input.
	largest = 16<<20 - 1<<10
	// podMemory is the limit in the manifests. At runaway a process is killed, to spare the machine.
	podMemory, runaway = 1 << 30, 3 << 30
)

// sharedBytes sends one encoded request for every caller, and drops responses, so that the benchmark itself stays small.
type sharedBytes struct{}

func (sharedBytes) Marshal(v any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(v.([]byte))}, nil
}
func (sharedBytes) Unmarshal(mem.BufferSlice, any) error { return nil }
func (sharedBytes) Name() string                         { return "proto" }

// callFunc makes one call, as the nth caller.
type callFunc func(ctx context.Context, n int) error

func (c *cluster) grpcCall(connections int, method string, req proto.Message) callFunc {
	wire := testkit.Must(proto.Marshal(req))
	var conns []*grpc.ClientConn
	for range connections {
		conns = append(conns, c.connect())
	}
	return func(ctx context.Context, n int) error {
		ctx = metadata.AppendToOutgoingContext(ctx, "fnfleet-function", "composed")
		return conns[n%connections].Invoke(ctx, method, wire, nil, grpc.ForceCodecV2(sharedBytes{}), grpc.MaxCallRecvMsgSize(2*largest))
	}
}

func (c *cluster) httpCall(method, path string, body []byte) callFunc {
	return func(ctx context.Context, _ int) error {
		resp, err := http.DefaultClient.Do(testkit.Must(http.NewRequestWithContext(ctx, method, c.dispatchers[0].http+path, bytes.NewReader(body))))
		if err != nil {
			return err
		}
		defer func() { _ = resp.Body.Close() }()
		switch _, err = io.Copy(io.Discard, resp.Body); resp.StatusCode {
		case http.StatusOK:
			return err
		case http.StatusTooManyRequests:
			return status.Error(codes.ResourceExhausted, resp.Status)
		}
		return errors.New(resp.Status)
	}
}

// BenchmarkMemory reports the peaks of a dispatcher and of a worker. "make bench BENCH=Memory/worker" picks the second.
func BenchmarkMemory(b *testing.B) {
	benchDispatcherMemory(b)
	benchWorkerMemory(b)
}

// benchDispatcherMemory has many callers send or fetch the largest payload over each protocol.
func benchDispatcherMemory(b *testing.B) {
	b.Helper()
	payload := bytes.Repeat([]byte("x"), largest)
	run := &fnfleetv1.RunRequest{Spec: client.Spec("echo", payload)}
	stored := func(c *cluster) string { return c.ends(c.submit("echo", string(payload)), succeeded, "").Job.GetId() }
	for _, way := range []struct {
		name string
		open func(*cluster) callFunc
	}{
		{"grpc-shared", func(c *cluster) callFunc { return c.grpcCall(1, fnfleetv1.Jobs_Run_FullMethodName, run) }},
		{"grpc-apart", func(c *cluster) callFunc { return c.grpcCall(crowd, fnfleetv1.Jobs_Run_FullMethodName, run) }},
		{"http", func(c *cluster) callFunc { return c.httpCall(http.MethodPost, "/v1/run?function=echo", payload) }},
		{"fn", func(c *cluster) callFunc {
			c.defineMirror("mirror", "pods: {max: 1, concurrency: 2}")
			return c.httpCall(http.MethodPost, "/fn/mirror", payload)
		}},
		{"porch", func(c *cluster) callFunc {
			return c.grpcCall(1, evaluatorpb.FunctionEvaluator_EvaluateFunction_FullMethodName, &evaluatorpb.EvaluateFunctionRequest{Image: "echo", ResourceList: payload})
		}},
		{"crossplane", func(c *cluster) callFunc {
			c.compose("composed", "", "pods: {max: 1, concurrency: 2}") // its server refuses so much, once the job has run
			return c.grpcCall(1, fnpb.FunctionRunnerService_RunFunction_FullMethodName, request(input{"x": string(payload)}))
		}},
		{"grpc-fetch", func(c *cluster) callFunc {
			return c.grpcCall(crowd, fnfleetv1.Jobs_Get_FullMethodName, &fnfleetv1.GetRequest{Id: stored(c), IncludeOutput: true})
		}},
		{"http-fetch", func(c *cluster) callFunc { return c.httpCall(http.MethodGet, "/v1/jobs/"+stored(c)+"/output", nil) }},
	} {
		row(b, way.name, func(b *testing.B) {
			b.Helper()
			c := benchFleet(b)
			c.define("echo", "cat", "pods: {max: 1}")
			c.define("small", "cat")
			c.call("small", "")
			c.callFromMany(way.name, way.open(c))
		})
	}
}

// callFromMany has each caller call again and again, while one more makes small calls.
func (c *cluster) callFromMany(name string, call callFunc) {
	ctx, cancel := context.WithCancel(c.ctx)
	var (
		callers         sync.WaitGroup
		served, refused atomic.Int64
		small           latencies
		peak            float64
	)
	for n := range crowd {
		callers.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
				switch err := call(ctx, n); {
				case err == nil:
					served.Add(1)
				case status.Code(err) == codes.ResourceExhausted:
					refused.Add(1)
				case ctx.Err() == nil:
					c.t.Errorf("a large call: %v", err)
					return
				}
			}
		})
	}
	callers.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			began := time.Now()
			if _, err := c.fleet.Run(ctx, "small", nil); err == nil {
				small.add(time.Since(began))
			} else if ctx.Err() == nil {
				c.t.Errorf("a small call: %v", err)
			}
		}
	})
	for end := time.Now().Add(crowdFor); time.Now().Before(end) && peak < runaway; time.Sleep(20 * time.Millisecond) {
		peak = memoryOf(c.dispatchers[0].Process.Process.Pid, "VmHWM")
	}
	cancel()
	c.dispatchers[0].Stop(syscall.SIGKILL)
	callers.Wait()
	fmt.Printf("%s: %d served, %d refused; small calls %s\n", name, served.Load(), refused.Load(), &small)
	target{name: "The dispatcher's peak RSS, " + name, figure: once(peak / (1 << 20)), limit: podMemory >> 20, unit: " MiB"}.record()
}
