//go:build e2e

package e2e

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// noOpSlots is how many no-op jobs run at once, in a pool and in plain asynq.
const noOpSlots = 64

var kibibyte = strings.Repeat(rand.Text(), 40)[:1024]

// roomyPools lets a pool hold a million jobs, each of which is charged 1 KiB besides its payload.
const roomyPools = "FNFLEET_MAX_POOL_BYTES=8GiB"

func noOpSettings() []string { return []string{"FNFLEET_AGENT=" + bin("echoagent"), roomyPools} }

// noOpFleet has pods that answer with their input and start no process, so it measures the fleet alone.
func noOpFleet(b *testing.B, settings ...string) *cluster {
	b.Helper()
	return benchFleet(b, append(settings, noOpSettings()...)...)
}

func (c *cluster) defineNoOp(name string, slots int) {
	c.t.Helper()
	c.define(name, "unused", fmt.Sprintf("pods: {max: 1, concurrency: %d}", slots), "maxQueued: 2000000")
}

func (c *cluster) echoes(function string) func() []byte {
	return func() []byte { return c.call(function, kibibyte).Output }
}

// submitMany submits n jobs in batches, to some functions in turn, and returns each function's last.
func (c *cluster) submitMany(n int, input string, functions ...string) (last map[string]string) {
	c.t.Helper()
	last = map[string]string{}
	for i, id := range c.submitSpecs(n, func(i int) *fnfleetv1.JobSpec { return client.Spec(functions[i%len(functions)], []byte(input)) }) {
		last[functions[i%len(functions)]] = id
	}
	return last
}

// drains submits n jobs, and returns their rate from the first submission until every one has succeeded.
func (c *cluster) drains(n int, input string, functions ...string) float64 {
	c.t.Helper()
	want := c.successes() + n
	return perSecond(n, func() {
		for _, id := range c.submitMany(n, input, functions...) {
			c.ends(id, succeeded, "")
		}
		testkit.Eventually(c.t, "every job has succeeded", func() bool { return c.successes() == want })
	})
}

func (c *cluster) successes() (n int) {
	const name = `fnfleet_worker_attempts_total{verdict="succeeded"}`
	for _, worker := range c.workers {
		if metrics := c.metrics(worker); strings.Contains(metrics, name) {
			n += int(metricOf(metrics, name))
		}
	}
	return n
}

func benchNoOp(b *testing.B) {
	b.Helper()
	c := noOpFleet(b)
	c.define("echo", "unused")
	c.call("echo", "")
	pod := c.backendPods()[0]
	conn := testkit.Must(agent.Dial(pod.Address, pod.Secret))
	b.Cleanup(func() { _ = conn.Close() })

	req := &agentpb.CallRequest{Input: []byte(kibibyte), Timeout: durationpb.New(time.Minute), MaxOutput: 16 << 20, Slots: 2}
	direct := func() []byte { return testkit.Must(agentpb.NewAgentClient(conn).Call(c.ctx, req)).GetOutput() }
	_, before := c.scripts()
	comparison{
		work: "No-op pod", sides: []side{
			{name: "through the fleet", call: c.echoes("echo"), cpu: c.fleetCPU()},
			{name: "the pod, called directly", call: direct, cpu: newCPUMeter(c.agentPart(), callerPart)},
		},
		calls: scaled(2000), gap: 5 * time.Millisecond, p50: 5.5,
	}.run(b)
	_, after := c.scripts()
	fmt.Printf("  Redis spent %.2f ms of each call inside scripts\n", 1000*(after-before)/float64(c.successes()-1))
}
