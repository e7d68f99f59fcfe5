package builder

import (
	"testing"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

func TestRetryDelay(t *testing.T) {
	for _, c := range []struct {
		reason         string
		failures       int
		interval, want time.Duration
	}{
		{fnfleetv1.ReasonSourceUnavailable, 1, time.Minute, 5 * time.Second},
		{fnfleetv1.ReasonSourceUnavailable, 1, 0, 5 * time.Second},
		{fnfleetv1.ReasonSourceDenied, 3, time.Second, 4 * time.Second},
		{fnfleetv1.ReasonSourceDenied, 1000, time.Minute, 5 * time.Minute},
		{fnfleetv1.ReasonSourceNotFound, 1000, time.Hour, time.Hour},
		{fnfleetv1.ReasonBuildFailed, 2, time.Second, 2 * time.Minute},
		{fnfleetv1.ReasonLoadFailed, 1000, 0, time.Hour},
	} {
		if got := retryDelay(c.reason, c.failures, c.interval); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
