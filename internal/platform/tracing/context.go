package tracing

import (
	"context"
	"os"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/metadata"
)

// The headers of W3C trace context.
const (
	ParentHeader = "traceparent"
	StateHeader  = "tracestate"
)

// Headers returns the trace of ctx. Both are empty if there is none.
func Headers(ctx context.Context) (parent, state string) {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return "", ""
	}
	headers := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, headers)
	return headers[ParentHeader], headers[StateHeader]
}

// Continue returns a context in the trace that the headers name. It is ctx if they are malformed.
func Continue(ctx context.Context, parent, state string) context.Context {
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{ParentHeader: parent, StateHeader: state})
}

// Pack returns the trace of ctx as text to store, which is empty if there is none.
func Pack(ctx context.Context) string {
	parent, state := Headers(ctx)
	return strings.TrimSpace(parent + " " + state)
}

// Unpack returns a context that continues a packed trace.
func Unpack(ctx context.Context, packed string) context.Context {
	parent, state, _ := strings.Cut(packed, " ")
	return Continue(ctx, parent, state)
}

// IDOf returns the id of a packed trace.
func IDOf(packed string) string {
	_, rest, _ := strings.Cut(packed, "-")
	id, _, _ := strings.Cut(rest, "-")
	return id
}

// Outgoing has the gRPC calls that are made with ctx carry its trace.
func Outgoing(ctx context.Context) context.Context {
	switch parent, state := Headers(ctx); {
	case parent == "":
		return ctx
	case state == "":
		return metadata.AppendToOutgoingContext(ctx, ParentHeader, parent)
	default:
		return metadata.AppendToOutgoingContext(ctx, ParentHeader, parent, StateHeader, state)
	}
}

// Job returns the attributes by which a span names its job.
func Job(id, function string) []attribute.KeyValue {
	return []attribute.KeyValue{attribute.String("fnfleet.job", id), attribute.String("fnfleet.function", function)}
}

// LogJob returns those by which a line of the log does.
func LogJob(id, function, packed string) []any {
	if packed == "" {
		return []any{"job", id, "function", function}
	}
	return []any{"job", id, "function", function, "trace_id", IDOf(packed)}
}

// FromEnvironment is [Outgoing] for the trace in the variables TRACEPARENT and TRACESTATE.
func FromEnvironment(ctx context.Context) context.Context {
	return Outgoing(Continue(ctx, os.Getenv("TRACEPARENT"), os.Getenv("TRACESTATE")))
}
