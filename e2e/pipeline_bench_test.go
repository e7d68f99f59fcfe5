//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"
)

func benchSteps(b *testing.B) {
	b.Helper()
	c := noOpFleet(b)
	c.defineNoOp("echo", noOpSlots)
	c.definePipeline("five", "echo echo echo echo echo")
	inARow := func() (output []byte) {
		for range 5 {
			output = c.call("echo", kibibyte).Output
		}
		return output
	}
	comparison{
		work: "A pipeline of 5 steps", calls: scaled(1000), gap: 5 * time.Millisecond, p50: 1.3,
		sides: []side{{name: "the pipeline", call: c.echoes("five"), cpu: c.fleetCPU()}, {name: "five calls in a row", call: inARow, cpu: c.fleetCPU()}},
	}.run(b)
}

func benchFanOut(b *testing.B) {
	b.Helper()
	const width = 10_000
	c := noOpFleet(b)
	c.defineNoOp("echo", noOpSlots)
	c.definePipeline("wide", "echo*")
	c.call("echo", "")
	fansOut := func(n int) func() float64 {
		input := numbers(n)
		return func() float64 {
			return perSecond(n, func() {
				if got := c.ends(c.submit("wide", input), succeeded, "").Output; string(got) != input {
					b.Fatalf("the fan-out gave %.100s", got)
				}
			})
		}
	}
	rates := rateComparison{work: "A fan-out over 10,000", turns: 5, jobs: width, limit: 0.7, contenders: []contender{
		{"the fan-out", fansOut(width), c.fleetCPU()},
		{"the same jobs as a batch", func() float64 { return c.drains(width, "5000", "echo") }, c.fleetCPU()},
		{"a fan-out over 1,000", fansOut(width / 10), nil},
	}}.run()
	tenfold := func(name string, narrow, wide []float64) {
		f := ratioOf(narrow, wide)
		target{name: fmt.Sprintf("The time of a fan-out over %s", name), figure: figure{10 * f.value, 10 * f.low, 10 * f.high}, limit: 12, unit: times}.record()
	}
	tenfold("10,000, against 1,000", rates[2], rates[0])
	tenfold("100,000, against 10,000", []float64{medianOf(rates[0]).value}, []float64{fansOut(10 * width)()})
}
