// Package tracing continues a caller's OpenTelemetry trace through the queue, as W3C trace context. It sets up the exporter
// from the standard OTEL_* variables, and begins the servers' spans. The worker makes the spans of a job itself.
package tracing

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/felixge/httpsnoop"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	otelcodes "go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/version"
)

// flushTimeout keeps an unreachable collector from holding up the end of a process.
const flushTimeout = 2 * time.Second

// Open returns the tracer that the environment asks for. Unless that names an exporter or an endpoint, the
// tracer records nothing, and only passes a caller's trace on.
func Open(ctx context.Context, instance string, log *slog.Logger) (tracer trace.Tracer, flush func(), err error) {
	exporter, err := newExporter(ctx, log)
	if exporter == nil || err != nil {
		return noop.Tracer{}, func() {}, err
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("cannot export traces", "error", err) }))
	own := resource.NewSchemaless(
		attribute.String("service.name", "fnfleet"), attribute.String("service.version", version.Get()),
		attribute.String("service.instance.id", instance))
	service, _ := resource.Merge(own, resource.Environment()) // neither has a schema
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(service))
	return provider.Tracer("github.com/fnfleet/fnfleet"), func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		defer cancel()
		_ = provider.Shutdown(ctx) // the error handler has reported what was lost
	}, nil
}

// otlp reads OTEL_EXPORTER_OTLP_TRACES_NAME, or else OTEL_EXPORTER_OTLP_NAME.
func otlp(name string) string {
	return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
}

func newExporter(ctx context.Context, log *slog.Logger) (exporter sdktrace.SpanExporter, err error) {
	switch kind := os.Getenv("OTEL_TRACES_EXPORTER"); {
	case kind == "none", kind == "" && otlp("ENDPOINT") == "", strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true"):
		return nil, nil
	case kind != "" && kind != "otlp":
		log.Warn("traces are not exported; set OTEL_TRACES_EXPORTER to otlp or none", "exporter", kind)
		return nil, nil
	case otlp("PROTOCOL") == "grpc":
		exporter, err = otlptracegrpc.New(ctx)
	case otlp("ENDPOINT") != "" && !strings.Contains(otlp("ENDPOINT"), "://"):
		log.Warn("traces are not exported; begin OTEL_EXPORTER_OTLP_ENDPOINT with http:// or https://", "endpoint", otlp("ENDPOINT"))
		return nil, nil
	default:
		exporter, err = otlptracehttp.New(ctx)
	}
	if err != nil {
		return nil, problem.Errorf(problem.Unknown, "cannot export traces: %w", err).WithFix("correct the OTEL_EXPORTER_OTLP_* variables")
	}
	return exporter, nil
}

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

// LogJob returns the attributes by which a log line names its job.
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

// Interceptor gives each call, other than a health check, a span in its caller's trace.
//
// otelgrpc is not used, because it puts an error's message into the span, and that may quote a function's input. With tracing
// off, it also takes 2.6 µs and 14 allocations a call, where this takes 0.9 µs and 5.
func Interceptor(tracer trace.Tracer) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		if strings.HasPrefix(info.FullMethod, "/grpc.health.") {
			return handler(ctx, req)
		}
		header := func(name string) string { return strings.Join(metadata.ValueFromIncomingContext(ctx, name), ",") }
		ctx, span := tracer.Start(Continue(ctx, header(ParentHeader), header(StateHeader)),
			strings.TrimPrefix(info.FullMethod, "/"), trace.WithSpanKind(trace.SpanKindServer))
		defer span.End()
		resp, err := handler(ctx, req)
		if err != nil {
			span.SetStatus(otelcodes.Error, status.Code(err).String()) // the message may quote a function's input
		}
		return resp, err
	}
}

// UploadInterceptor is [Interceptor] for the streams by which callers submit jobs. Other streams only read, and get no span.
func UploadInterceptor(tracer trace.Tracer) grpc.StreamServerInterceptor {
	unary := Interceptor(tracer)
	return func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		if !info.IsClientStream || strings.HasPrefix(info.FullMethod, "/grpc.") {
			return handler(server, stream)
		}
		_, err := unary(stream.Context(), nil, &grpc.UnaryServerInfo{FullMethod: info.FullMethod}, func(ctx context.Context, _ any) (any, error) {
			return nil, handler(server, tracedStream{stream, ctx})
		})
		return err
	}
}

type tracedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s tracedStream) Context() context.Context { return s.ctx }

// Handler gives each request a span in its caller's trace, named after the route and not the path, which may hold anything.
// Unless beginTrace is set, a request with no trace gets none.
//
// otelhttp is not used, because it always records the path. With tracing off, it also takes 5.0 µs and 22 allocations a
// request, where this takes 0.9 µs and 8.
func Handler(tracer trace.Tracer, route string, beginTrace bool, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := Continue(r.Context(), r.Header.Get(ParentHeader), strings.Join(r.Header.Values(StateHeader), ","))
		if !beginTrace && !trace.SpanContextFromContext(ctx).IsValid() {
			next.ServeHTTP(w, r)
			return
		}
		ctx, span := tracer.Start(ctx, route, trace.WithSpanKind(trace.SpanKindServer))
		defer span.End()
		if r = r.WithContext(ctx); !span.IsRecording() {
			next.ServeHTTP(w, r)
			return
		}
		code := httpsnoop.CaptureMetrics(next, w, r).Code
		span.SetAttributes(attribute.Int("http.response.status_code", code))
		if code >= http.StatusInternalServerError {
			span.SetStatus(otelcodes.Error, http.StatusText(code))
		}
	})
}
