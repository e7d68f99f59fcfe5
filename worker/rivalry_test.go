package worker

import (
	"testing"
	"time"
)

func TestOnlyAWorkerThatKeepsComingTooLateHoldsBack(t *testing.T) {
	t.Parallel()
	const ms = time.Millisecond
	for name, tc := range map[string]struct {
		takes        string // l came too late, and w won
		apart, since time.Duration
		want         time.Duration
	}{
		"it has not taken":          {"", ms, 0, 0},
		"late twice":                {"ll", ms, 0, 0},
		"late three times":          {"lll", ms, 0, holdBack},
		"part of the pause is over": {"lll", ms, 10 * ms, holdBack - 10*ms},
		"all of it is":              {"lll", ms, time.Second, 0},
		"late after each pause":     {"llllll", holdBack + ms, 0, holdBack},
		"it has won since":          {"lllw", ms, 0, 0},
		"it wins now and then":      {"llwllwll", ms, 0, 0},
		"the pool is quiet":         {"llllll", time.Second, 0, 0},
	} {
		var r rivalry
		now := time.Now()
		for _, take := range tc.takes {
			now = now.Add(tc.apart)
			r.record(take == 'l', now)
		}
		if got := r.pause(now.Add(tc.since)); got != tc.want {
			t.Errorf("%s: pauses for %s, want %s", name, got, tc.want)
		}
	}
}
