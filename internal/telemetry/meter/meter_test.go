package meter

import (
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestAnImagesVersionsShareALabel(t *testing.T) {
	for function, want := range map[string]string{
		"shout": "shout", "ghcr.io/a/b:v1": "ghcr.io/a/b", "host:5000/b": "host:5000/b", "host:5000/b:v1@sha256:00": "host:5000/b", "b:v1": "b",
	} {
		if got := new(Labels).Of(function); got != want {
			t.Errorf("%s: got %s, want %s", function, got, want)
		}
	}
}

func TestSeriesAreBoundedAndUnusedOnesAreEvicted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewRegistry()
		m := New(registry, slog.New(slog.DiscardHandler))
		series := func() int { return len(testkit.Must(registry.Gather())[0].GetMetric()) }
		for i := range 2 * MaxLabels {
			m.PodFailed(fmt.Sprint("fn", i))
		}
		if got := m.Labels.Of("new"); got != Other || series() != MaxLabels+1 {
			t.Fatalf("got the label %s and %d series", got, series())
		}

		time.Sleep(labelTTL)
		m.PodFailed("fn1")
		time.Sleep(time.Second)
		if got := m.Labels.Of("new"); got != "new" || series() != 2 {
			t.Errorf("after an hour, got the label %s and %d series, want those of fn1 and the others", got, series())
		}
	})
}
