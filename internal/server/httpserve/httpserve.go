// Package httpserve runs a role's HTTP listener, and answers its probes and metrics. The role supplies all other routes,
// and guard does the authentication.
package httpserve

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/fnfleet/fnfleet/internal/protocol/httpcall"
	"github.com/fnfleet/fnfleet/internal/server/guard"
)

const briefTimeout = 10 * time.Second

// NewMux serves /healthz, which asks alive; /readyz, which asks ready; and /metrics.
func NewMux(alive func() error, ready func(context.Context) error, metrics prometheus.Gatherer) *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { answer(w, alive()) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
		defer cancel()
		answer(w, ready(ctx))
	})
	mux.Handle("GET /metrics", Metrics(metrics))
	return mux
}

// Metrics answers Prometheus.
func Metrics(metrics prometheus.Gatherer) http.Handler {
	return promhttp.HandlerFor(metrics, promhttp.HandlerOpts{})
}

func answer(w http.ResponseWriter, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(w, "ok")
}

// Brief gives each request 10 seconds. It is for a port that serves only probes and metrics.
func Brief(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control, deadline := http.NewResponseController(w), time.Now().Add(briefTimeout)
		_, _ = control.SetReadDeadline(deadline), control.SetWriteDeadline(deadline) // net/http's writers support both
		next.ServeHTTP(w, r)
	})
}

// Run serves until ctx ends, and then waits up to drain for requests in progress.
func Run(ctx context.Context, listener net.Listener, g *guard.Guard, handler http.Handler, drain time.Duration) error {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: briefTimeout, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 2 * httpcall.MaxHead}
	served := make(chan error, 1)
	go func() { served <- g.Serve(server, listener) }()
	select {
	case err := <-served:
		return fmt.Errorf("serve HTTP: %w", err)
	case <-ctx.Done():
	}

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), drain)
	defer cancel()
	if server.Shutdown(ctx) != nil {
		_ = server.Close() // the drain is over
	}
	return nil
}
