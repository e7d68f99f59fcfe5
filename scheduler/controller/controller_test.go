package controller

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/fnfleet/fnfleet/internal/server/httpserve"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestAStuckLeaderFailsItsLivenessProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &Controller{Config: Config{Log: testkit.Log(t)}}
		wantAfter := func(what string, status int) {
			t.Helper()
			time.Sleep(stuckAfter + time.Second) // on the test's own clock
			answer := httptest.NewRecorder()
			httpserve.NewMux(c.Alive, nil, prometheus.NewRegistry()).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/healthz", nil))
			if answer.Code != status {
				t.Errorf("%s: got %d %s, want %d", what, answer.Code, answer.Body, status)
			}
		}
		wantAfter("a follower", http.StatusOK)

		behaviours, jam := make(chan func(context.Context) error, 1), make(chan struct{})
		go func() {
			pass := func(context.Context) error { return errors.New("no Redis") }
			makePass := c.heartbeat(func(ctx context.Context) error { return pass(ctx) })
			for t.Context().Err() == nil {
				select {
				case pass = <-behaviours:
				default:
				}
				result, _ := makePass(t.Context(), reconcile.Request{})
				select {
				case <-time.After(result.RequeueAfter):
				case <-t.Context().Done():
				}
			}
		}()
		wantAfter("passes that fail", http.StatusOK)
		behaviours <- func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
		wantAfter("passes that time out", http.StatusOK)
		behaviours <- func(ctx context.Context) error { <-jam; return ctx.Err() }
		time.Sleep(passTimeout)
		wantAfter("a pass that never ends", http.StatusServiceUnavailable)
		close(jam)
		wantAfter("once it has", http.StatusOK)
	})
}
