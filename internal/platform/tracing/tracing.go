// Package tracing continues a caller's OpenTelemetry trace through the queue. It uses W3C trace context,
// and is set up by the standard OTEL_* variables.
package tracing

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/fnfleet/fnfleet/internal/platform/version"
)

// flushTimeout keeps a collector that is away from holding up the end of a process.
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
		attribute.String("service.name", "fnfleet"), attribute.String("service.version", version.Get()), attribute.String("service.instance.id", instance))
	service, _ := resource.Merge(own, resource.Environment()) // neither has a schema
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(service))
	return provider.Tracer("github.com/fnfleet/fnfleet"), func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		defer cancel()
		_ = provider.Shutdown(ctx) // the error handler has reported what was lost
	}, nil
}

// otlp reads a variable of the exporter, whose form for traces comes first.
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
		return nil, fmt.Errorf("cannot export traces: %w; correct the OTEL_EXPORTER_OTLP_* variables", err)
	}
	return exporter, nil
}
