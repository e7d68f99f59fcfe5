//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

var realSetLabels = flag.String("set-labels", "", "have kpt render with the kpt catalog's set-labels at this absolute `path`")

// benchRender times "fnfleet render" on a warm fleet, where two steps are built in and one runs in a pod, against kpt with the
// binaries of all three. Each turn renders fresh copies, so that every resource's file is written.
func benchRender(b *testing.B) {
	b.Helper()
	needPeer(b, "SET_NAMESPACE", *realSetNamespace)
	needPeer(b, "SET_LABELS", *realSetLabels)
	const packages, turns = 50, 5
	c := benchFleet(b)
	c.apply(header("set-team") + fmt.Sprintf("  command: [%q]\n", bin("set-team")))
	copies := func(side, field string, functions ...string) (dirs []string) {
		testkit.Check(b, os.RemoveAll(c.path(side)))
		for i := range packages {
			dirs = append(dirs, fmt.Sprintf("%s/%d", side, i))
			c.writePackage(dirs[i], "mutators:",
				fmt.Sprintf("- {%s: %q, configMap: {namespace: shop-%d}}", field, functions[0], i),
				fmt.Sprintf("- {%s: %q, configMap: {tier: web}}", field, functions[1]),
				fmt.Sprintf("- {%s: %q, configMap: {team: payments}}", field, functions[2]))
		}
		return dirs
	}

	var ours, theirs []float64
	for range 1 + turns {
		dirs := copies("ours", "image", "set-namespace:v0.4.1", "set-labels:v0.2.1", "set-team")
		began := time.Now()
		c.succeeds("", append([]string{"render"}, dirs...)...)
		ours = append(ours, time.Since(began).Seconds())

		dirs = copies("theirs", "exec", *realSetNamespace, *realSetLabels, bin("set-team"))
		began = time.Now()
		var group errgroup.Group
		group.SetLimit(runtime.NumCPU())
		for _, dir := range dirs {
			group.Go(func() error {
				if got := c.kpt("fn", "render", "--allow-exec", dir); got.code != 0 {
					return fmt.Errorf("kpt: %+v", got)
				}
				return nil
			})
		}
		testkit.Check(b, group.Wait())
		theirs = append(theirs, time.Since(began).Seconds())

		for i := range packages {
			for _, name := range []string{"deployment.yaml", "service.yaml"} {
				name = fmt.Sprintf("/%d/%s", i, name)
				c.sameAsKpt("ours"+name, "theirs"+name)
			}
		}
	}
	ours, theirs = ours[1:], theirs[1:] // the first turn warms up
	work := fmt.Sprintf("Rendering %d packages of 3 steps", packages)
	fmt.Printf("%s: %d turns\n  %-34s %7.2f s\n  %-34s %7.2f s\n", work, turns, "fnfleet render", medianOf(ours).value, "kpt fn render", medianOf(theirs).value)
	target{name: work + ", time", figure: ratioOf(ours, theirs), limit: 0.33, unit: times}.record()
}
