//go:build e2e

package e2e

import (
	"fmt"
	"math"
	"testing"
	"time"
)

// benchSchedules compares the commands of an idle fleet with those of the same fleet when it has schedules that are not due.
func benchSchedules(b *testing.B) {
	b.Helper()
	c := benchFleet(b)
	// The window is a multiple of every task's period but prune's, and the median leaves that one out.
	idle := func() figure {
		var rates []float64
		for range max(3, scaled(7)) {
			counts, seconds := c.commandsDuring(func() { time.Sleep(5 * time.Second) })
			rates = append(rates, counts.total()/seconds)
		}
		return medianOf(rates)
	}
	c.define("unscheduled", "cat")
	without := idle()
	c.defineSchedules(10_000)
	with := idle()
	fmt.Printf("Commands a second of an idle fleet: %.1f with no schedule, and %.1f with 10,000 that are not due\n", without.value, with.value)
	// A window may take in one tick more or less, which is a few percent.
	ratio := func(rate float64) float64 { return math.Round(10*rate/without.value) / 10 }
	target{name: "Idle commands with 10,000 schedules", figure: figure{ratio(with.value), ratio(with.low), ratio(with.high)}, limit: 1, unit: times}.record()
}
