package main

import (
	"context"
	"net/http"
	"os"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/stdout/stdouttrace"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/bossworker/bossworker/client"
)

var (
	tracer     = otel.Tracer("service")
	propagator = propagation.TraceContext{}
)

// tracing gives each worker a provider of its own. Closing it exports the spans that it
// still holds, so none is lost when a worker is replaced or the pool shuts down.
var tracing = client.DefineLocal("tracing", startTracing, func(ctx context.Context, provider *sdktrace.TracerProvider) error {
	return provider.Shutdown(ctx)
})

// startTracing has this process's spans added to a file. To send them to a collector,
// use an OTLP exporter here instead.
func startTracing(_ context.Context, path string) (*sdktrace.TracerProvider, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	exporter, err := stdouttrace.New(stdouttrace.WithWriter(file))
	if err != nil {
		return nil, err
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter))
	otel.SetTracerProvider(provider)
	return provider, nil
}

func init() {
	client.Use(client.Middleware{
		Submit: func(ctx context.Context, task string, carrier *client.Carrier) func(error) {
			ctx, span := tracer.Start(ctx, "submit "+task, trace.WithSpanKind(trace.SpanKindProducer))
			propagator.Inject(ctx, carrier)
			return func(err error) { end(span, err) }
		},
		Handle: func(ctx context.Context, task string, carrier *client.Carrier, next func(context.Context) error) error {
			ctx, span := tracer.Start(propagator.Extract(ctx, carrier), "run "+task, trace.WithSpanKind(trace.SpanKindConsumer),
				trace.WithAttributes(attribute.Int("process.pid", os.Getpid()), attribute.Int("attempt", client.Job(ctx).Attempt)))
			err := next(ctx)
			end(span, err)
			return err
		},
	})
}

func end(span trace.Span, err error) {
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
	}
	span.End()
}

// traced gives each request a span, in its caller's trace if it has one.
func traced(handle http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx := propagator.Extract(r.Context(), propagation.HeaderCarrier(r.Header))
		ctx, span := tracer.Start(ctx, r.Pattern, trace.WithSpanKind(trace.SpanKindServer))
		defer span.End()
		handle(w, r.WithContext(ctx))
	}
}
