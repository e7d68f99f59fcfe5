//go:build e2e

package e2e

import (
	"fmt"
	"math"
	"testing"
	"time"
)

// benchSchedules compares the commands of two idle fleets, one of which has schedules that are not due. Both are counted
// over the same time, and so have the same periodic tasks in it.
func benchSchedules(b *testing.B) {
	b.Helper()
	bare, scheduled := benchFleet(b), benchFleet(b)
	bare.define("unscheduled", "cat")
	scheduled.defineSchedules(10_000)
	// A scheduler reads each new schedule once, with two HGETs.
	for counts := (commandCounts{"hget": math.Inf(1)}); counts["hget"] >= 100; {
		counts, _ = scheduled.commandsDuring(func() { time.Sleep(time.Second) })
	}

	time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(1500 * time.Millisecond))) // to between two ticks
	var without commandCounts
	with, seconds := scheduled.commandsDuring(func() {
		without, _ = bare.commandsDuring(func() { time.Sleep(time.Duration(max(20, scaled(60))) * time.Second) })
	})
	fmt.Printf("Commands a second of an idle fleet: %.1f with no schedule, and %.1f with 10,000 that are not due\n  %s\n  %s\n",
		without.total()/seconds, with.total()/seconds, without, with)
	// The figure is rounded, as a heartbeat or a poll may fall on either side of the count's ends.
	ratio := math.Round(100*with.total()/without.total()) / 100
	target{name: "Idle commands with 10,000 schedules", figure: once(ratio), limit: 1, unit: times}.record()
}
