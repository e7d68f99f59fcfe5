package tracing

import (
	"context"
	"net/http"
	"strings"

	"github.com/felixge/httpsnoop"
	"go.opentelemetry.io/otel/attribute"
	otelcodes "go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// Interceptor gives each call, other than a health check, a span in its caller's trace.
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

// Handler gives each request a span in its caller's trace, named after the route and not the path, which may hold anything.
// Unless begins is set, a request with no trace gets none.
func Handler(tracer trace.Tracer, route string, begins bool, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := Continue(r.Context(), r.Header.Get(ParentHeader), strings.Join(r.Header.Values(StateHeader), ","))
		if !begins && !trace.SpanContextFromContext(ctx).IsValid() {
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
