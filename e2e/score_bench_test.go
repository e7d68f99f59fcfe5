//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"html"
	"math"
	"os"
	"slices"
	"testing"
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
	// lacks names the variable of "make bench" that would have given the real peer. The figure is then against a
	// stand-in, and does not count.
	lacks string
}

// score holds the targets of every benchmark that has run.
var score []target

// leftOut has a line for each row or target whose peer was not given.
var leftOut []string

// needPeer ends a row unless the variable of "make bench" that gives its peer has a value.
func needPeer(b *testing.B, variable, value string) {
	b.Helper()
	if value == "" {
		benchmarked = true
		leftOut = append(leftOut, fmt.Sprintf("%s: left out without %s", b.Name(), variable))
		b.SkipNow()
	}
}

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
	switch {
	case t.lacks != "":
		verdict = "against a stand-in, so left out without " + t.lacks
	case t.met():
		verdict = "met"
	}
	return fmt.Sprintf("%s: %s%s, target %s: %s", t.name, t.show(t.value), spread, t.goal(), verdict)
}

func (t target) record() {
	fmt.Printf("  %s\n", t)
	if t.lacks == "" {
		score = append(score, t)
	} else {
		leftOut = append(leftOut, t.String())
	}
}

// reportScore ends the output of a run that measured any target.
func reportScore() error {
	if len(score)+len(leftOut) == 0 {
		return nil
	}
	met := 0
	fmt.Println()
	for _, t := range score {
		if fmt.Println(t); t.met() {
			met++
		}
	}
	note := ""
	for _, line := range leftOut {
		fmt.Println(line)
		note = fmt.Sprintf(", and %d left out", len(leftOut))
	}
	fmt.Printf("%d of %d targets met%s\n", met, len(score), note)
	return drawChart(score)
}

var chartPath = flag.String("chart", "", "draw the targets as SVG at this absolute `path`")

// drawChart gives each target a bar that runs from its limit, to the right if it is met. Its length is the
// logarithm of the margin, so twice as good is as long as twice as bad.
func drawChart(targets []target) error {
	if *chartPath == "" {
		return nil
	}
	const width, top, pitch, axis, doubling, widest = 900, 44, 24, 560, 80, 2.2
	height := top + pitch*len(targets) + 8
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="#fff"/>
`, width, height)
	text := func(x, y float64, anchor, words string) {
		svg = fmt.Appendf(svg, "<text x=\"%.0f\" y=\"%.0f\" text-anchor=%q>%s</text>\n", x, y, anchor, html.EscapeString(words))
	}
	for i, label := range []string{"4× worse", "2× worse", "the target", "2× better", "4× better"} {
		x := axis + (i-2)*doubling
		svg = fmt.Appendf(svg, "<path d=\"M%d %dV%d\" stroke=\"#ccc\"/>\n", x, top-12, height)
		text(float64(x), top-20, "middle", label)
	}
	for i, t := range targets {
		place := func(value float64) float64 {
			margin := math.Log2(t.limit / value)
			if t.atLeast {
				margin = -margin
			}
			if value == t.limit {
				margin = 0
			}
			return axis + doubling*min(max(margin, -widest), widest)
		}
		y, colour := float64(top+pitch*i), "#d55e00"
		if t.met() {
			colour = "#0072b2"
		}
		svg = fmt.Appendf(svg, "<path d=\"M%d %.0fH%.1f\" stroke=%q stroke-width=\"14\"/><path d=\"M%.1f %.0fH%.1f\" stroke=\"#000\"/>\n",
			axis, y, place(t.value), colour, place(t.low), y, place(t.high))
		text(8, y+4, "start", t.name+", "+t.goal())
		text(width-8, y+4, "end", t.show(t.value))
	}
	return os.WriteFile(*chartPath, append(svg, "</svg>\n"...), 0o644)
}
