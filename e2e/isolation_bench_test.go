//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// BenchmarkProcessPerCall prints its own report: what a handler pays for having a process to itself.
func BenchmarkProcessPerCall(b *testing.B) {
	c := benchFleet(b)
	for runtime, code := range map[string]files{
		"nodejs": {"handler.js": `exports.main = () => "hello"`},
		"python": {"handler.py": "def main(event, context):\n    return 'hello'\n"},
	} {
		sides := func(work string, fields ...string) (both []side) {
			for _, shared := range []bool{false, true} {
				name := fmt.Sprint(work, "-", runtime, "-", shared)
				c.apply(sourceManifest(name, runtime, inline(code), append(fields, fmt.Sprint("sharedProcess: ", shared))...))
				both = append(both, side{
					name: fmt.Sprint("sharedProcess: ", shared),
					call: func() []byte { return testkit.Must(c.fleet.Run(c.ctx, name, nil)).Output },
				})
			}
			return both
		}
		row(b, "warm-"+runtime, func(b *testing.B) {
			b.Helper()
			comparison{work: "A warm call to " + runtime, sides: sides("warm"), calls: 1000, gap: 5 * time.Millisecond, p50: 1.15}.run(b)
		})
		// Each call uses its pod up, and the gap lets a scheduler replace the generic one that it took.
		row(b, "first-"+runtime, func(b *testing.B) {
			b.Helper()
			comparison{work: "A first call on a generic pod of " + runtime, sides: sides("first", "pods: {maxCalls: 1}"), calls: rounds, gap: 1500 * time.Millisecond, p50: 1.5}.run(b)
		})
	}
}
