//go:build e2e

package e2e

import (
	"fmt"
	"slices"
)

// figure is a measured value, and the range of the values of parts of its run.
type figure struct{ value, low, high float64 }

func once(value float64) figure { return figure{value, value, value} }

func medianOf(values []float64) figure {
	return figure{percentile(values, 50), slices.Min(values), slices.Max(values)}
}

func percentile(values []float64, p int) float64 {
	return slices.Sorted(slices.Values(values))[len(values)*p/100]
}

// times is the unit of a ratio.
const times = "×"

// target is a figure and its limit.
type target struct {
	name string
	figure
	limit   float64
	atLeast bool
	unit    string
}

// score holds the targets of every benchmark that has run.
var score []target

func (t target) met() bool { return t.value == t.limit || t.value > t.limit == t.atLeast }

func (t target) goal() string {
	if t.atLeast {
		return fmt.Sprintf("at least %g%s", t.limit, t.unit)
	}
	return fmt.Sprintf("at most %g%s", t.limit, t.unit)
}

func (t target) show(value float64) string {
	if t.unit == times {
		return fmt.Sprintf("%.2f%s", value, t.unit)
	}
	return fmt.Sprintf("%.4g%s", value, t.unit)
}

func (t target) String() string {
	spread, verdict := "", "MISSED"
	if t.low != t.high {
		spread = fmt.Sprintf(" (%s to %s)", t.show(t.low), t.show(t.high))
	}
	if t.met() {
		verdict = "met"
	}
	return fmt.Sprintf("%s: %s%s, target %s: %s", t.name, t.show(t.value), spread, t.goal(), verdict)
}

func (t target) record() {
	fmt.Printf("  %s\n", t)
	score = append(score, t)
}

// reportScore ends the output of a run that measured any target.
func reportScore() error {
	if len(score) == 0 {
		return nil
	}
	met := 0
	fmt.Println()
	for _, t := range score {
		if fmt.Println(t); t.met() {
			met++
		}
	}
	fmt.Printf("%d of %d targets met\n", met, len(score))
	return drawChart(score)
}
