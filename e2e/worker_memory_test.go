//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

func TestLargeJobsLeaveAWorkerSmall(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1)

	c.part("a long flat list passes through a function, and a built-in refuses it", func(c *cluster) {
		c.apply(header("lists") + "  command: [cat]\n")
		list := flatLists(1, 2_500_000) // parsed, it would take 500 MiB
		if output := c.call("lists", list).Output; string(output) != list {
			c.t.Errorf("%d of %d bytes came back", len(output), len(list))
		}
		refused := c.ends(c.submit("set-namespace", list), failed, fnfleetv1.ReasonFunctionFailed)
		c.mentions(fmt.Sprint(refused.Job.GetResults()), "has more than 250000 keys and values; split it")
	})

	// Together these inputs and outputs are more than the worker has room for.
	c.part("large jobs that run long hold up no others", func(c *cluster) {
		const jobs = 4
		c.define("held", `cat >$DIR/in-$$; echo a b c >>$DIR/runs; until [ -e $DIR/release-all ]; do sleep 0.02; done; cat $DIR/in-$$`, "pods: {max: 1, concurrency: 4}")
		input, ids := strings.Repeat("x", 13<<20), []string{}
		for range jobs {
			ids = append(ids, c.submit("held", input))
		}
		c.runs(jobs)
		c.release("all")
		for _, id := range ids {
			if result := c.ends(id, succeeded, ""); string(result.Output) != input || result.Job.GetAttempts() != 1 {
				c.t.Errorf("%d bytes came back from %v", len(result.Output), result.Job)
			}
		}
	})

	// This is the most that the heap has been. Unlike the RSS, it does not grow with the race detector.
	heap := regexp.MustCompile(`(?m)^go_memstats_heap_sys_bytes (\S+)$`).FindStringSubmatch(c.metrics(c.workers[0]))[1]
	if peak := number(heap); peak > 300<<20 {
		t.Errorf("the worker's heap reached %.0f MiB", peak/(1<<20))
	}
}
