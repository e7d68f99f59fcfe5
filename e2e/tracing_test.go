//go:build e2e

package e2e

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// callerID is the span of a caller.
const callerID = "00000000000000aa"

// collector takes spans over OTLP. Each of its traces has an id that a test has chosen.
type collector struct {
	*cluster
	// spans is by trace, parent and name.
	spans *sync.Map
}

func (k collector) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	var export collectorpb.ExportTraceServiceRequest
	body, _ := io.ReadAll(r.Body) // a role may be killed as it sends
	_ = proto.Unmarshal(body, &export)
	for _, resource := range export.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				k.spans.Store(fmt.Sprintf("%x %x %s", span.GetTraceId(), span.GetParentSpanId(), span.GetName()), span)
			}
		}
	}
}

func traceparent(trace, span string) string { return "00-" + trace + "-" + span + "-01" }

// follow waits for each span in turn, as a child of the one before, and returns the last.
func (k collector) follow(trace, parent string, names ...string) (span *tracepb.Span) {
	k.t.Helper()
	for _, name := range names {
		testkit.Eventually(k.t, "the span "+name+" arrives", func() bool {
			found, ok := k.spans.Load(trace + " " + parent + " " + name)
			span, _ = found.(*tracepb.Span)
			return ok
		})
		parent = hex.EncodeToString(span.GetSpanId())
	}
	return span
}

// attemptOf returns the trace context that a call's attempt hands to its pod.
func (k collector) attemptOf(trace, call string) string {
	k.t.Helper()
	return traceparent(trace, hex.EncodeToString(k.follow(trace, callerID, call, "attempt").GetSpanId()))
}

func TestOneTraceReachesFromTheCallerIntoThePod(t *testing.T) {
	c, spans := newCluster(t), &sync.Map{}
	server := httptest.NewServer(collector{spans: spans})
	t.Cleanup(server.Close)
	c.startSized(1, 1, 0, "OTEL_EXPORTER_OTLP_ENDPOINT="+server.URL, "OTEL_BSP_SCHEDULE_DELAY=20")
	c.define("env", `printf '%s %s' "$TRACEPARENT" "$TRACESTATE"`)

	for i, part := range []struct {
		name string
		run  func(k collector, trace string)
	}{
		{"a process, called over HTTP", tracesProcess},
		{"a process that was started ahead, called as Porch does", tracesWaitingProcess},
		{"an HTTP server", tracesHTTPServer},
		{"a gRPC server", tracesGRPCServer},
		{"the command line", tracesCommand},
		{"a caller with no trace", beginsTrace},
	} {
		c.part(part.name, func(c *cluster) { part.run(collector{c, spans}, fmt.Sprintf("%032x", i+1)) })
	}
}

func tracesProcess(k collector, trace string) {
	const call = "POST /v1/run"
	got := k.request(k.dispatchers[0], call+"?function=env", "", "Traceparent", traceparent(trace, callerID), "Tracestate", "a=b")
	k.equal("the function's variables", got.body, k.attemptOf(trace, call)+" a=b")
	k.mentions(k.follow(trace, callerID, call).String(), got.header.Get("Fnfleet-Job-Id"))

	start, queue := k.follow(trace, callerID, call, "queue", "pod start"), k.follow(trace, callerID, call, "queue")
	function, attempt := k.follow(trace, callerID, call, "attempt", "function"), k.follow(trace, callerID, call, "attempt")
	if times := []uint64{
		queue.GetStartTimeUnixNano(), start.GetStartTimeUnixNano(), start.GetEndTimeUnixNano(), queue.GetEndTimeUnixNano(),
		attempt.GetStartTimeUnixNano(), function.GetStartTimeUnixNano(), function.GetEndTimeUnixNano(), attempt.GetEndTimeUnixNano(),
	}; !slices.IsSorted(times) || times[1] == times[2] || times[5] == times[6] {
		k.t.Errorf("the spans are out of order, or empty: %v", times)
	}
}

