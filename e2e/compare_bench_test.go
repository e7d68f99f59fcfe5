//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"testing"
	"time"
)

// rounds is how often the sides of a comparison take turns, so that all meet the same machine. A ratio's spread is its
// range over parts of the run.
const rounds, parts = 20, 5

// side is one way to make a call.
type side struct {
	name string
	call func() []byte
	// before, if it is set, runs ahead of each of the side's turns.
	before func()
	// cpu, if it is set, has the processes that serve the side.
	cpu *cpuMeter
}

func throughFleet(call func() []byte) side { return side{name: "through the fleet", call: call} }

// comparison times single calls. Its first side is measured against its second, and any others are only shown.
type comparison struct {
	work  string
	sides []side
	// check vets the first outputs of the first two sides. If it is nil, every side must give the same.
	check func(ours, theirs []byte)
	// normal, if it is set, is applied to each output before that is compared.
	normal func([]byte) []byte
	calls  int
	gap    time.Duration
	// p50 and p99 are the highest ratios wanted, or 0.
	p50, p99 float64
	// lacks is that of its targets.
	lacks string
}

func (c comparison) run(b *testing.B) {
	b.Helper()
	ms := c.time(b)
	fmt.Printf("%s: %d calls, %s apart\n", c.work, len(ms[0]), c.gap)
	for i, s := range c.sides {
		fmt.Printf("  %-34s p50 %7.2f ms   p10 to p90 %7.2f to %7.2f ms   p99 %7.2f ms\n",
			s.name, percentile(ms[i], 50), percentile(ms[i], 10), percentile(ms[i], 90), percentile(ms[i], 99))
		s.cpu.print(len(ms[i]))
	}
	for _, goal := range []struct {
		p     int
		limit float64
	}{{50, c.p50}, {99, c.p99}} {
		if goal.limit == 0 {
			continue
		}
		ratio := func(from, to int) float64 {
			return percentile(ms[0][from:to], goal.p) / percentile(ms[1][from:to], goal.p)
		}
		n := len(ms[0])
		var ofParts []float64
		for i := range parts {
			ofParts = append(ofParts, ratio(i*n/parts, (i+1)*n/parts))
		}
		f := medianOf(ofParts)
		f.value = ratio(0, n)
		target{name: fmt.Sprintf("%s, p%d", c.work, goal.p), figure: f, limit: goal.limit, unit: times, lacks: c.lacks}.record()
	}
}

// time returns each side's times in milliseconds, in the order of the calls.
func (c comparison) time(b *testing.B) [][]float64 {
	b.Helper()
	if c.normal == nil {
		c.normal = func(output []byte) []byte { return output }
	}
	ms, want := make([][]float64, len(c.sides)), make([][]byte, len(c.sides))
	for round := range 1 + rounds {
		for i, s := range c.sides {
			if s.before != nil {
				s.before()
			}
			if round > 0 {
				s.cpu.start()
			}
			for range max(1, c.calls/rounds) {
				time.Sleep(c.gap)
				began := time.Now()
				got := s.call()
				if took := time.Since(began); round > 0 { // the first round warms up
					ms[i] = append(ms[i], took.Seconds()*1000)
				}
				if got = c.normal(got); want[i] == nil {
					want[i] = got
				}
				if !bytes.Equal(got, want[i]) || c.check == nil && !bytes.Equal(got, want[0]) {
					b.Fatalf("%s, %s: got\n%.4000s\nafter\n%.4000s", c.work, s.name, got, want[0])
				}
			}
			if round > 0 {
				s.cpu.stop()
			}
		}
		if round == 0 && c.check != nil {
			c.check(want[0], want[1])
		}
	}
	return ms
}

// contender is one way to do much work. Its run says how many calls or jobs it did in a second.
type contender struct {
	name string
	run  func() float64
	// cpu, if it is set, has the processes that do the work.
	cpu *cpuMeter
}

// rateComparison has contenders take turns. Its first is measured against its second, and any others are only shown.
type rateComparison struct {
	work       string
	contenders []contender
	// jobs is how many a contender with a cpu does in a turn.
	turns, jobs int
	// limit is the lowest ratio wanted, or 0.
	limit float64
	// lacks is that of its target.
	lacks string
}

// run returns each contender's rate in each turn.
func (c rateComparison) run() [][]float64 {
	rates := make([][]float64, len(c.contenders))
	for range c.turns {
		for i, each := range c.contenders {
			each.cpu.start()
			rates[i] = append(rates[i], each.run())
			each.cpu.stop()
		}
	}
	fmt.Printf("%s: %d turns\n", c.work, c.turns)
	for i, each := range c.contenders {
		f := medianOf(rates[i])
		fmt.Printf("  %-34s %7.0f a second (%.0f to %.0f)\n", each.name, f.value, f.low, f.high)
		each.cpu.print(c.turns * c.jobs)
	}
	if c.limit != 0 {
		target{name: c.work + ", rate", figure: ratioOf(rates[0], rates[1]), limit: c.limit, atLeast: true, unit: times, lacks: c.lacks}.record()
	}
	return rates
}

// ratioOf compares two sides turn by turn.
func ratioOf(ours, theirs []float64) figure {
	ratios := make([]float64, len(ours))
	for turn := range ratios {
		ratios[turn] = ours[turn] / theirs[turn]
	}
	return medianOf(ratios)
}

// perSecond times work that does n things.
func perSecond(n int, work func()) float64 {
	began := time.Now()
	work()
	return float64(n) / time.Since(began).Seconds()
}
