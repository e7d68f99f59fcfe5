//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"html"
	"math"
	"os"
)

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