func tracesWaitingProcess(k collector, trace string) {
	k.define("ahead", "echo >>$DIR/waiting; cat", "protocol: krm", "pods: {concurrency: 1}")
	k.call("ahead", resourceList)
	testkit.Lines(k.t, k.path("waiting"), 2)
	_, err := testkit.Evaluate(metadata.AppendToOutgoingContext(k.ctx, "traceparent", traceparent(trace, callerID)), k.connect(), resourceList, "ahead")
	testkit.Check(k.t, err)
	k.follow(trace, callerID, "evaluator.FunctionEvaluator/EvaluateFunction", "attempt", "function")
}

func tracesHTTPServer(k collector, trace string) {
	k.define("server", `exec node -e 'require("http").createServer((q, a) => a.end(q.headers.traceparent)).listen(process.env.PORT, "127.0.0.1")'`, "protocol: http")
	got := k.request(k.dispatchers[0], "GET /fn/server/private/path", "", "Traceparent", traceparent(trace, callerID))
	k.equal("the server's header", got.body, k.attemptOf(trace, "/fn/{name}"))
}

func tracesGRPCServer(k collector, trace string) {
	seen := make(chan string, 10)
	server, listener := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		for _, parent := range metadata.ValueFromIncomingContext(stream.Context(), "traceparent") {
			seen <- parent
		}
		return status.Error(codes.NotFound, "nothing")
	})), testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	k.apply(header("remote") + "  endpoint: " + listener.Addr().String())
	testkit.Must(k.fleet.Submit(metadata.AppendToOutgoingContext(k.ctx, "traceparent", traceparent(trace, callerID)), "remote", []byte(resourceList)))
	k.equal("the server's metadata", testkit.Receive(k.t, "a call", seen), k.attemptOf(trace, "fnfleet.v1.Jobs/Submit"))
}

func tracesCommand(k collector, trace string) {
	cmd := k.command("", "run", "env")
	cmd.Env = append(cmd.Env, "TRACEPARENT="+traceparent(trace, callerID))
	k.equal("the function's variables", string(testkit.Must(cmd.Output())), k.attemptOf(trace, "fnfleet.v1.Jobs/RunStream")+" ")
}

func beginsTrace(k collector, _ string) {
	trace, _ := k.expect("POST /v1/jobs?function=env", "", http.StatusAccepted).field("traceId").(string)
	k.follow(trace, "", "POST /v1/jobs", "attempt", "function")
}

func TestLogsNameTheJobAndItsTrace(t *testing.T) {
	c := newCluster(t).startSized(1, 0, 0, "FNFLEET_LOG_LEVEL=debug")
	worker := launch(t, append(c.env, "OTEL_EXPORTER_OTLP_ENDPOINT="+c.deadAddress()), "worker", "--log-format", "json")
	c.define("broken", "cat >&2; exit 1")
	trace := strings.Repeat("ab", 16)
	id := c.request(c.dispatchers[0], "POST /v1/jobs?function=broken", "private", "Traceparent", traceparent(trace, callerID)).field("id").(string)
	testkit.Eventually(t, "the end is logged", func() bool { return strings.Contains(worker.log(), "job failed") })
	c.mentions(c.dispatchers[0].log(), `msg="job accepted" job=`+id+" function=broken trace_id="+trace)

	worker.Stop(syscall.SIGTERM)
	c.mentions(worker.log(), `"waited":"`, "begin OTEL_EXPORTER_OTLP_ENDPOINT with http://")
	var about []string
	for line := range strings.Lines(worker.log()) {
		var entry map[string]any
		if testkit.Check(t, json.Unmarshal([]byte(line), &entry)); entry["job"] == id && entry["trace_id"] == trace {
			about = append(about, fmt.Sprint(entry["msg"], " ", entry["reason"]))
		}
	}
	if c.equal("the job's lines", strings.Join(about, ", "), "attempt began <nil>, job failed FunctionFailed"); strings.Contains(worker.log(), "private") {
		t.Error("the log quotes an input")
	}
}
