//go:build e2e

package e2e

import (
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestACallersTraceContinuesThroughTheQueue(t *testing.T) {
	const traceID, callerID = "0123456789abcdef0123456789abcdef", "00000000000000aa"
	var children sync.Map // the spans of the trace, by their parent's id
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var export collectorpb.ExportTraceServiceRequest
		body, _ := io.ReadAll(r.Body) // a role may be killed as it sends
		_ = proto.Unmarshal(body, &export)
		for _, resource := range export.GetResourceSpans() {
			for _, scope := range resource.GetScopeSpans() {
				for _, span := range scope.GetSpans() {
					if hex.EncodeToString(span.GetTraceId()) == traceID {
						children.Store(hex.EncodeToString(span.GetParentSpanId()), span)
					}
				}
			}
		}
	}))
	t.Cleanup(collector.Close)
	c := newCluster(t).startSized(1, 1, 0, "OTEL_EXPORTER_OTLP_ENDPOINT="+collector.URL, "OTEL_BSP_SCHEDULE_DELAY=20")

	ctx := metadata.AppendToOutgoingContext(c.ctx, "traceparent", "00-"+traceID+"-"+callerID+"-01")
	_, err := testkit.Evaluate(ctx, c.connect(), resourceList, "set-namespace")
	testkit.Check(t, err)

	parent := callerID
	for _, name := range []string{"evaluator.FunctionEvaluator/EvaluateFunction", "attempt"} {
		var span *tracepb.Span
		testkit.Eventually(t, "the span "+name+" arrives", func() bool {
			found, ok := children.Load(parent)
			span, _ = found.(*tracepb.Span)
			return ok
		})
		c.mentions(span.GetName(), name)
		parent = hex.EncodeToString(span.GetSpanId())
	}
}
