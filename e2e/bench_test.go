//go:build e2e

package e2e

import (
	"bytes"
	"crypto/rand"
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/fnfleet/fnfleet/internal/agent"
	"github.com/fnfleet/fnfleet/internal/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/krm"
	"github.com/fnfleet/fnfleet/internal/krm/folder"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

var (
	otherFunction = flag.String("function", "", "also measure the KRM function at this absolute `path`")
	otherConfig   = flag.String("config", "", "its config, as key=value `words`")
)

// rounds is how often the two sides of a comparison take turns, so that both meet the same machine.
const rounds = 20

// comparison times calls through the fleet against calls without it.
type comparison struct {
	work, against   string
	fleet, baseline func() []byte
	// check vets the first outputs of the two sides. If it is nil, they must be equal.
	check func(fleet, baseline []byte)
	// normal, if it is set, is applied to each output before that is compared.
	normal func([]byte) []byte
	calls  int
	gap    time.Duration
	target float64
}

func (c comparison) run(b *testing.B) (met bool) {
	b.Helper()
	if c.normal == nil {
		c.normal = func(output []byte) []byte { return output }
	}
	baseline := c.normal(c.baseline())
	want := [2][]byte{baseline, baseline}
	if c.check != nil {
		want[0] = c.fleet()
		c.check(want[0], baseline)
	}
	var times [2][]time.Duration
	for round := range 1 + rounds {
		for side, call := range []func() []byte{c.fleet, c.baseline} {
			for range c.calls / rounds {
				time.Sleep(c.gap)
				began := time.Now()
				got := call()
				if took := time.Since(began); round > 0 { // the first round warms up
					times[side] = append(times[side], took)
				}
				if !bytes.Equal(c.normal(got), want[side]) {
					b.Fatalf("%s: got\n%.4000s\nwant\n%.4000s", c.work, got, want[side])
				}
			}
		}
	}

	ms := func(side, percentile int) float64 {
		slices.Sort(times[side])
		return times[side][len(times[side])*percentile/100].Seconds() * 1000
	}
	ratio := ms(0, 50) / ms(1, 50)
	fmt.Printf("%s, %d calls %s apart\n", c.work, c.calls, c.gap)
	for side, name := range []string{"through the fleet", c.against} {
		fmt.Printf("  %-24s p50 %6.2f ms   p90 %6.2f ms   p99 %6.2f ms\n", name, ms(side, 50), ms(side, 90), ms(side, 99))
	}
	return verdict("p50", ratio, c.target)
}

func verdict(figure string, ratio, target float64) (met bool) {
	met = ratio <= target
	fmt.Printf("  %s ratio %.2fx, target at most %gx: %s\n\n", figure, ratio, target, metWord(met))
	return met
}

func metWord(met bool) string { return map[bool]string{true: "met", false: "MISSED"}[met] }

// A tally counts the targets of one benchmark.
type tally struct{ met, all int }

func (t *tally) measure(b *testing.B, name string, run func(*testing.B) (met bool)) {
	b.Helper()
	b.Run(name, func(b *testing.B) {
		if t.all++; run(b) {
			t.met++
		}
		b.ReportMetric(0, "ns/op")
	})
}

func (t *tally) print() { fmt.Printf("%d of %d targets met\n", t.met, t.all) }

// benchFleet has one process for each role, at default settings.
func benchFleet(b *testing.B, settings ...string) *cluster {
	b.Helper()
	return newCluster(b).startSized(1, 1, 1, append(settings, "FNFLEET_TICK=1s")...)
}

func runProcess(path string, input []byte) []byte {
	cmd := exec.Command(path)
	cmd.Stdin = bytes.NewReader(input)
	return testkit.Must(cmd.Output())
}

func compareKRM(b *testing.B, path, config string) comparison {
	b.Helper()
	c := benchFleet(b)
	c.apply(header("krm") + fmt.Sprintf("  command: [%q]", path))
	input := testkit.Must(testkit.Must(folder.Read("../examples/package")).ResourceList(testkit.Must(krm.ConfigFromArgs(strings.Fields(config)))))
	return comparison{
		work:     fmt.Sprintf("The example package (%d bytes) through %s", len(input), filepath.Base(path)),
		against:  "a process for each call",
		fleet:    func() []byte { return c.call("krm", string(input)).Output },
		baseline: func() []byte { return runProcess(path, input) },
		calls:    200, gap: 50 * time.Millisecond, target: 0.6,
	}
}

func compareNoOp(b *testing.B) comparison {
	b.Helper()
	c := benchFleet(b, "FNFLEET_AGENT="+bin("echoagent"))
	c.define("echo", "unused")
	c.call("echo", "")
	pod := c.backendPods()[0]
	conn := testkit.Must(agent.Dial(pod.Address, pod.Secret))
	b.Cleanup(func() { _ = conn.Close() })

	input := strings.Repeat(rand.Text(), 40)[:1024]
	req := &agentpb.CallRequest{Input: []byte(input), Timeout: durationpb.New(time.Minute), MaxOutput: 16 << 20, Slots: 2}
	return comparison{
		work:     "1 KiB through a no-op pod",
		against:  "the pod, called directly",
		fleet:    func() []byte { return c.call("echo", input).Output },
		baseline: func() []byte { return testkit.Must(agentpb.NewAgentClient(conn).Call(b.Context(), req)).GetOutput() },
		calls:    1000, gap: 5 * time.Millisecond, target: 5,
	}
}

// BenchmarkLatency prints its own report. Run it with "make bench".
func BenchmarkLatency(b *testing.B) {
	var t tally
	t.measure(b, "example", func(b *testing.B) bool { b.Helper(); return compareKRM(b, bin("set-team"), "team=payments").run(b) })
	if *otherFunction != "" {
		t.measure(b, "function", func(b *testing.B) bool { b.Helper(); return compareKRM(b, *otherFunction, *otherConfig).run(b) })
	}
	t.measure(b, "no-op", func(b *testing.B) bool { b.Helper(); return compareNoOp(b).run(b) })
	t.print()
}
